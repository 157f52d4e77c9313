"""A graph that was read from tables, before its features are encoded."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import polars as pl
import torch
import torch.nn.functional as F
from torch import Tensor

from dgl_gt.data.blocks import Block, RowBlocks, is_large, row_slices
from dgl_gt.data.dataset import Dataset
from dgl_gt_datasets.arrays import is_better_sparse
from dgl_gt_datasets.tables import targets
from dgl_gt_datasets.tables.columns import cells_of_edges, cells_of_nodes, edge_split, joined_column, per_graph
from dgl_gt_datasets.tables.encoding import ColumnEncoding, TableEncoding
from dgl_gt_datasets.tables.features import Columns, Matrix, fit_columns
from dgl_gt_datasets.tables.labelled import LabelledSource
from dgl_gt_datasets.tables.names import listing, several
from dgl_gt_datasets.tables.roles import Kind, Relation
from dgl_gt_datasets.tables.structure import Structure
from dgl_gt_datasets.tables.table import reading

Run = tuple[int, int, list[ColumnEncoding]]
_FILLED = 0.05  # about the share of a sparse column's features that are not zero


@dataclass(frozen=True, eq=False, repr=False)
class Tables(LabelledSource):
    """A graph read from tables, before its features are encoded. Nodes are in an order that only their ids decide.

    Attributes:
        ids: each node's id, as it was written or typed.
    """

    ids: pl.Series
    _kinds: list[Kind]
    _relations: list[Relation]
    _structure: Structure
    _has_features: bool

    def __repr__(self) -> str:
        names = [name for each in (*self._kinds, *self._relations) for name in each.features]
        return f"Tables with the feature columns {listing(names) or '(none)'}, on\n{self.skeleton!r}"

    @property
    def end_names(self) -> list[tuple[str, str]]:
        """The columns that hold the ends in each edge table."""
        return [relation.ends for relation in self._relations]

    def fit(self, nodes: Tensor, edges: Tensor | None = None) -> TableEncoding:
        """Fit the encoding on these nodes and these stored edges alone: by default those with an end among the nodes.

        In a graph-level set they are nodes too. A type that none of them has is fitted on all its nodes.
        """
        graph = self.skeleton.graph
        chosen, notes = _marked(nodes, graph.num_nodes(), "node"), list[str]()
        if not chosen.any():
            raise ValueError("fit needs some node indices, got none.")
        if not self._has_features:
            return self._encoding((), (), notes)
        with reading("the tables"):
            columns = self._fit_nodes(chosen, notes)
            source, target = (end.numpy() for end in graph.edges())
            around = chosen[source] | chosen[target] if edges is None else _marked(edges, len(source), "edge")
            return self._encoding(columns, self._fit_edges(around, notes), notes)

    def _fit_nodes(self, chosen: np.ndarray, notes: list[str]) -> list[ColumnEncoding]:
        data, nodes, columns = self.skeleton, self._structure.nodes, []
        for index, kind in enumerate(self._kinds):
            if kind.table and kind.features:
                own = np.flatnonzero(nodes.types == index)
                own = own[chosen[own]] if chosen[own].any() else own
                has_classes = data.has_classes and data.level != "link"
                classes = data.labels.numpy()[nodes.owners[own]] if has_classes else np.full(len(own), -1)
                found = fit_columns(kind.table, kind, kind.features, nodes.rows[own] - nodes.starts[index], classes)
                columns += found[0]
                notes += found[1]
        return columns + [ColumnEncoding("type", "flag", table=kind.name) for kind in self._kinds if self._kinds[1:]]

    def _fit_edges(self, chosen: np.ndarray, notes: list[str]) -> list[ColumnEncoding]:
        """Weights become features only beside others, or where repeats count: the filters read them anyway."""
        columns, weights, counted = [], [], self._structure.counted
        for relation, origins in zip(self._relations, self._structure.origins, strict=True):
            clock = [name for name in several(relation.time) if name not in self._read_options["ignore"]]
            names = [*relation.features, *clock]
            if origins.rows is None or not (names or counted) or not (own := chosen[origins.places]).any():
                continue
            rows = pl.Series(origins.table_rows[own]).unique(maintain_order=True).to_numpy()
            form = self._read_options["conventions"][relation.key].get("time_format")
            found, remarks = fit_columns(relation.table, relation, names, rows, np.full(len(rows), -1), form)
            columns += found
            notes += remarks
            if found or counted:
                weights += fit_columns(
                    relation.table, relation, several(relation.weight), rows, np.full(len(rows), -1)
                )[0]
        joins = [each.types if self.skeleton.directed else frozenset(each.types) for each in self._relations]
        uses = Counter(joins)
        flags = [
            ColumnEncoding("relation", "flag", table=each.name)
            for each, key in zip(self._relations, joins, strict=True)
            if uses[key] > 1
        ]
        if counted and not columns:
            flagged = {flag.table for flag in flags}
            flags += [
                ColumnEncoding("count", "flag", table=each.name) for each in self._relations if each.name not in flagged
            ]
        if used := [column.name for column in columns + weights]:
            notes.append(f"Edge features come from {listing(list(dict.fromkeys(used)))}.")
        return columns + weights + flags

    def encode(
        self, encoding: TableEncoding | None, *, labels: bool = True, streamed: bool = False
    ) -> tuple[Dataset, list[str]]:
        """The skeleton with the encoding's features, task and classes, and notes on cells unlike those in training.

        With ``labels=False`` the result is unlabelled, so a class that the encoding does not know is no error.
        With ``streamed``, the dense features of a large graph's nodes are ``RowBlocks``, which have their own notes.
        """
        if encoding is None:
            raise ValueError("the model was not trained on tables, so its features have no column names to match.")
        data, notes = self._labelled(encoding, labels), list[str]()
        with reading("the tables"):
            if encoding.columns:
                data = replace(data, features=self._node_features(encoding, notes, streamed))
            if encoding.edge_columns:
                data = replace(data, edge_features=self._edge_features(encoding, notes))
        return data, notes

    def _node_features(self, encoding: TableEncoding, notes: list[str], streamed: bool) -> Tensor:
        nodes, runs = self._structure.nodes, _runs(encoding.columns, self._kinds)
        filled = [
            (index, column.width * (_FILLED if column.is_sparse else 1)) for index, _, run in runs for column in run
        ]
        entries = sum(len(nodes.of_type(index)) * width for index, width in filled)
        may_be_sparse = self.skeleton.level != "graph" and any(column.is_sparse for column in encoding.columns)
        shape = len(self.ids), encoding.width
        sparse = may_be_sparse and is_better_sparse(*shape, entries)
        if streamed and not sparse and self.skeleton.level == "node" and is_large(*shape):
            return cast(Tensor, self._streamed(runs, shape))
        out = Matrix(*shape, sparse)
        for index, start, run in runs:
            positions = nodes.of_type(index)
            if run[0].kind == "flag":
                out.put_ones(positions, np.full(len(positions), start))
            else:
                (columns := self._columns(index, run)).write(out, start, positions)
                notes += columns.notes()
        return out.tensor()

    def _columns(self, index: int, run: Sequence[ColumnEncoding]) -> Columns:
        if (kind := self._kinds[index]).table is None:
            wanted = listing([column.name for column in run]) + f" for {kind.name}" * bool(kind.name)
            raise ValueError(f"the model was trained on node features, so it needs a node table with {wanted}.")
        return Columns(kind.table, kind, run, lambda node: f"id {self.ids[node]!r}")

    def _streamed(self, runs: Sequence[Run], shape: tuple[int, int]) -> RowBlocks:
        """A type of node has one run of its table's columns at most, and one flag."""
        own = {index: (start, run) for index, start, run in runs if run[0].kind != "flag"}
        flags, notes = {index: start for index, start, run in runs if run[0].kind == "flag"}, list[str]()

        def of_type(index: int, kept: np.ndarray | None, found: list[str]) -> Iterator[tuple[np.ndarray, Tensor]]:
            positions = self._structure.nodes.of_type(index)
            if index not in own:
                positions = positions if kept is None else positions[kept[positions]]
                yield from (
                    (positions[rows], torch.zeros(rows.stop - rows.start, shape[1]))
                    for rows in row_slices(len(positions))
                )
                return
            start, columns = own[index][0], self._columns(index, own[index][1])
            margins = start, shape[1] - start - columns.width
            for rows, block in columns.blocks(positions, kept):
                x = torch.from_numpy(columns.dense(block, rows))
                yield rows, F.pad(x, margins) if any(margins) else x
            found += columns.notes()

        def read(nodes: Tensor | None) -> Iterator[Block]:
            places, found = None, list[str]()
            if nodes is not None:
                places = torch.full(shape[:1], -1).index_copy_(0, nodes, torch.arange(len(nodes))).numpy()
            with reading("the tables"):
                for index in range(len(self._kinds)):
                    for rows, x in of_type(index, None if places is None else places >= 0, found):
                        if index in flags:
                            x[:, flags[index]] = 1
                        yield torch.from_numpy(rows if places is None else places[rows]), x
            notes[:] = found

        for index, (_, run) in own.items():
            self._columns(index, run)  # a missing column is an error now
        return RowBlocks(shape, read, notes)

    def _edge_features(self, encoding: TableEncoding, notes: list[str]) -> Tensor:
        out = np.zeros((self.skeleton.graph.num_edges(), encoding.edge_width), np.float32)
        for index, start, run in _runs(encoding.edge_columns, self._relations):
            relation, origins = self._relations[index], self._structure.origins[index]
            if run[0].kind == "flag":
                out[origins.places, start] = 1
                continue
            part = Matrix(origins.size, width := sum(column.width for column in run))
            (columns := Columns(relation.table, relation, run, relation.table.row)).write(
                part, 0, np.arange(origins.size)
            )
            notes += columns.notes()
            out[origins.places, start : start + width] = part.tensor().numpy()[origins.table_rows]
        return torch.from_numpy(out)

    def _label_cells(self, names: Sequence[str]) -> tuple[list[pl.Series], str | None]:
        scored, nodes = self._read_options["scored_types"], self._structure.nodes
        tables = [kind.table if not scored or kind.name in scored else None for kind in self._kinds]
        tables = [table if table and all(map(table.find, names)) else None for table in tables]
        if (first := next(filter(None, tables), None)) is None:
            return [], None
        with reading(first.where):
            columns = [
                joined_column(tables, [table.find(name) if table else None for table in tables], nodes)
                for name in names
            ]
            return [per_graph(column, nodes, strict=False) for column in columns], first.mark

    def node_cells(self, nodes: Tensor) -> pl.DataFrame:
        """The tables' own cells for these nodes, in the order given. A node without a table has only its id."""
        return cells_of_nodes(self._kinds, self._structure.nodes, nodes.cpu().numpy())

    def edge_cells(self, edges: Tensor) -> pl.DataFrame:
        """Likewise for these stored edges. The reverse of a row has that row's cells."""
        return cells_of_edges(self._relations, self._structure, edges.cpu().numpy())

    def for_links(self) -> "Tables":
        """The same tables, for predicting their links. A split column of the edges gives the split."""
        if self.skeleton.level == "link":
            return self
        data, notes = edge_split(self.skeleton.for_links(), self._relations, self._structure)
        labels = [name for kind in self._kinds for name in (*kind.labels, *several(kind.split))]
        options = {
            **self._read_options,
            **{"task": "links", "label": None, "scored_types": [], "ignore": [*self._read_options["ignore"], *labels]},
            "split": next(filter(None, (relation.split for relation in self._relations)), None),
        }
        notes = [note for note in self.notes if not note.startswith(("Task:", "Split"))] + notes
        order = torch.from_numpy(self._structure.nodes.positions.copy())
        fields = {"skeleton": data, "row_ids": self.ids, "table_order": order, "notes": notes}
        return replace(self, **fields, _targets=targets.Targets(), _read_options=options)  # type: ignore[arg-type]

    def in_memory(self) -> "Tables":
        """These tables with no tie to a file: features in Parquet are otherwise read when they are needed."""
        kinds = [
            replace(each, table=each.table and each.table.in_memory([*each.features, *each.labels]))
            for each in self._kinds
        ]
        relations = [
            replace(each, table=each.table.in_memory([*_encoded(each), *several(each.split)]))
            for each in self._relations
        ]
        return replace(self, _kinds=kinds, _relations=relations)

    def feature_texts(self) -> Iterator[str]:
        """Everything that the features depend on, as pieces of text to hash."""
        nodes, origins = self._structure.nodes, self._structure.origins
        tables: list[tuple[Kind | Relation, Sequence[str], np.ndarray]] = [
            (kind, kind.features, nodes.rows[nodes.types == index] - nodes.starts[index])
            for index, kind in enumerate(self._kinds)
        ]
        tables += [
            (each, _encoded(each), own.table_rows)
            for each, own in zip(self._relations, origins, strict=True)
            if each.features or each.time
        ]
        if self._has_features and (self._structure.counted or self._kinds[0].name):
            yield repr(
                (
                    self._structure.counted,
                    [(each.name, len(own.places)) for each, own in zip(self._relations, origins, strict=True)],
                )
            )
        for roles, names, rows in tables:
            if roles.table is not None and self._has_features:
                yield repr((roles.features, roles.categorical, roles.table.mark))
                yield from filter(None, [roles.table.date_format, roles.dated])
                for column in roles.table.read(names):
                    yield str(column.dtype)
                    for block in column.gather(rows).to_frame().iter_slices(1 << 16):
                        yield repr(block.to_series().to_list())


def _encoded(relation: Relation) -> list[str]:
    return [name for name in (*relation.features, relation.time, relation.weight) if name]


def _marked(indices: Tensor, total: int, unit: str) -> np.ndarray:
    given, marked = indices.cpu().numpy(), np.zeros(total, bool)
    if len(given) and (given.dtype.kind not in "iu" or given.min() < 0 or given.max() >= total):
        raise ValueError(f"fit needs {unit} indices in 0..{total - 1}, got {listing(given.tolist())}.")
    marked[given.astype(np.int64)] = True
    return marked


def _runs(columns: Sequence[ColumnEncoding], tables: Sequence[Kind | Relation]) -> list[Run]:
    """Each stretch of one table's columns, or each flag, with the index of the table and of its first feature."""
    names, runs, start = [each.name for each in tables], list[Run](), 0
    for column in columns:
        if column.table not in names:
            raise ValueError(f"the model needs a table for {column.table or 'one type of node'}, got {listing(names)}.")
        if runs and (last := runs[-1][2][-1]).table == column.table and "flag" not in (last.kind, column.kind):
            runs[-1][2].append(column)
        else:
            runs.append((names.index(column.table), start, [column]))
        start += column.width
    return runs
