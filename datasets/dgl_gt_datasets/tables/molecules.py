"""A table with a molecule a row, as SMILES."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NoReturn, get_args

import numpy as np
import polars as pl
import torch
from torch import Tensor

from dgl_gt._runtime.checks import check_choice
from dgl_gt.data.dataset import Dataset, Metric, Split, Task
from dgl_gt.data.labels import spellings
from dgl_gt.tasks.metrics import default_metric
from dgl_gt_datasets.arrays import dataset_of
from dgl_gt_datasets.chemistry import parse_smiles
from dgl_gt_datasets.tables import cells, targets
from dgl_gt_datasets.tables.encoding import ColumnEncoding, TableEncoding
from dgl_gt_datasets.tables.ids import identities, keys_of
from dgl_gt_datasets.tables.labelled import LabelledSource
from dgl_gt_datasets.tables.layout import TextOptions, text_options
from dgl_gt_datasets.tables.names import check_distinct, count, listing, several
from dgl_gt_datasets.tables.opening import Source, open_table, paths_of
from dgl_gt_datasets.tables.table import Table, reading

_SMILES_NAMES = ("smiles", "canonical_smiles", "isomeric_smiles", "mol")
_ID_NAMES = ("id", "mol_id", "molecule_id", "compound_id")
_SHARES = (0.8, 0.1)  # of training and validation


@dataclass(frozen=True, eq=False, repr=False)
class Molecules(LabelledSource):
    """Molecules as a graph-level set, in an order that the rows' order does not change. It is used as ``Tables`` is."""

    _table: Table  # a row a molecule, in their order

    def __repr__(self) -> str:
        return repr(self.skeleton)

    def fit(self, nodes: Tensor, edges: Tensor | None = None) -> TableEncoding:
        """The task and how the table was read. The features are fixed categories, so nothing depends on the nodes."""
        data = self.skeleton
        if data.edge_features is None:
            return self._encoding((), (), [])
        atom, bond = (
            ColumnEncoding(name, "category", categories=tuple(spellings(range(x.shape[1]))))
            for name, x in (("atom", data.features), ("bond", data.edge_features))
        )
        return self._encoding([atom], [bond], [])

    def encode(
        self, encoding: TableEncoding | None, *, labels: bool = True, streamed: bool = False
    ) -> tuple[Dataset, list[str]]:
        """The molecules with the encoding's task. A model of an ``ogbg-mol*`` set has no encoding, and needs none."""
        if encoding is None:
            names = self.skeleton.class_names
            return replace(self.skeleton, class_names=() if names == ("0", "1") or len(names) == 1 else names), []
        if encoding.read_options and "smiles" not in encoding.read_options:
            raise ValueError("the model was trained on node and edge tables, not on molecules. Give it such tables.")
        return self._labelled(encoding, labels), []

    def _label_cells(self, names: Sequence[str]) -> tuple[list[pl.Series], str | None]:
        found = list(filter(None, map(self._table.find, names)))
        return self._table.read(found).get_columns() if len(found) == len(names) else [], self._table.mark

    def for_links(self) -> NoReturn:
        raise ValueError("links are predicted within one graph, but molecules are a set of graphs.")

    def in_memory(self) -> "Molecules":
        return self

    def feature_texts(self) -> Iterator[str]:
        return iter(())


