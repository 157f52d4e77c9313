"""Predicting with several members, and with known labels as inputs, so that no row reads its own."""

import functools
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dgl_gt.data.dataset import is_labelled
from dgl_gt.features.inputs import Inputs
from dgl_gt.features.known_labels import KnownLabels
from dgl_gt.features.projection import Member
from dgl_gt.features.similarity import diffused
from dgl_gt.graph.hashing import hash_keys
from dgl_gt.graph.structure import Structure
from dgl_gt.inference.run import Outputs

RunNetwork = Callable[[nn.Module, Callable[[], Tensor], Tensor | None], Outputs]
"""Runs a network, given a function that makes its features, and its edge features."""

_LEAST_SHARE = 0.25  # of the labels in training. With fewer, members that read none do better
_FOLDS, _FOLDS_WHEN_LARGE, _LARGE = 4, 2, 500_000


def has_enough(known: KnownLabels | None, labels: Tensor | None) -> bool:
    """Whether so many nodes have labels that the members that read them should predict."""
    if known is None or labels is None:
        return False
    return bool(is_labelled(labels).float().mean() >= _LEAST_SHARE * float(known.share))


def smoothed(structure: Structure, outputs: Tensor, labels: Tensor | None, visible: Tensor) -> Tensor:
    """Class logits after diffusing their probabilities, with those of the visible rows set to their labels."""
    probabilities = outputs.softmax(1)
    if labels is not None:
        own = F.one_hot(labels.clamp(min=0), outputs.shape[1]).to(outputs)
        probabilities = own.where(visible[:, None].to(outputs.device), probabilities)
    return diffused(structure, probabilities, loops=True).clamp(min=1e-12).log()


def run_members(
    members: Sequence[Member],
    known: KnownLabels | None,
    structure: Structure,
    make_inputs: Callable[[], Inputs],
    labels: Tensor | None,
    run: RunNetwork,
    *,
    smooth: bool = False,
    blend: tuple[Member, float] | None = None,
    wanted: Tensor | None = None,
) -> Outputs:
    """The members' mean outputs, and the first one's embeddings. With ``known``, they read ``labels``.

    Unlabelled rows read all labels. The labelled ones are dealt into folds by their keys, and each fold is predicted in
    a pass from which its labels are absent. ``wanted``, boolean ``[N]``, saves the passes that hold no wanted row.
    ``blend`` is a member that reads only a node's own features, and its share of the outputs.
    """
    inputs = make_inputs()
    projected = [member.projection(inputs) for member in members]
    kernels = [] if known is None else known.kernels(structure, inputs)
    own, edges = None, inputs.edges
    if blend is not None:
        projection = blend[0].projection
        own = projection.finish(run(blend[0].network, functools.partial(projection, inputs), None).outputs, None)
    del inputs  # the features may take gigabytes

    def predict(visible: Tensor) -> Outputs:
        columns = None if known is None else known(structure, kernels, labels, visible)
        outputs, embeddings = [], list[Tensor | None]()
        for member, h in zip(members, projected, strict=True):
            result = run(member.network, functools.partial(member.projection.with_labels, h, columns), edges)
            outputs.append(member.projection.finish(result.outputs, columns))
            embeddings = embeddings or [result.embeddings]
        mean = torch.stack(outputs).mean(0)
        mean = smoothed(structure, mean, labels, visible) if smooth else mean
        return Outputs(mean if own is None or blend is None else mean.lerp(own, blend[1]), embeddings[0])

    if known is None or labels is None:
        return predict(torch.zeros(structure.num_nodes, dtype=torch.bool))
    labelled, folds = is_labelled(labels), _FOLDS if structure.num_nodes <= _LARGE else _FOLDS_WHEN_LARGE
    fold = torch.from_numpy((hash_keys(structure.keys.numpy(), 1, range(1))[:, 0] % folds).astype("int64"))
    fold = fold.where(labelled, -1)
    first, *others = (fold if wanted is None or not wanted.any() else fold[wanted]).unique()
    result = predict(labelled & (fold != first))
    for number in others:
        for kept, new in zip(result, predict(labelled & (fold != number)), strict=True):
            if kept is not None and new is not None:
                kept[fold == number] = new[fold == number]
    return result
