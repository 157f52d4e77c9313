"""The figures of docs/links.md.

    python benchmarks/links.py accuracy [--graphs NAME ...] [--set KEY=VALUE ...] [--validation]
    python benchmarks/links.py arxiv

``accuracy`` holds out a tenth of the edges, and ranks them among as many random non-edges. The rivals get the same
edges and pairs. With ``--validation`` it prints only our validation scores, for choosing options.
"""

import argparse
import json
import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from scale import run as timed

import dgl_gt_datasets as datasets
import zoo
from dgl_gt.data.strata import generator
from dgl_gt.features.sparse import SparseColumns
from dgl_gt.graph import structure_of
from dgl_gt.links.candidates import candidates
from dgl_gt.links.kinds import Kinds
from dgl_gt.links.negatives import random_non_edges
from dgl_gt.ops.shift import shift_of
from dgl_gt.tasks.links import LinkTask
from zoo.runs.links.prediction import candidate_count
from zoo.runs.source import assigned

GRAPHS = ["links-usair", "links-ns", "links-pb", "links-power", "cora", "facebook-pages"]


def load(name):
    if name == "facebook-pages":
        return datasets.load(name).for_links()
    file = np.load(Path(os.environ["DGL_GT_DATA"]) / "arrays" / f"{name}.npz")
    nodes = len(file["labels"]) if "labels" in file else int(file["num_nodes"])
    features = file.get("features")
    return datasets.from_graph(file["edges"], np.arange(nodes) % 2, features, directed=False).for_links()


def held_out(run, rows, view):
    """The graph without these links, and they and the non-edges that the run's own test draws for them."""
    data = view.seen(run.data)
    links, rest, nodes = LinkTask(data).hide(view.renumbered(rows), forecast=False)
    rng = generator(run.protocol.settings.seed, "non-edges")
    return rest, links, random_non_edges(structure_of(data.graph), Kinds.of(data), links, nodes.nonzero()[:, 0], rng)


def gcn(run):
    """The better on validation data of two learning rates. Gives its test scores."""
    protocol, task = run.protocol, LinkTask(run.data)
    parts = held_out(run, protocol.split.val, protocol.in_validation), held_out(run, protocol.split.test, protocol)
    seen = [each for rate in (0.01, 0.003) for each in train_gcn(run, rate, *parts)]
    best = max(seen, key=lambda each: each[0])[1]
    return {metric: task.ranking(*best, metric) for metric in ("roc-auc", "mrr")}


def train_gcn(run, rate, validation, test):
    """Two layers (128, 64) and a dot product, for 100 epochs. Without features, a learned vector a node."""
    task, nodes = LinkTask(run.data), run.data.graph.num_nodes()
    torch.manual_seed(run.protocol.settings.seed)
    x = None if run.data.featureless else SparseColumns(run.data.features.shape[1], 0, 1)(run.data.features)[0]
    shapes = (nodes if x is None else run.data.features.shape[1], 128), (128, 64)
    first, second = (torch.nn.init.xavier_uniform_(torch.empty(shape, requires_grad=True)) for shape in shapes)
    biases = [torch.zeros(width, requires_grad=True) for _, width in shapes]
    optimizer, links = torch.optim.Adam([first, second, *biases], rate), task.pairs(run.protocol.split.train)

    def scores(data, *pairs):
        shift = shift_of(structure_of(data.graph), "undirected", "symmetric", torch.device("cpu"), loops=True)
        h = shift((shift(first if x is None else x.times(first)) + biases[0]).relu() @ second) + biases[1]
        return [(h.index_select(0, each[:, 0]) * h.index_select(0, each[:, 1])).sum(1) for each in pairs]

    for epoch in range(100):
        good, bad = scores(validation[0], links, torch.randint(nodes, links.shape))
        optimizer.zero_grad()
        (F.softplus(-good).mean() + F.softplus(bad).mean()).backward()
        optimizer.step()
        if epoch % 2:
            with torch.no_grad():
                found = task.ranking(*scores(*validation)), scores(*test)
            yield found


def spread(values):
    return f"{statistics.mean(values):.3f} ± {statistics.stdev(values):.3f}"


def reach(run):
    """The share of the test links that are among the candidates for the top 10 of one of their ends."""
    rest, links, _ = held_out(run, run.protocol.split.test, run.protocol)
    sources = (links[:, 0] if rest.directed else links).unique()
    found = candidates(structure_of(rest.graph), Kinds.of(rest), rest.directed, sources, candidate_count(10))
    wanted = links if rest.directed else torch.cat([links, links.flip(1)])
    return float((found[torch.searchsorted(sources, wanted[:, 0].contiguous())] == wanted[:, 1:]).any(1).float().mean())


def accuracy():
    for name in args.graphs:
        data, start = load(name), time.perf_counter()
        runs = [zoo.train(data, seed=seed, **assigned(args.set)) for seed in range(3)]
        seconds = f"{(time.perf_counter() - start) / 3:.0f} s"
        if args.validation:
            best = [min(each["loss"] for each in run.metrics["validations"]) for run in runs]
            epochs = [run.metrics["best_epoch"] for run in runs]
            print(
                name, args.set, spread([run.metrics["val"] for run in runs]), spread(best), epochs, seconds, flush=True
            )
            continue
        rivals = [run.metrics["baselines"]["resource allocation"] for run in runs], [gcn(run) for run in runs]
        columns = [run.metrics["scores"] for run in runs], *rivals
        cells = [spread([each[metric] for each in column]) for metric in ("roc-auc", "mrr") for column in columns]
        print(f"| {name} | {' | '.join(cells)} | {statistics.mean(map(reach, runs)):.0%} | {seconds} |", flush=True)


def arxiv():
    with tempfile.TemporaryDirectory() as folder:  # first, since a child's peak memory is at least its parent's
        data, top = ("--dataset", "ogbn-arxiv", "--no-features"), Path(folder) / "top.parquet"
        train = timed("-m", "zoo", "train", *data, "--task", "links", "--fraction", 0.1, "--out", folder)
        predict = timed("-m", "zoo", "predict", folder, *data, "--top", 10, "--out", top)
        print("a tenth", json.loads((Path(folder) / "metrics.json").read_text())["scores"])
        print("train: {:.0f} s, {:.1f} GB; top 10: {:.0f} s, {:.1f} GB".format(*train, *predict), flush=True)
    start = time.perf_counter()
    run = zoo.train(datasets.load("ogbn-arxiv", features=False), task="links", train_graph="whole")
    print("all", run.metrics["scores"], f"{time.perf_counter() - start:.0f} s")
    print("resource allocation", run.metrics["baselines"]["resource allocation"], f"reach {reach(run):.0%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("job", choices=["accuracy", "arxiv"])
    parser.add_argument("--graphs", nargs="+", default=GRAPHS)
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE")
    parser.add_argument("--validation", action="store_true")
    args = parser.parse_args()
    {"accuracy": accuracy, "arxiv": arxiv}[args.job]()
