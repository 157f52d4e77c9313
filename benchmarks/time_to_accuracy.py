"""The time from arXiv-year's files to a validation accuracy, beside neighbour-sampled GraphSAGE in stock DGL.

    DGL_GT_DATA=/path/to/data python benchmarks/time_to_accuracy.py [--seeds 3] [--limit SECONDS]

Ours is the first member of the default run at the fraction 0.1. GraphSAGE trains on the whole training part, in
several settings. *Given our inputs* it reads our context features and known labels, made by our code. With *degrees*
it reads only those, since the graph has no features. All validate on the same nodes, which is not timed.
"""

import argparse
import contextlib
import itertools
import os
import statistics
import time

os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

import numpy as np
import torch
import torch.nn.functional as F

import dgl_gt_datasets as datasets
import zoo
from dgl_gt import dgl
from dgl_gt.data.dataset import is_labelled
from dgl_gt.features.known_labels import KnownLabels
from dgl_gt.graph import structure_of
from dgl_gt.training.hidden_labels import FOLDS, hidden_sets
from zoo.runs.fitting import fit_inputs
from zoo.runs.protocols import Protocol
from zoo.runs.settings import choose_model, resolve
from zoo.runs.steps import label_form

LEVELS = (0.45, 0.60, 0.63, 0.65)
PEERS = {  # inputs, the fan-out of each layer, the width, the learning rate
    "GraphSAGE given our inputs, 1 layer": (True, [10], 128, 0.01),
    "GraphSAGE given our inputs, 2 layers": (True, [10, 10], 128, 0.003),
    "GraphSAGE given our inputs, 3 layers": (True, [5, 10, 15], 256, 0.003),
    "GraphSAGE on degrees, 3 layers": (False, [5, 10, 15], 256, 0.003),
}


def load():
    return datasets.load("arxiv-year", features=False)


def ours(seed):
    """Pairs of seconds and accuracy."""
    start, curve = time.perf_counter(), []

    def note(history):
        if history.epoch in history.validations:
            curve.append((time.perf_counter() - start - history.eval_seconds, history.validations[history.epoch].score))
            if curve[-1][1] >= LEVELS[-1] or history.epoch == 300:
                raise KeyboardInterrupt

    with contextlib.suppress(KeyboardInterrupt):
        zoo.train(load(), fraction=0.1, seed=seed, validate_every=5, epochs=300, callback=note)
    return curve


def peer_inputs(data, protocol, given):
    """The sets of training rows with the inputs that hide their labels, and the inputs for validation."""
    train = protocol.split.train
    if not given:
        x = torch.stack([data.graph.in_degrees(), data.graph.out_degrees()], 1).float().log1p()
        return [(train, x)], x
    inputs, labels = fit_inputs(data, protocol.settings, train, train, False)[1], protocol.known_labels(data)
    known, structure = KnownLabels(data.num_classes, **label_form(data)), structure_of(data.graph)
    kernels, sets = known.kernels(structure, inputs), hidden_sets(train, FOLDS, np.random.default_rng(0))
    visible = [is_labelled(labels).index_fill(0, rows, False) for rows in (*sets, train[:0])]
    known.fit(structure, kernels, labels, visible[0])
    *hiding, whole = (torch.cat([inputs.dense, known(structure, kernels, labels, each)], 1) for each in visible)
    return list(zip(sets, hiding, strict=True)), whole


def sage(seed, given, fanouts, width, lr):
    torch.manual_seed(seed)
    start, data, curve = time.perf_counter(), load(), []
    model, options = choose_model(data, None, {"fraction": 0.1, "seed": seed})
    protocol = Protocol(data, resolve(data, model, None, options)[0])
    sets, whole = peer_inputs(data, protocol, given)
    graph, sampler = dgl.to_bidirected(data.graph), dgl.dataloading.NeighborSampler(fanouts)
    widths = [whole.shape[1], *[width] * len(fanouts)]
    layers = torch.nn.ModuleList(dgl.nn.SAGEConv(*each, "mean") for each in itertools.pairwise(widths))
    head = torch.nn.Linear(width, data.num_classes)
    optimizer = torch.optim.Adam([*layers.parameters(), *head.parameters()], lr, fused=True)

    def forward(graphs, x):
        for layer, each in zip(layers, graphs, strict=True):
            x = layer(each, x).relu()
        return head(x)

    untimed, due = 0.0, 5
    for step in itertools.count(1):
        rows, x = sets[step % len(sets)]
        nodes, rows, blocks = sampler.sample_blocks(graph, rows[torch.randperm(len(rows))[:1024]])
        optimizer.zero_grad()
        F.cross_entropy(forward(blocks, x[nodes]), data.labels[rows]).backward()
        optimizer.step()
        if step == due:
            now, rows, due = time.perf_counter(), protocol.validation().rows, due + max(5, due // 3)
            with torch.no_grad():
                right = forward([graph] * len(layers), whole)[rows].argmax(1) == data.labels[rows]
            curve.append((now - start - untimed, float(right.float().mean())))
            untimed += time.perf_counter() - now
            if curve[-1][1] >= LEVELS[-1] or curve[-1][0] > args.limit:
                return curve


def row(name, curves):
    times = [
        statistics.median(next((seconds for seconds, score in curve if score >= level), np.inf) for curve in curves)
        for level in LEVELS
    ]
    cells = [f"{seconds:.1f} s" if seconds < np.inf else "not reached" for seconds in times]
    print(f"| {name} | {' | '.join(cells)} | {max(score for curve in curves for _, score in curve):.1%} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--limit", type=float, default=30, help="seconds, after which GraphSAGE is stopped")
    parser.add_argument("--peers", type=int, nargs="*", default=range(len(PEERS)), help="their numbers, from 0")
    args = parser.parse_args()
    ours(0)  # loads the kernels
    print(f"| | {' | '.join(f'{level:.0%}' for level in LEVELS)} | Best |\n" + "|---" * (2 + len(LEVELS)) + "|")
    row("Ours", [ours(seed) for seed in range(args.seeds)])
    for name in (list(PEERS)[number] for number in args.peers):
        row(name, [sage(seed, *PEERS[name]) for seed in range(args.seeds)])
