"""Steps that come again on a GPU, replayed as CUDA graphs: what a step costs without Python's launches."""

import warnings
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_unflatten

from dgl_gt._runtime.devices import device_of
from dgl_gt._runtime.dgl_import import DGLGraph
from dgl_gt.graph.structure import structure_of

Results = Sequence[Tensor | None]
_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"


@dataclass
class _Recording:
    """Of the calls on one graph. ``state`` is what they depend on, apart from the values of tensors."""

    form: object
    state: object
    calls: int = 0
    is_steady: bool = False
    graph: torch.cuda.CUDAGraph | None = None
    inputs: list[Tensor] = field(default_factory=list)
    weights: list[Tensor] = field(default_factory=list)  # kept, so that their memory outlives the recording
    results: Results = ()


class Replay:
    """``step(graph, *inputs)``, which runs ``model`` and changes none of its weights, with the same results.

    The first call on a graph builds its patterns, the second shows whether it ever waits for the device, and the third
    is recorded if it does not. A replay would skip a user's own Python, so only models made of our layers and torch's,
    without hooks, are recorded. Results hold until the next call.
    """

    def __init__(self, model: nn.Module, step: Callable[..., Results]) -> None:
        self.model, self.step, self.device = model, step, device_of(model)
        self._recordings = weakref.WeakKeyDictionary[DGLGraph, _Recording]()

    def __len__(self) -> int:
        """The number of graphs whose steps are replayed."""
        return sum(each.graph is not None for each in self._recordings.values())

    def __call__(self, graph: Any, *inputs: Any) -> Results:
        if self.device.type != "cuda" or not isinstance(graph, DGLGraph):
            return self.step(graph, *inputs)
        leaves, layout = tree_flatten(inputs)
        if not all(x is None or (isinstance(x, Tensor) and _is_plain(x)) for x in leaves):
            return self.step(graph, *inputs)
        form = layout, [x if x is None else (x.shape, x.dtype) for x in leaves]
        known = self._recordings.get(graph)
        if known is None or known.form != form:
            self._recordings[graph] = _Recording(form, None)
            return self.step(graph, *inputs)
        with torch.cuda.device(self.device):
            known.calls += 1
            if known.calls == 1:
                known.state = self._state(graph)
                return self._watched(known, graph, inputs)
            if known.calls == 2 and known.is_steady and known.state == self._state(graph):
                self._record(known, graph, leaves, layout)
            if known.graph is None:
                return self.step(graph, *inputs)
            for own, given in zip(known.inputs, (x for x in leaves if x is not None), strict=True):
                own.copy_(given)
            known.graph.replay()
        if known.state == self._state(graph):  # checked while the device works
            return known.results
        torch.cuda.synchronize(self.device)
        del self._recordings[graph]
        return self(graph, *inputs)

    def _state(self, graph: DGLGraph) -> object:
        """None for a model that must not be recorded."""
        state: list[object] = [structure_of(graph)]
        for module in self.model.modules():
            own = vars(module)
            is_known = type(module).__module__.startswith(("dgl_gt.", "torch.nn.modules.")) and "forward" not in own
            if not is_known or any(own[name] for name in _HOOKS):
                return None
            state += [value for value in own.values() if isinstance(value, int | float | str)]
            for x in (*module._parameters.values(), *module._buffers.values()):
                if x is not None and (x._backward_hooks or x._post_accumulate_grad_hooks):
                    return None
                state.append(x if x is None else (x.data_ptr(), x.requires_grad))
        return state

    def _watched(self, known: _Recording, graph: DGLGraph, inputs: tuple[Any, ...]) -> Results:
        mode = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True, action="always") as caught:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                results = self.step(graph, *inputs)
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        waits = any("a synchronizing CUDA operation" in str(each.message) for each in caught or ())
        # A recording keeps a step's memory to itself, so there must be room for validation beside it.
        has_room = 2 * torch.cuda.memory_reserved() < torch.cuda.mem_get_info()[0]
        known.is_steady = known.state is not None and has_room and not waits
        return results

    def _record(self, known: _Recording, graph: DGLGraph, leaves: list[Any], layout: Any) -> None:
        own, recorded = [x if x is None else x.clone() for x in leaves], torch.cuda.CUDAGraph()
        pool = next((each.graph.pool() for each in self._recordings.values() if each.graph is not None), None)
        try:
            with torch.cuda.graph(recorded, pool, capture_error_mode="thread_local"):
                known.results = self.step(graph, *tree_unflatten(own, layout))
        except RuntimeError:  # torch refuses some calls in a recording, such as reading a generator's state
            return
        known.graph, known.inputs = recorded, [x for x in own if x is not None]
        known.weights = list(self.model.state_dict().values())


def _is_plain(x: Tensor) -> bool:
    return x.is_cuda and x.layout == torch.strided and not x.requires_grad
