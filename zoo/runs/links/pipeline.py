"""A model of links together with everything that was fitted around it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from dgl_gt import Dataset, DGLGraph
from dgl_gt._runtime.devices import device_of
from dgl_gt.data.source import Source, skeleton_of
from dgl_gt.data.strata import generator
from dgl_gt.features.inputs import Inputs, Streamed
from dgl_gt.graph.structure import Structure, structure_of
from dgl_gt.inference import Outputs, infer
from dgl_gt.inference.ensemble import RunNetwork
from dgl_gt.inference.meter import Meter
from dgl_gt.inference.mode import evaluating
from dgl_gt.links.kinds import Kinds
from dgl_gt.links.likeness import cosines
from dgl_gt.links.model import LinkHead
from dgl_gt.links.negatives import random_non_edges
from dgl_gt.links.paths import paths_of
from dgl_gt.tasks.links import LinkTask
from zoo.runs.description import Description
from zoo.runs.pipeline import Fitted, Pipeline

_PAIRS_AT_ONCE = 2**14


class Scorer(NamedTuple):
    """Scores pairs of one graph's nodes, from what has been computed for each node."""

    head: LinkHead
    structure: Structure
    embeddings: Tensor
    vectors: Tensor

    def __call__(self, pairs: Tensor) -> Tensor:
        """The log-odds ``[P]`` of a link against a random non-edge, for pairs ``[P, 2]``."""
        blocks = pairs.split(_PAIRS_AT_ONCE), paths_of(self.structure, pairs, self.head.directed).columns()
        odds = []
        with evaluating(self.head), torch.no_grad():
            for ends, columns in zip(blocks[0], blocks[1].split(_PAIRS_AT_ONCE), strict=True):
                columns = torch.cat([columns.to(self.vectors), cosines(self.vectors, ends)], 1)
                odds.append(self.head(self.embeddings, ends.to(columns.device), columns).cpu())
        return torch.cat(odds)


class LinkPipeline(Pipeline):
    """Called on a graph and raw features, it gives the nodes' embeddings. ``scorer`` scores pairs."""

    def __init__(self, model: nn.Module, description: Description, fitted: Fitted | None = None) -> None:
        super().__init__(model, description, fitted)
        self.head = LinkHead(**description.links or {})

    def encode(self, source: Source, *, labels: bool = True, streamed: bool = False) -> tuple[Dataset, list[str]]:
        """Its features are never streamed."""
        return super().encode(source if skeleton_of(source).level == "graph" else source.for_links(), labels=labels)

    def scorer(self, data: Dataset, **options: Any) -> Scorer:
        """For encoded data, all of whose edges it reads. ``options`` are those of ``dgl_gt.inference.infer``."""
        with evaluating(self), torch.no_grad():
            inputs, structure = self.inputs(data.graph, data), structure_of(data.graph)
            vectors, x, edges = self.head.likeness(structure, inputs.dense), self.head.features(inputs), inputs.edges
            del inputs  # they may take gigabytes
            embeddings = infer(self.model, data.graph, x, edges, **options).outputs.to(vectors)
        return Scorer(self.head, structure, embeddings, vectors)

    def report(self, data: Dataset, known: Tensor | None = None, **options: Any) -> dict[str, Any]:
        """Hide the labelled links of encoded data, and rank them among as many non-edges, beside two plain rules."""
        task, settings = LinkTask(data), self.description.run["settings"]
        links, rest, nodes = task.hide(data.labelled.nonzero()[:, 0], forecast=settings["split"] == "time")
        rng = generator(settings["seed"], "non-edges")
        others = random_non_edges(structure_of(data.graph), Kinds.of(data), links, nodes.nonzero()[:, 0], rng)
        scorer, pairs = self.scorer(rest, **options), torch.cat([links, others])

        def scores(values: Tensor) -> dict[str, float | None]:
            found = values.tensor_split([len(links)])
            return {name: task.ranking(found[0], found[1], name) for name in (data.metric, *task.metrics)}

        own, paths = scores(scorer(pairs)), paths_of(scorer.structure, pairs, self.head.directed)
        drawn = f"{len(others):,} non-edges, drawn uniformly" + " between the links' types" * bool(data.type_names)
        return {
            "metric": data.metric,
            "score": own[data.metric],
            "labelled": len(links),
            "scores": own,
            "baselines": {"common neighbours": scores(paths.common), "resource allocation": scores(paths.allocation)},
            "negatives": f"Each of {len(links):,} hidden links is ranked among the same {drawn}.",
        }

    def _run(
        self,
        graph: DGLGraph,
        inputs: Callable[[], Inputs | Streamed],
        labels: Tensor | None,
        run: RunNetwork,
        wanted: Tensor | None = None,
        meter: Meter | None = None,
    ) -> Outputs:
        found = inputs().whole().to(device_of(self))
        return run(self.model, graph, lambda: self.head.features(found), found.edges)

    def network_inputs(self, data: Dataset, labels: Tensor | None) -> tuple[nn.Module, Tensor, Tensor | None]:
        with evaluating(self), torch.no_grad():
            inputs = self.inputs(data.graph, data)
            return self.model, self.head.features(inputs), inputs.edges
