"""Which tables there are: the types of node and the relations, each opened, with its ids or its ends found."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from dgl_gt_datasets.tables import cells
from dgl_gt_datasets.tables.ends import ends_of, id_candidates
from dgl_gt_datasets.tables.layout import TextOptions
from dgl_gt_datasets.tables.names import fold, is_named_after, listing, several
from dgl_gt_datasets.tables.opening import Source, open_table
from dgl_gt_datasets.tables.roles import END_NAMES, ID_NAMES, Asked, Kind, Relation, find_ends, find_id, require_in
from dgl_gt_datasets.tables.table import Table


def name_tables(nodes: Any, edges: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The table of each type, or None, and that of each relation, sorted by name. Without types both names are ""."""
    if edges is None or (isinstance(edges, Mapping) and not edges):
        raise ValueError("an edge table is needed: pass `edges`, with a row for each edge.")
    relations: dict[str, Any] = {}
    for key, given in edges.items() if isinstance(edges, Mapping) else ():
        parts = [str(part).strip() for part in (key.split(":") if isinstance(key, str) else key)]
        if len(parts) not in (2, 3) or not all(parts) or any(":" in part for part in parts):
            raise ValueError(
                f"an edge table's key must be SOURCE_TYPE:TARGET_TYPE or SOURCE_TYPE:RELATION:TARGET_TYPE, got {key!r}."
            )
        for source in (sources := given if isinstance(given, list | tuple) else [given]):
            is_named = len(sources) > 1 and len(parts) == 2 and isinstance(source, str | os.PathLike)
            name = ":".join([parts[0], Path(source).name.partition(".")[0], parts[1]] if is_named else parts)
            if name in relations:
                raise ValueError(
                    f"there are two edge tables for {name}. Join them, or name each one's relation, as in "
                    f"{parts[0]}:NAME:{parts[-1]}."
                )
            relations[name] = source
    types = sorted({name for relation in relations for name in _types_of(relation)})
    kinds = {str(name).strip(): source for name, source in nodes.items()} if isinstance(nodes, Mapping) else {}
    if not (relations or kinds):
        return {"": None if isinstance(nodes, Mapping) else nodes}, {"": edges}
    if not relations and len(kinds) == 1:
        return name_tables(kinds, {(*kinds, *kinds): edges})
    if not relations:
        example = ":".join(list(kinds)[:2])
        raise ValueError(f"with several types of node, say which an edge table joins, as in --edges {example}=FILE.")
    if nodes is not None and not isinstance(nodes, Mapping):
        if len(types) > 1:
            raise ValueError(f"say which of {listing(types)} the node table holds, as in --nodes {types[0]}=FILE.")
        kinds = {types[0]: nodes}
    if stray := [name for name in kinds if name not in types]:
        raise ValueError(f"no edge table joins the type {stray[0]!r}; they join {listing(types)}. Spell it one way.")
    return {name: kinds.get(name) for name in types}, dict(sorted(relations.items()))


def _types_of(relation: str) -> tuple[str, str]:
    return relation.partition(":")[0], relation.rpartition(":")[2]


def key_of(role: str, name: str) -> str:
    """A table's entry in ``conventions``."""
    return f"{role} {name}".strip()