def read_molecules(
    molecules: Source,
    *,
    smiles: str | None = None,
    label: str | Sequence[str] | None = None,
    id: str | None = None,
    split: str | None = None,
    task: Task | None = None,
    metric: Metric | None = None,
    ignore: Sequence[str] = (),
    unlabelled: Any = (),
    as_class: Any = (),
    bad_smiles: Literal["error", "drop"] = "error",
    separator: str | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    features: bool = True,
    for_prediction: bool = False,
    conventions: Mapping[str, Any] | None = None,
) -> Molecules:
    """Read a file or frame with a molecule a row. It needs RDKit. The other options are those of ``read_tables``.

    Args:
        smiles: by default the column ``smiles``, or one of a like name.
        id: by default the column ``id`` or ``mol_id``. Without one, a molecule's id is its SMILES.
        split: by default the column ``split``. Without one, the molecules are split by scaffold.
        bad_smiles: for a SMILES that is empty or cannot be read: an error, or drop its row.
    """
    if task is not None:
        check_choice("task", task, get_args(Task))
    check_choice("way to treat bad SMILES", bad_smiles, ("error", "drop"))
    strict = not for_prediction
    settled = text_options(conventions, separator=separator, header=header, encoding=encoding, decimal=decimal)
    with reading("the molecules"):
        headers = [[name] for name in several(smiles) or _SMILES_NAMES]
        table = open_table(molecules, "molecule", headers, TextOptions.of(settled))
        notes = [*table.notes, *table.drop_repeated_headers()]
        ignored = {table.require(name, "ignore") if strict else table.find(name) for name in several(ignore)}

        def choose(option: str, asked: Any, usual: Sequence[str], needed: bool = strict) -> list[str]:
            if asked and needed:
                return [table.require(name, option) for name in several(asked)]
            found = [name for name in map(table.find, several(asked) or usual) if name and name not in ignored]
            return found[:1] if not asked else found if len(found) == len(several(asked)) else []

        smiles = (choose("smiles", smiles, _SMILES_NAMES, True) or [table.require("smiles", "smiles")])[0]
        labels, splits = choose("label", label, ["label"]), choose("split", split, ["split"])
        id = (choose("id", id, _ID_NAMES) or [smiles])[0]
        check_distinct(
            used := [*dict.fromkeys([id, smiles]), *labels, *splits], f"the choice of columns in {table.where}"
        )
        table.settle_mark(labels, settled.get("decimal"))
        if strict and (unused := [name for name in table.names if name not in {*used, *ignored}]):
            notes.append(f"Not used from the molecule table: {listing(unused)}.")

        frame = table.read(table.names)
        if frame.is_empty():
            raise ValueError(f"{table.where} has no rows.")
        if id != smiles:
            identities(frame[id], table)
        rows = pl.DataFrame([cells.text(frame[name]) for name in used]).select(pl.arg_sort_by(used))[:, 0].to_numpy()
        parsed = parse_smiles(cells.text(frame[smiles]).gather(rows), scaffolds=strict and bool(labels) and not splits)
        if parsed.failures:
            may_drop = bad_smiles == "drop" and len(parsed.failures) < len(rows)
            failures = {int(rows[place]): cause for place, cause in parsed.failures.items()}
            notes.append(_bad_smiles(frame[smiles], failures, table.where, may_drop))
            rows = np.delete(rows, list(parsed.failures))
        frame = frame[rows]
        raw = [frame[name] for name in labels]
        found, read, label_notes = targets.read_labels(raw, len(rows), table.mark, task, unlabelled, as_class, strict)
        data = dataset_of(
            found,
            "molecules",
            parsed.graph,
            parsed.atoms if features else None,
            level="graph",
            metric=metric or default_metric(found.task, found.values),
            directed=False,
            edge_features=parsed.bonds if features else None,
            graph_keys=torch.tensor(keys_of(frame[id])),
        )
        if splits or parsed.scaffolds:
            parts, note = targets.read_split(frame[splits[0]]) if splits else _by_scaffold(parsed.scaffolds, data)
            data, notes = replace(data, splits=(parts,) if parts else ()), notes + [note] * strict
    options = {
        **{"smiles": smiles, "id": id, "label": labels or None, "split": next(iter(splits), None), "task": data.task},
        **{"unlabelled": spellings(unlabelled), "bad_smiles": bad_smiles, "for_prediction": True},
        "conventions": settled | table.conventions(),
    }
    order, kept = torch.from_numpy(rows.argsort()), Table(frame, table.where, table.mark)
    return Molecules(data, frame[id], order, label_notes + notes, paths_of([molecules]), read, options, kept)


def _bad_smiles(column: pl.Series, failures: dict[int, str], where: str, drop: bool) -> str:
    """A note on the rows that hold no molecule, if they are to be dropped, and otherwise an error."""
    first, *others = sorted(failures)
    what = f"{count(len(failures), 'row')} with no molecule, such as row {first + 1:,}"
    what += f" ({listing([column[first] or ''])}: {failures[first].rstrip('.')})"
    what += f", and then {listing([row + 1 for row in others])}" if others else ""
    if drop:
        return f"Left out {what}."
    raise ValueError(
        f"column {column.name!r} of {where} has {what}. Correct them, name the right column with `smiles`, or leave "
        "them out with --bad-smiles drop (bad_smiles='drop')."
    )


def _by_scaffold(scaffolds: list[str], data: Dataset) -> tuple[Split | None, str]:
    """Each scaffold's labelled molecules go to the first part with room for them, the commonest scaffolds first."""
    labelled = data.labelled.numpy()
    keys = keys_of(pl.Series(scaffolds))[labelled]
    _, groups, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    room, homes = [share * len(keys) for share in _SHARES] + [np.inf], np.empty_like(sizes)
    for group in np.argsort(-sizes, kind="stable"):
        homes[group] = next(part for part in range(3) if sizes[group] <= room[part])
        room[homes[group]] -= sizes[group]
    parts = np.full(len(labelled), targets.NO_PART)
    parts[labelled] = homes[groups]
    counts = np.bincount(parts, minlength=3)[:3]
    if counts[0] < len(keys) / 2 or not counts.all():
        return None, f"The molecules have {count(len(sizes), 'scaffold')}, too few or too uneven to split by."
    return targets.split_of(parts, "by scaffold")
