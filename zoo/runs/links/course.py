"""Training on links: the sample's links are hidden fold by fold, and found again in what is left."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from dgl_gt import Dataset, dgl
from dgl_gt._runtime.devices import device_of, resolve_device
from dgl_gt._runtime.jit import clock
from dgl_gt.data.strata import generator, ranks_within
from dgl_gt.features.inputs import Inputs
from dgl_gt.graph.build import induced_subgraph
from dgl_gt.graph.structure import structure_of
from dgl_gt.inference import infer
from dgl_gt.links.kinds import Kinds
from dgl_gt.links.model import EMBEDDING, LinkModel, Pairs
from dgl_gt.links.scene import Scene
from dgl_gt.sampling import with_neighbors
from dgl_gt.tasks.links import Hidden, LinkTask
from dgl_gt.training import Validation
from dgl_gt_datasets import TableEncoding
from zoo.runs.course import Course, Lesson
from zoo.runs.defaults import is_cheap
from zoo.runs.fitting import build_network, fit_inputs
from zoo.runs.links.pipeline import LinkPipeline
from zoo.runs.protocols import FANOUT, VALIDATED_FANOUT, Protocol, Selection
from zoo.runs.record import describe, new_run
from zoo.runs.run import Run

_FOLDS, _STRETCHES = 10, 4  # a fold is a tenth of a sampled node's links; stretches of time cover their later half
_LINKS_A_STEP, _VALIDATED_LINKS, _LEAST_NON_EDGES, _RATIO = 4096, 5000, 4000, 2
_SMALL, _RANKS = 10_000, (128, 32)  # nodes, and the length of a vector of ``Likeness`` up to and beyond them


class LinkCourse(Course):
    """Under ``full`` paths are counted in the whole training graph, and under ``paper`` in the sample."""

    def __init__(self, run: Run, training: Dataset, validation: Dataset, world: Dataset, nodes: Tensor) -> None:
        super().__init__(run, training, validation)
        assert isinstance(run.pipeline, LinkPipeline)
        self.pipeline, self.world, self.nodes = run.pipeline, world, nodes
        self.forecast, self.rng = self.settings.split == "time", generator(self.settings.seed, "links")

    @classmethod
    def prepared(
        cls,
        data: Dataset,
        encoding: TableEncoding | None,
        notes: list[str],
        model: str,
        options: dict[str, Any],
        protocol: Protocol,
        sample: Selection,
        validated: Selection,
    ) -> "LinkCourse":
        """The arguments are what ``prepare`` has found."""
        settings, start, everything = protocol.settings, clock(), protocol.in_training.seen(data)
        training, rank = sample.cut(everything), _RANKS[data.graph.num_nodes() > _SMALL]
        world, nodes = Selection(torch.arange(len(everything.features)), sample.rows).cut(everything), sample.nodes
        if settings.protocol == "paper":
            world, nodes = training, torch.arange(len(nodes))
        fitted, inputs = fit_inputs(world, settings, nodes, nodes, bool(encoding), components=rank)
        assert isinstance(inputs, Inputs)
        network = build_network(model, options, settings, fitted, EMBEDDING)
        own = fitted.preprocess.in_feats - (fitted.edges.width if fitted.edges else 0)
        links: dict[str, Any] = {
            "dense_width": fitted.preprocess.width,
            "width": settings.input_width,
            "directed": data.directed,
        }
        links |= {"dropout": settings.input_dropout, "alike": 0 if data.featureless else own, "rank": rank}
        pipeline = LinkPipeline(
            network, describe(data, protocol, encoding, fitted, network, training, links=links), fitted
        )
        weights = fitted.preprocess.scaler.std if fitted.sparse else torch.ones(own)  # components keep their sizes
        pipeline.head.likeness.fit(inputs.dense[nodes[:: 1 + len(nodes) // 2**15]], weights)
        run = new_run(pipeline.to(resolve_device(settings.device)), data, protocol, training, notes, clock() - start)
        return cls(run, training, validated.cut(protocol.in_validation.seen(data)), world, nodes)

    def __iter__(self) -> Iterator[Lesson]:
        model, task = LinkModel(self.pipeline.model, self.pipeline.head), LinkTask(self.world)
        hidden = (task.hide(rows, self.forecast) for rows in self._folds())
        scenes = [self._training_scene(each) for each in hidden if len(each.pairs)]
        if not scenes:
            raise ValueError("no later link of the training sample joins two older nodes. Use a larger sample.")
        self.pipeline.head.scaler.fit(scenes[0].draw(_LINKS_A_STEP, _RATIO, self.rng)[0].columns)

        def epochs() -> Iterator[list[Any]]:
            for scene in itertools.cycle(scenes):
                pairs, labels = scene.draw(_LINKS_A_STEP, _RATIO, self.rng)
                yield [(scene.graph, pairs, None, labels)]

        scene = self._validation_scene()
        ratio = max(_RATIO, _LEAST_NON_EDGES // len(scene.links))
        drawn = scene.draw(len(scene.links), ratio, generator(self.settings.seed, "validation"))
        yield Lesson(model, functools.partial(self._validate, model, scene, *drawn), self.settings, epochs())

    def enrol(self, model: nn.Module) -> None:
        """Its parts are the pipeline's own."""

    def _folds(self) -> list[Tensor]:
        rows, task = self.world.labelled.nonzero()[:, 0], LinkTask(self.world)
        if self.forecast:
            rows = rows[task.row_times()[rows].argsort(stable=True)]
            return list(rows[len(rows) // 2 :].tensor_split(_STRETCHES))
        count = math.ceil(_FOLDS * len(self.nodes) / self.world.graph.num_nodes() - 0.01)
        return list(rows[self.rng.permutation(len(rows))].tensor_split(max(1, count)))

    def _training_scene(self, hidden: Hidden) -> Scene:
        among, how = self.nodes[hidden.nodes[self.nodes]], self.settings.train_graph
        part = None
        if how == "neighbors":
            part = with_neighbors(hidden.data, among, FANOUT, self.rng)
        elif how == "sample" and len(among) < len(hidden.nodes):
            part = induced_subgraph(hidden.data.graph, among), among
        return self._scene(hidden, self.world, among, part, paths_in=hidden.data if self.forecast else self.world)

    def _validation_scene(self) -> Scene:
        """Of a large graph, some links, the non-edges among some nodes of each type, and the graph around those."""
        data, rng = self.validation, generator(self.settings.seed, "validated links")
        hidden = LinkTask(data).hide(data.labelled.nonzero()[:, 0], self.forecast)
        if not len(hidden.pairs):
            raise ValueError("no link of the validation part joins two nodes that were there before it.")
        hidden = hidden._replace(pairs=hidden.pairs[rng.permutation(len(hidden.pairs))[:_VALIDATED_LINKS]])
        among, part = hidden.nodes.nonzero()[:, 0], None
        if self.settings.train_graph == "neighbors" and not is_cheap(data):
            types = Kinds.of(data).types[among.numpy()]
            among = among[torch.from_numpy(ranks_within(types, rng.permutation(len(among)))) < 2 * _VALIDATED_LINKS]
            part = with_neighbors(hidden.data, torch.cat([among, hidden.pairs.flatten()]), VALIDATED_FANOUT, rng)
        return self._scene(hidden, data, among, part, paths_in=hidden.data)

    def _scene(self, hidden: Hidden, known: Dataset, among: Tensor, part: Any, paths_in: Dataset) -> Scene:
        """``part`` is the graph that the network runs on and its nodes, unless that is all of the hidden one."""
        data, head = hidden.data, self.pipeline.head
        with torch.no_grad():
            found = self.pipeline.inputs(data.graph, data)
            inputs, vectors = (
                Inputs(found.dense, edges=found.edges),
                head.likeness(structure_of(data.graph), found.dense),
            )
        graph, nodes = part or (data.graph, torch.arange(len(vectors)))
        if part is not None:
            edges = None if inputs.edges is None else inputs.edges[graph.edata[dgl.EID]]
            inputs, vectors = inputs.take(nodes, edges), vectors[nodes]
        structures = structure_of(known.graph), structure_of(paths_in.graph)
        inputs = inputs.to(device_of(self.pipeline))
        return Scene(hidden.pairs, among, graph, nodes, inputs, vectors, *structures, Kinds.of(known), head.directed)

    def _validate(self, model: LinkModel, scene: Scene, pairs: Pairs, labels: Tensor) -> Validation:
        task, outputs = LinkTask(self.validation), infer(model, scene.graph, pairs, **self.limits).outputs
        labels, random = labels.cpu(), ~pairs.nearby.cpu()
        links, others = (outputs[random & (labels == label), 1] for label in (1, 0))
        others = others if task.data.metric == "roc-auc" else others[: len(links)]  # the others depend on their count
        return Validation(task.ranking(links, others), float(task.loss(outputs, labels)))
