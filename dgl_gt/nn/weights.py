"""The attention weights of a model, which its fused kernels never keep."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from dgl_gt._runtime.devices import device_of
from dgl_gt.graph.build import offsets_of, ranges
from dgl_gt.graph.pattern import Pattern
from dgl_gt.graph.structure import AllPairs, Graph, Neighborhoods, Structure, structure_of
from dgl_gt.memory import available_bytes, format_bytes
from dgl_gt.nn.attention import Attention, Heads, Pairs
from dgl_gt.nn.executor import Blocks, in_blocks
from dgl_gt.nn.stack import calls_of
from dgl_gt.ops import reference

_BYTES_A_WEIGHT = 2 * (4 * 8 + 4 + 1)  # the columns, and their pieces
_FLOATS_AT_ONCE = 2**22
_BLOCK_ROWS = 2**14


class AttentionWeights(NamedTuple):
    """Flat tensors on the host, with an entry for each pair and head, ordered by layer.

    Attributes:
        source, target: int64; ``target`` reads ``source``. Exphormer's virtual node of graph ``b`` is ``N + b``.
        layer: int64, from 0. A repeated layer has a number for each of its turns.
        head: int64, from 0. With ``direction="both"``, the heads that read out-edges follow those that read in-edges.
        weight: float32. Those of one target, layer and head add up to 1.
        virtual: boolean; whether the source or the target is a virtual node.
    """

    source: Tensor
    target: Tensor
    layer: Tensor
    head: Tensor
    weight: Tensor
    virtual: Tensor


def attention_weights(
    model: nn.Module,
    graph: Graph,
    x: Tensor,
    edge_features: Tensor | None = None,
    *,
    targets: Tensor | Sequence[int] | None = None,
) -> AttentionWeights:
    """The weights of every attention layer of ``dgl_gt.nn`` in ``model.eval()``, for all nodes or for ``targets``.

    A result that needs over half of the free memory is refused before the model runs. A node that attends to nothing
    has no entry.
    """
    model, structure = getattr(model, "_orig_mod", model), structure_of(graph, x)
    layers = [module for module in calls_of(model) if isinstance(module, Attention)]
    if not layers:
        raise ValueError(f"{type(model).__name__} has no attention layer. Use a transformer, such as sgt-rpearl.")
    chosen = _chosen(structure, targets)
    _check_size(layers, structure, chosen)
    found: list[tuple[Tensor, ...]] = [(*torch.empty(4, 0, dtype=torch.int64), torch.empty(0))]
    with contextlib.ExitStack() as stack:
        for module in model.modules():
            stack.callback(setattr, module, "training", module.training)
        for layer in dict.fromkeys(layers):
            depths = [depth for depth, each in enumerate(layers) if each is layer]
            for copy, heads in enumerate(layer.heads):
                hook = _Recorder(found, chosen, depths, copy)
                stack.enter_context(heads.register_forward_pre_hook(hook, with_kwargs=True))
        with in_blocks(Blocks(_BLOCK_ROWS)):
            model.eval()(structure.graph, x.to(device_of(model)), *[] if edge_features is None else [edge_features])
    source, target, *rest = map(torch.cat, zip(*found, strict=True))
    return AttentionWeights._make((source, target, *rest, source.maximum(target) >= structure.num_nodes))


def _chosen(structure: Structure, targets: Tensor | Sequence[int] | None) -> Tensor:
    """Boolean ``[N + B]``."""
    chosen = torch.full((structure.num_nodes + len(structure.sizes),), targets is None)
    if targets is not None and (ids := torch.as_tensor(targets).cpu()).numel():
        if ids.is_floating_point() or ids.dtype == torch.bool:
            raise ValueError(f"targets must be node indices, got {ids.dtype}. For a mask, pass mask.nonzero().")
        if len(bad := ids[(ids < 0) | (ids >= structure.num_nodes)]):
            raise ValueError(f"targets must lie in 0..{structure.num_nodes - 1}, got {int(bad[0])}.")
        chosen[ids.long()] = True
    return chosen


def _row_sizes(pattern: Pairs) -> Tensor:
    if isinstance(pattern, AllPairs):
        return pattern.structure.sizes[pattern.structure.owners[pattern.block]]
    return pattern.sizes() if isinstance(pattern, Neighborhoods) else pattern.degrees


def _check_size(layers: Sequence[Attention], structure: Structure, chosen: Tensor) -> None:
    count = 0
    for layer in layers:
        for heads, sizes in zip(layer.heads, map(_row_sizes, layer.patterns(structure)), strict=True):
            count += int(sizes[chosen[: len(sizes)]].sum()) * cast(Heads, heads).num_heads
    if (needed := count * _BYTES_A_WEIGHT) > (limit := available_bytes() // 2):
        raise MemoryError(
            f"the {count:,} attention weights need {format_bytes(needed)}, but half of the free memory is "
            f"{format_bytes(limit)}. Ask for fewer nodes' weights with targets."
        )


def _pieces(pattern: Pattern | AllPairs, rows: Tensor, most_pairs: int) -> Iterator[tuple[Tensor, Pattern]]:
    """These rows of a block, a few at a time, with their pairs."""
    sizes = _row_sizes(pattern)
    ends = np.flatnonzero(np.diff(sizes[rows].numpy().cumsum() // most_pairs)) + 1
    for some in rows.tensor_split(ends.tolist()):
        if isinstance(pattern, Pattern):
            yield some, pattern.take(some)
        else:
            structure = pattern.structure
            starts = offsets_of(structure.sizes)[structure.owners[pattern.block][some]]
            yield some, Pattern(offsets_of(sizes[some]), ranges(starts, sizes[some]).int(), structure.num_nodes)


class _Recorder:
    """A hook for ``Heads``, which see consecutive blocks of rows, at each of their ``depths`` in turn."""

    def __init__(self, found: list[tuple[Tensor, ...]], chosen: Tensor, depths: list[int], copy: int) -> None:
        self.found, self.chosen, self.depths, self.copy, self.done = found, chosen, depths, copy, 0

    def __call__(self, heads: Heads, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
        (pattern, x, *_), keys, count = arguments, options["columns"][0], heads.num_heads
        scoring = {name: value for name, value in options.items() if name not in ("columns", "dropout")}
        scoring = {
            name: v.float() if isinstance(v, Tensor) else v for name, v in (scoring | heads.own_scoring()).items()
        }
        (turn, first), self.done = divmod(self.done, max(len(keys), 1)), self.done + len(x)
        depth = self.depths[turn % len(self.depths)]
        rows, keys = self.chosen[first : first + len(x)].nonzero()[:, 0], keys.float()
        for some, pairs in _pieces(pattern, rows, max(1, _FLOATS_AT_ONCE // x.shape[1])):
            weights = reference.attention_weights(pairs, heads.queries(x[some]).float(), keys, **scoring).cpu()
            source, target = pairs.edges()
            if pairs.kinds is not None:  # two nodes may be a pair of several kinds
                codes, place = (target << 32 | source).unique(return_inverse=True)
                source, target = codes & (2**32 - 1), codes >> 32
                weights = weights.new_zeros(len(codes), count).index_add_(0, place, weights)
            ends = (end.repeat_interleave(count) for end in (source, first + some[target]))
            head = torch.arange(self.copy * count, (self.copy + 1) * count).repeat(len(source))
            self.found.append((*ends, torch.full_like(head, depth), head, weights.flatten()))
