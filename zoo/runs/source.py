"""The options that name the data of a command or a sweep."""

import contextlib
import inspect
import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

if TYPE_CHECKING:
    from dgl_gt.data.source import Source
    from zoo.runs.pipeline import Pipeline


@dataclass(frozen=True)
class DataOptions:
    """Which data a command runs on: a data set by name, tables, or molecules."""

    dataset: Annotated[str | None, Option(help="A data set's name; see `dgl-gt list`.")] = None
    root: Annotated[Path | None, Option(help="The data folder; by default $DGL_GT_DATA, then the cache.")] = None
    dataset_option: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="For a generated set, such as num_nodes=20000.")
    ] = None
    no_features: Annotated[bool, Option("--no-features", help="Read no node or edge features.")] = False
    nodes: Annotated[
        list[str] | None, Option(metavar="[TYPE=]FILE", help="A node table: delimited text or Parquet. One a type.")
    ] = None
    edges: Annotated[
        list[str] | None, Option(metavar="[TYPE:TYPE=]FILE", help="An edge table. Repeatable, with its ends' types.")
    ] = None
    molecules: Annotated[Path | None, Option(help="A table with a molecule a row, as SMILES.")] = None
    smiles: Annotated[str | None, Option(help="Its SMILES column (default smiles).")] = None
    bad_smiles: Annotated[str | None, Option(help="For a SMILES that cannot be read: error or drop.")] = None
    label: Annotated[list[str] | None, Option(help="The label column (default label). Repeatable.")] = None
    id: Annotated[str | None, Option(help="The node id column (default id).")] = None
    source: Annotated[str | None, Option(help="The edges' source column (default source, or the first).")] = None
    target: Annotated[str | None, Option(help="The edges' target column (default target, or the second).")] = None
    weight: Annotated[str | None, Option(help="The edge weight column (default weight, if present).")] = None
    split_column: Annotated[str | None, Option(help="The train/val/test column (default split, if present).")] = None
    graph_id: Annotated[str | None, Option(help="The graph id column, for a prediction a graph.")] = None
    time: Annotated[list[str] | None, Option(help="The nodes' or edges' time column, to split by. Repeatable.")] = None
    as_of: Annotated[str | None, Option(metavar="DATE", help="Leave out the nodes and edges that are later.")] = None
    task: Annotated[str | None, Option(help="binary, multiclass, multilabel, regression or links.")] = None
    metric: Annotated[
        str | None,
        Option(help="accuracy, balanced-accuracy, macro-f1, roc-auc, average-precision, rmse, mae, mrr or hits@10."),
    ] = None
    undirected: Annotated[bool | None, Option("--undirected", help="Read each edge of the table both ways.")] = None
    ignore: Annotated[list[str] | None, Option(help="A column to leave out. Repeatable.")] = None
    categorical: Annotated[list[str] | None, Option(help="A column to read as categories. Repeatable.")] = None
    count_repeats: Annotated[bool | None, Option(help="Whether repeated edges count (default: if many are).")] = None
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
        no_features = options.pop("no_features")
        if sum(name in options for name in ("dataset", "edges", "molecules")) != 1:
            raise ValueError(
                "name the data: either --dataset NAME, --edges FILE with an optional --nodes FILE, or --molecules FILE."
            )
        if trained is not None:
            links = trained.description.level == "link"
            if self.metric or options.pop("task", None) not in (None, "links" if links else None):
                raise ValueError("--task and --metric are set in training. A saved model keeps its own.")
            options |= {"task": "links"} if links else {}
        features = not no_features and (trained is None or _reads_features(trained))
        import dgl_gt_datasets as datasets

        if self.dataset is not None:
            links = options.get("task") == "links"
            _refuse_others(options, ["dataset", "root", "dataset_option", *["task"] * links], "--dataset")
            own = assigned(self.dataset_option, "name", "root", "features")
            data = datasets.load(self.dataset, self.root, features, **own)
            return data.for_links() if links else data
        if "split_column" in options:
            options["split"] = options.pop("split_column")
        if self.molecules is not None:
            _refuse_others(options, inspect.signature(datasets.read_molecules).parameters, "--molecules")
            return datasets.read_molecules(features=features, **_for_molecules(options, trained, labels))
        _refuse_others(options, inspect.signature(datasets.read_tables).parameters, "tables")
        options |= {name: _tables(options[name], name) for name in ("nodes", "edges") if name in options}
        if trained is None:
            return datasets.read_tables(features=features, **options)
        if "smiles" in _read_options(trained):
            raise ValueError("the model was trained on molecules. Name a table of them with --molecules FILE.")
        return trained.read_tables(labels=labels, features=features, **options)


def split_table(value: str, folder: Path = Path()) -> tuple[str, Path]:
    """The types of ``TYPES=FILE``, or "", and the file's path from ``folder``. A file's name may hold ``=`` too."""
    types, equals, file = value.partition("=")
    if not (equals and types and file) or re.search(r"[/\\]", types) or (folder / value).exists():
        types, file = "", value
    return types.strip(), folder / Path(file).expanduser()


def _tables(values: Any, option: str) -> Any:
    """One table, or a dict of them by their types. Edge tables may share those."""
    found: dict[str, list[Path]] = {}
    for value in values if isinstance(values, list | tuple) else [values]:
        types, path = split_table(str(value))
        found.setdefault(types, []).append(path)
    example = "TYPE=FILE" if option == "nodes" else "SOURCE_TYPE:TARGET_TYPE=FILE"
    if "" in found and sum(map(len, found.values())) > 1:
        raise ValueError(f"--{option} is given more than once, so each needs its types: --{option} {example}.")
    if option == "nodes" and (twice := [types for types, paths in found.items() if len(paths) > 1]):
        raise ValueError(f"--nodes names two tables for the type {twice[0]!r}. Join them, or give them two types.")
    tables = {types: paths if len(paths) > 1 else paths[0] for types, paths in found.items()}
    return tables.get("", tables)


def _refuse_others(options: dict[str, Any], allowed: Collection[str], chosen: str) -> None:
    if stray := [name for name in options if name not in allowed]:
        raise ValueError(f"--{stray[0].replace('_', '-')} does not go with {chosen}.")


def _reads_features(trained: "Pipeline") -> bool:
    return trained.edges is not None or not trained.description.featureless


def _read_options(trained: "Pipeline") -> dict[str, Any]:
    return (trained.description.tables or {}).get("read_options", {})


def _for_molecules(options: dict[str, Any], trained: "Pipeline | None", labels: bool) -> dict[str, Any]:
    """The options, over those with which a trained pipeline's own molecules were read."""
    if trained is None:
        return options
    if (saved := _read_options(trained)) and "smiles" not in saved:
        raise ValueError("the model was trained on node and edge tables, not on molecules. Give it such tables.")
    options = {"task": trained.description.task, "for_prediction": not labels, **saved, **options}
    if not labels:
        unread = [*(options.pop("label", None) or ["label"]), options.pop("split", None) or "split"]
        options["ignore"] = [*options.get("ignore", ()), *unread]
    return options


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
