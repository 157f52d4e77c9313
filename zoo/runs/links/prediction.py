"""Scores for given pairs, and each node's best new links."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from dgl_gt._runtime.checks import check_counts
from dgl_gt.data.source import Source
from dgl_gt.links.candidates import candidates
from dgl_gt.links.kinds import Kinds
from dgl_gt_datasets import tables
from zoo.runs.links.pipeline import LinkPipeline, Scorer
from zoo.runs.progress import progress_bar

_MOST_TOP = 1000
_PAIRS_AT_ONCE = 2**20


def candidate_count(top: int) -> int:
    """How many of a node's candidates are scored to find its ``top``."""
    return max(64, 4 * top)


def predict_links(
    pipeline: LinkPipeline, source: Source, ids: Any, pairs: Any, top: int | None, progress: bool, **options: Any
) -> tuple[dict[str, Any], list[str]]:
    """The output's columns, and notes. The arguments are those of ``zoo.predict``."""
    if (pairs is None) == (top is None) or (pairs is not None and ids is not None):
        raise ValueError(
            "this model predicts links. Give it either pairs to score (--pairs FILE), or the number of new links for "
            "each node (--top K), and with that perhaps some ids."
        )
    if options.pop("embeddings", False):
        raise ValueError("pairs have no embeddings. For those of the nodes, call the pipeline on the graph.")
    if top is None:
        wanted = tables.find_pairs(source, pairs)
    else:
        check_counts(top=top)
        if top > _MOST_TOP:
            raise ValueError(f"top must be at most {_MOST_TOP:,}, got {top:,}. For more, list them as pairs.")
        wanted = source.table_order if ids is None else tables.find_rows(source, ids)
    with progress_bar("predicting", len(wanted), progress) as update:
        update(0, "embedding the nodes")
        data, notes = pipeline.encode(source, labels=False)
        scorer, kinds, added = pipeline.scorer(data, **options), Kinds.of(data), {}
        if top is None:
            ends, possible = wanted, (wanted[:, 0] != wanted[:, 1]) & torch.from_numpy(kinds.allow(wanted.numpy()))
            odds = torch.full((len(ends),), -torch.inf)
            odds[possible] = torch.cat([scorer(block) for block in ends[possible].split(_PAIRS_AT_ONCE)])
            if count := int((~possible).sum()):
                notes.append(f"{count:,} pairs score 0: they name one node twice, or types that no edge runs between.")
        else:
            ends, odds, ranks = _best(scorer, kinds, wanted, top, update)
            added["rank"] = ranks.numpy()
    if odds.isnan().any():
        raise FloatingPointError(
            "the model's scores are not finite. Check the features and weights for extreme values."
        )
    named = tables.id_columns(source, ends[:, 0], "source") | tables.id_columns(source, ends[:, 1], "target")
    first = {"source": named["source"], "target": named["target"], "score": odds.double().sigmoid().numpy()}
    return first | named | added, notes


def _best(
    scorer: Scorer, kinds: Kinds, sources: Tensor, top: int, update: Callable[[int, str], None]
) -> tuple[Tensor, Tensor, Tensor]:
    """The pairs, their log-odds, and their ranks from 1."""
    found, count, done = [], candidate_count(top), 0
    for block in sources.split(_PAIRS_AT_ONCE // count):
        targets = candidates(scorer.structure, kinds, scorer.head.directed, block, count)
        odds, starts = torch.full(targets.shape, -torch.inf), block[:, None].expand_as(targets)
        odds[targets >= 0] = scorer(torch.stack([starts, targets], 2)[targets >= 0])
        odds, places = (each[:, :top] for each in odds.sort(dim=1, descending=True, stable=True))
        pairs = torch.stack([starts[:, :top], targets.gather(1, places)], 2)
        real = pairs[..., 1] >= 0
        found.append((pairs[real], odds[real], real.cumsum(1)[real]))
        update(done := done + len(block), "scoring candidates")
    pairs, odds, ranks = map(torch.cat, zip(*found, strict=True))
    return pairs, odds, ranks
