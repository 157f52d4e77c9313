"""The options that name the data of a command or a sweep."""

import contextlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

if TYPE_CHECKING:
    from dgl_gt.data.source import Source
    from zoo.runs.pipeline import Pipeline


@dataclass(frozen=True)
class DataOptions:
    """Which data a command runs on: a data set by name, or tables."""

    dataset: Annotated[str | None, Option(help="A data set's name; see `dgl-gt list`.")] = None
    root: Annotated[Path | None, Option(help="The data folder; by default $DGL_GT_DATA, then the cache.")] = None
    dataset_option: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="For a generated set, such as num_nodes=20000.")
    ] = None
    no_features: Annotated[bool, Option("--no-features", help="Give every node one constant feature.")] = False
    nodes: Annotated[Path | None, Option(help="A node table: delimited text or Parquet.")] = None
    edges: Annotated[Path | None, Option(help="An edge table.")] = None
    label: Annotated[list[str] | None, Option(help="The label column (default label). Repeatable.")] = None
    id: Annotated[str | None, Option(help="The node id column (default id).")] = None
    source: Annotated[str | None, Option(help="The edges' source column (default source, or the first).")] = None
    target: Annotated[str | None, Option(help="The edges' target column (default target, or the second).")] = None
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
    dangling: Annotated[str | None, Option(help="For ends that the node table lacks: error, drop or add.")] = None
    bipartite: Annotated[bool | None, Option(help="Whether sources and targets are two kinds of node.")] = None
    separator: Annotated[str | None, Option(help="A character, tab or space (default: detected).")] = None
    header: Annotated[bool | None, Option(help="Whether a text file has a header (default: detected).")] = None
    node_columns: Annotated[str | None, Option(metavar="A,B,...", help="Names for the node file's columns.")] = None
    edge_columns: Annotated[str | None, Option(metavar="A,B,...", help="Names for the edge file's columns.")] = None
    encoding: Annotated[str | None, Option(help="The text files' encoding (default utf-8).")] = None
    date_format: Annotated[str | None, Option(help="Such as %d/%m/%Y (default: as each column shows).")] = None
    decimal: Annotated[str | None, Option(help="The decimal mark, . or , (default: as the numbers show).")] = None

    def load(self, trained: "Pipeline | None" = None, labels: bool = True) -> "Source":
        """Read the data; for a ``trained`` pipeline, as its own was read."""
        options = {name: value for name, value in vars(self).items() if value is not None}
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


def assigned(assignments: list[str] | None, *reserved: str) -> dict[str, Any]:
    """``key=value`` pairs. A value is a number, ``true``, ``false``, ``none`` or a JSON list, and otherwise text."""
    options: dict[str, Any] = {}
    for assignment in assignments or ():
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if not (name and equals):
            raise ValueError(f"expected key=value, such as hidden=128, got {assignment!r}.")
        if name in reserved:
            raise ValueError(f"{name} cannot be set as key=value. See the command's own options with --help.")
        value: Any = text
        for read in (float, json.loads):
            with contextlib.suppress(ValueError):
                value = read(text)
        options[name.replace("-", "_")] = {"none": None, "true": True, "false": False}.get(text.lower(), value)
    return options
