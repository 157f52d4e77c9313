"""Which rows of some data a saved run may be scored on."""

import hashlib
from dataclasses import replace
from typing import Any, NamedTuple

import polars as pl
import torch
from torch import Tensor

from dgl_gt import Dataset, Split
from dgl_gt.data.dataset import only_rows
from dgl_gt.graph.build import node_keys
from dgl_gt.splits import make_split
from dgl_gt.tasks import task_of
from zoo.runs.seen import Seen

PARTS = ("auto", "test", "unseen", "all")


class HeldOut(NamedTuple):
    """The name of a part, its rows unless it is all of them, and what the user should know about it."""

    part: str
    rows: Tensor | None
    notes: list[str]


def held_out(run: dict[str, Any], data: Dataset, part: str) -> HeldOut:
    """The rows of the part that ``evaluate`` was asked for. ``run`` is that of the pipeline's description."""
    if part == "all":
        return HeldOut("all", None, ["The part 'all' includes any rows that the run trained or validated on."])
    found = _by_keys(run, data, part) if "seen" in run else _by_fingerprint(run, data)
    if part == "test" and found.part != "test":
        raise ValueError(
            "the run's test part cannot be found again: it had none, or the rows differ from the run's and have no "
            "split column. Use the part 'auto'."
        )
    return found


def links_to_hide(
    run: dict[str, Any], data: Dataset, rows: Tensor | None, notes: list[str]
) -> tuple[Tensor, list[str]]:
    """Links are found from the others, so where ``rows`` are most or all of them, only a tenth is hidden."""
    by_time = run["settings"]["split"] == "time" and data.dated
    if rows is not None and by_time:
        late = task_of(data).row_times()[rows] > run["validated_until"]
        if not late.any():
            raise ValueError("no link came after those that the run validated on, so there is none to forecast.")
        if not late.all():
            notes = [*notes, f"Left out: {int((~late).sum()):,} links that are no later than the validation part."]
        rows = rows[late]
    if rows is not None and 2 * len(rows) <= data.labelled.sum():
        return rows, notes
    if rows is not None:
        data = replace(data, labels=only_rows(data.labels, rows))
    tenth = make_split(data, "time" if by_time else "random", run["settings"]["seed"]).test
    return tenth, [*notes, f"{'The last' if by_time else 'A random'} tenth of those links is hidden and scored."]


def _own_test_part(run: dict[str, Any], data: Dataset) -> Tensor | None:
    """The test part of the data's own split, if the run used such a split."""
    settings = run.get("settings", {})
    if settings.get("split", "").startswith("official") and data.splits:
        return make_split(data, settings["split"], settings["seed"]).test
    return None


def parts_of_rows(run: dict[str, Any], data: Dataset, rows: Tensor) -> pl.Series:
    """These rows' parts in the run's split, or null. Of changed data, only ``train/val`` is known."""
    seen, codes = Seen(**run["seen"]), torch.zeros(len(data.labels), dtype=torch.int8)
    split, parts = seen.split(data), dict[str, Tensor]()
    if _has_runs_ids(run, data, split) or seen.shares_edges_with(data):
        parts = {"train/val": ~seen.unseen(data)} if split is None else vars(split)
    for code, own in enumerate(parts.values(), 1):
        codes[own] = code
    return pl.Series([None, *parts], dtype=pl.String).gather(codes[rows].numpy())


def training_labels(run: dict[str, Any], data: Dataset) -> Tensor | None:
    """The labels that a score may read: those of the run's training part, if this is the run's graph."""
    seen = Seen(**run["seen"])
    if _has_runs_ids(run, data, seen.split(data)) or seen.shares_edges_with(data):
        return only_rows(data.labels, seen.training_rows(data))
    return None


def _has_runs_ids(run: dict[str, Any], data: Dataset, split: Split | None) -> bool:
    """Whether equal keys mean the same rows, whatever the edges. They also do if the edges are the run's."""
    has_ids = not task_of(data).one_graph or "key" in data.graph.ndata
    return data.name == run["dataset"] and (has_ids or split is not None)


def _by_keys(run: dict[str, Any], data: Dataset, part: str) -> HeldOut:
    seen, labelled = Seen(**run["seen"]), data.labelled
    split, same_edges = seen.split(data), seen.shares_edges_with(data)
    if not (same_edges or _has_runs_ids(run, data, split)):
        note = "This is not the run's graph, going by its edges, so every labelled row is scored."
        if data.name == run["dataset"]:
            note += ' If these are the same nodes in a new order, give them ids in ndata["key"], in training too.'
        if part == "test" and (own := _own_test_part(run, data)) is not None:
            return HeldOut("test", own, [])
        return HeldOut("all", None, [note])
    notes = []
    if seen.edges and not same_edges:
        notes.append(
            "The edges are not the run's, but rows with its ids are taken for the same rows. If this is another graph "
            "whose ids merely coincide, use the part 'all'."
        )
    if part != "unseen" and split is not None and labelled[split.test].any():
        return HeldOut("test", split.test, notes)
    unseen = seen.unseen(data)
    if not (left_out := int((labelled & ~unseen).sum())):
        notes = ["None of the labelled rows was in the run's training or validation part."]
    elif left_out == labelled.sum():
        raise ValueError(
            f"all {left_out:,} labelled rows were in the run's training or validation part, so none is left to score. "
            "Label other rows, or use the part 'all' if these are other rows whose ids merely coincide."
        )
    else:
        notes.append(f"Left out: {left_out:,} labelled rows that were in the run's training or validation part.")
    own = None if part == "unseen" else _own_test_part(run, data)
    if own is not None and (labelled & unseen)[own].any():
        return HeldOut("test", own[unseen[own]], notes)
    return HeldOut("unseen", unseen.nonzero()[:, 0], notes) if left_out else HeldOut("all", None, notes)


def _by_fingerprint(run: dict[str, Any], data: Dataset) -> HeldOut:
    """The first release kept no rows, only a hash of all that its split depended on."""
    split = run.get("settings", {}).get("split", "given")
    digest = hashlib.sha256(node_keys(data.graph).numpy().tobytes() + data.labels.nan_to_num().numpy().tobytes())
    for each in data.splits if split.startswith("official") else ():
        for rows in (each.train, each.val, each.test):
            digest.update(rows.sort().values.numpy().tobytes() + b"|")
    if digest.hexdigest()[:32] == run.get("fingerprint"):
        if split == "given":
            raise ValueError(
                "the run's test part cannot be found again: its split was given in Python, and the release that saved "
                "it kept no record of that. Train it again, or use the part 'all' on held-out labels."
            )
        return HeldOut("test", make_split(data, split, run["settings"]["seed"]).test, [])
    if data.name != run.get("dataset"):
        return HeldOut("all", None, [])
    if (own := _own_test_part(run, data)) is None:
        raise ValueError(
            "this model has no record of the rows that it trained on, and the nodes, labels or split are not its own. "
            "Train it again to have those rows left out, or use the part 'all' if the data has none of them."
        )
    return HeldOut("test", own, ["This model has no record of its rows. None of them may have moved to the test part."])
