"""The options that name a command's data."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from zoo.cli.options import assigned, given

if TYPE_CHECKING:
    from zoo.runs.pipeline import Pipeline
    from zoo.runs.training import Data


@dataclass(frozen=True)
class DataOptions:
    """Which data a command runs on: a data set by name, or tables."""

    dataset: Annotated[str | None, Option(help="A data set's name; see `dgl-gt list`.")] = None
    root: Annotated[Path | None, Option(help="The data folder; by default $DGL_GT_DATA, then the cache.")] = None
    dataset_option: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="For a generated set, such as num_nodes=20000.")
    ] = None
    no_features: Annotated[bool, Option("--no-features", help="Give every node one constant feature.")] = False
    nodes: Annotated[Path | None, Option(help="A node table: CSV, TSV or Parquet.")] = None
    edges: Annotated[Path | None, Option(help="An edge table.")] = None
    label: Annotated[list[str] | None, Option(help="The label column (default label). Repeatable.")] = None
    id: Annotated[str | None, Option(help="The node id column (default id).")] = None
    source: Annotated[str | None, Option(help="The edges' source column (default source).")] = None
    target: Annotated[str | None, Option(help="The edges' target column (default target).")] = None
    weight: Annotated[str | None, Option(help="The edge weight column (default weight, if present).")] = None
    split_column: Annotated[str | None, Option(help="The train/val/test column (default split, if present).")] = None
    graph_id: Annotated[str | None, Option(help="The graph id column, for a prediction a graph.")] = None
    task: Annotated[str | None, Option(help="binary, multiclass, multilabel or regression.")] = None
    metric: Annotated[
        str | None, Option(help="accuracy, balanced-accuracy, macro-f1, roc-auc, average-precision, rmse or mae.")
    ] = None
    undirected: Annotated[bool | None, Option("--undirected", help="Read each edge of the table both ways.")] = None
    ignore: Annotated[list[str] | None, Option(help="A column to leave out. Repeatable.")] = None
    categorical: Annotated[list[str] | None, Option(help="A column to read as categories. Repeatable.")] = None
    unlabelled: Annotated[list[str] | None, Option(help="A label value that means no label. Repeatable.")] = None
    as_class: Annotated[list[str] | None, Option(help="A value such as unknown or -1 that is a class.")] = None
    decimal: Annotated[str | None, Option(help="The decimal mark, . or , (default: as the numbers show).")] = None

    def load(self, trained: "Pipeline | None" = None, labels: bool = True) -> "Data":
        """Read the data; for a ``trained`` pipeline, as its own was read."""
        options = given(**dataclasses.asdict(self))
        features = not (options.pop("no_features") or (trained is not None and trained.description.featureless))
        by_name = {name: options.pop(name) for name in ("dataset", "root", "dataset_option") if name in options}
        if (self.dataset is None) == (self.edges is None):
            raise ValueError("name the data: either --dataset NAME, or --edges FILE with an optional --nodes FILE.")
        if stray := options if self.dataset else by_name:
            chosen = "--dataset" if self.dataset else "tables"
            raise ValueError(f"--{next(iter(stray)).replace('_', '-')} does not go with {chosen}.")
        if trained is not None and (self.task or self.metric):
            raise ValueError("--task and --metric are set in training. A saved model keeps its own.")
        import dgl_gt_datasets as datasets

        if self.dataset is not None:
            return datasets.load(
                self.dataset, self.root, features, **assigned(self.dataset_option, "name", "root", "features")
            )
        if "split_column" in options:
            options["split"] = options.pop("split_column")
        if trained is None:
            return datasets.read_tables(features=features, **options)
        return trained.read_tables(labels=labels, features=features, **options)


def with_data(command: Callable[..., None]) -> Callable[..., None]:
    """Show a command's parameter ``data`` to the user as all the ``DataOptions``."""
    shared = inspect.signature(DataOptions).parameters

    @functools.wraps(command)
    def run(**options: Any) -> None:
        command(data=DataOptions(**{name: options.pop(name) for name in shared}), **options)

    own = [p for p in inspect.signature(command).parameters.values() if p.name != "data"]
    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*own, *shared.values())]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in parameters}
    return run