def open_tables(
    nodes: Mapping[str, "Source | None"], edges: Mapping[str, Source], asked: Asked, settled: Mapping[str, Any]
) -> tuple[list[Kind], list[Relation], list[str]]:
    """The tables with the columns of their ids and ends, and notes. Each table helps to tell what is what in others."""
    tables: dict[str, Table] = {}
    id_columns: dict[str, str | None] = {}
    ids: dict[str, pl.Series] = {}
    notes: list[str] = []
    has_files = any(isinstance(source, str | os.PathLike) for source in edges.values())
    for name, source in nodes.items():
        if source is None:
            continue
        usual = [*several(asked.id), *ID_NAMES, name, f"{name}_id"] if name else several(asked.id) or ID_NAMES
        options = TextOptions.of(settled[key_of("node", name)])
        table = tables[name] = open_table(source, "node", [[each] for each in usual], options)
        id = table.find(asked.id) if asked.id else None
        id = id_columns[name] = id or find_id(table) or _named_after(table, name)
        notes += [*table.notes, *table.drop_repeated_headers()]
        ids |= {name: cells.text(table.read([id])[id])} if id and has_files else {}
    if asked.id and tables:
        require_in(list(tables.values()), asked.id, "id")
    relations = [_open_relation(name, source, asked, settled, ids, notes) for name, source in edges.items()]
    for option, column in (("source", asked.source), ("target", asked.target)):
        if column:
            require_in([relation.table for relation in relations], column, option)
    kinds = []
    for name in nodes:
        id = id_columns.get(name)
        if name in tables and not id:
            ends = [cells.text(each.table.read([end])[end]) for each, end in ends_of(name, relations)]
            matching = id_candidates(tables[name], pl.concat(ends))
            id = matching[0] if len(matching) == 1 else tables[name].require("id", "id")
            notes.append(f"The {name or 'node'} ids come from column {id!r}, which alone holds the edges' ends.")
        kinds.append(Kind(name=name, key=key_of("node", name), table=tables.get(name), id=id or "id"))
    return kinds, relations, notes


def _named_after(table: Table, kind: str) -> str | None:
    found = [name for name in table.names if is_named_after(name, kind)]
    return found[0] if len(found) == 1 else None


def _open_relation(
    name: str, source: Source, asked: Asked, settled: Mapping[str, Any], ids: dict[str, pl.Series], notes: list[str]
) -> Relation:
    types, key = _types_of(name), key_of("edge", name)
    known = pl.concat(found) if (found := [ids[each] for each in dict.fromkeys(types) if each in ids]) else None
    headers = [*((asked.source or start, asked.target or end) for start, end in END_NAMES), *END_NAMES]
    headers += [(types[0] + suffix, types[1] + suffix) for suffix in ("", "_id") if types[0] != types[1]]
    table = open_table(source, "edge", headers, TextOptions.of(settled[key]), known)
    start, end = (each if each and (not name or table.find(each)) else None for each in (asked.source, asked.target))
    own = [_named_after(table, each) if types[0] != types[1] else None for each in types]
    start, end = (start or own[0], end or own[1]) if all(own) else (start, end)
    ends = find_ends(table, start, end, [*asked.ignored, *asked.times, *several(asked.weight), *several(asked.graph)])
    if not (start or end) and (ends[0] == own[1] or ends[1] == own[0]):
        ends = ends[1], ends[0]
    notes += [*table.notes, *table.drop_repeated_headers(ends, known)]
    if not (start and end) and tuple(map(fold, ends)) != END_NAMES[0]:
        edges = f"The {name} edges" if name else "Edges"
        notes.append(f"{edges} run from column {ends[0]!r} to {ends[1]!r}. Otherwise name `source` and `target`.")
    return Relation(name=name, key=key, table=table, ends=ends, types=types)


def two_kinds(nodes: Kind, edges: Relation, names: Sequence[str]) -> tuple[list[Kind], list[Relation]]:
    """One edge table whose two ends are two types, by default named after their columns.

    A node table holds the type that is named like its id column, or else the sources.
    """
    stems = [re.sub(r"^\W.*\((.+)\)$|[\s_-]*(?i:id)$", r"\1", end).replace(":", "").strip() for end in edges.ends]
    source, target = names or (stems if all(stems) and stems[0] != stems[1] else ("source", "target"))
    holds_targets = fold(nodes.id) == fold(edges.ends[1]) or is_named_after(nodes.id, target)
    own, other = (target, source) if holds_targets else (source, target)
    kinds = sorted([replace(nodes, name=own), Kind(name=other, key=nodes.key)], key=lambda kind: kind.name)
    return kinds, [replace(edges, name=f"{source}:{target}", types=(source, target))]
