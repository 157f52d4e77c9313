"""Where each node stands in the order that a directed graph's edges suggest, such as its age among citations."""

import torch
from torch import Tensor

from dgl_gt.graph.structure import Structure
from dgl_gt.ops.shift import shift_of

SCALES = 3
_STEP = 0.6  # with momentum, the descent is stable below 2/3


def heights(structure: Structure, steps: int, like: Tensor) -> Tensor:
    """``[N, SCALES]``: heights ``h`` that put the source of each edge about 1 above its target.

    They descend ``sum S_vu (h_u - h_v - 1)^2`` over the edges ``u -> v``, as SpringRank does (De Bacco et al., 2018),
    with the symmetric shift's weights. The columns are those after a sixteenth, a quarter and all of the ``steps``.
    Nesterov's steps do not depend on the graph, so this is a fixed filter, and a batch changes nothing.
    """
    into, out = (shift_of(structure, flow, "symmetric", like.device) for flow in ("in", "out"))
    ones = like.new_ones(structure.num_nodes, 1)
    above, below = into(ones), out(ones)
    pull, rate = below - above, _STEP / (above + below).clamp(min=torch.finfo(like.dtype).tiny)
    marks, found = [-(-steps // 4**scale) for scale in reversed(range(SCALES))], {}
    now = ahead = torch.zeros_like(ones)
    for step in range(1, steps + 1):
        before, now = now, torch.addcmul((1 - _STEP) * ahead, rate, into(ahead, out(ahead, pull)))
        ahead = before.lerp(now, 1 + (step - 1) / (step + 2))
        if step in marks:
            found[step] = now
    return torch.cat([found[mark] for mark in marks], 1)
