"""Jobs that no peer here can hold: their time, and the peak memory that they add.

python benchmarks/large_steps.py [JOB ...] [--device cuda]
"""

import argparse

import torch
from measure import peak_bytes, seconds, wait_for_turn

import dgl_gt_datasets as datasets
import zoo
from dgl_gt._runtime.devices import resolve_device
from dgl_gt.graph import make_graph
from dgl_gt.inference import infer
from dgl_gt.inference.duration import attention_seconds
from dgl_gt.splits import make_split


def arxiv():
    return datasets.load("arxiv-year", features=False)


def step(graph, device, **options):
    model = zoo.build("sgt-rpearl", in_feats=128, out_feats=5, hidden=128, num_layers=3, num_heads=8, **options)
    model, x = model.to(device), torch.randn(graph.num_nodes(), 128, device=device)
    return lambda: model(graph, x).square().mean().backward()


def paper_rpearl(device):
    """A training step on the arXiv training half with 30 probes through 8 layers of 128, of order 3."""
    data = arxiv()
    encoder = {"probes": 30, "pe_layers": 8, "pe_hidden": 128, "pe_order": 3, "pe_aggregation": "symmetric"}
    return step(data.take(make_split(data).train).graph, device, direction="forward", **encoder)


def two_hop_prediction(device):
    """Exact 2-hop prediction on the whole undirected arXiv graph."""
    graph, model = arxiv().graph, zoo.build("sgt-rpearl", in_feats=128, out_feats=5, hops=2).to(device)
    return prediction(model, graph)


def dense_prediction(device):
    """Prediction by the dense GT on 30,000 nodes."""
    return prediction(zoo.build("gt", in_feats=128, out_feats=5).to(device), make_graph([], [], 30_000))


def prediction(model, graph):
    x = torch.randn(graph.num_nodes(), 128)
    print(f"Its attention is estimated at {attention_seconds(model, graph):.1f} s.")
    return lambda: infer(model, graph, x)


def patents_step(device):
    """A training step on a generated graph of snap-patents' size. It is meant for a GPU of 80 GB."""
    count, edges = 2_923_922, 13_975_788
    return step(
        make_graph(torch.randint(count, (edges,)), (count * torch.rand(edges).double() ** 3).long(), count), device
    )


JOBS = {
    "paper-rpearl": paper_rpearl,
    "two-hop-prediction": two_hop_prediction,
    "dense-prediction": dense_prediction,
    "patents-step": patents_step,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS)[:-1], help=", ".join(JOBS))
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    device = resolve_device(args.device)
    for name in args.jobs:
        call, times = JOBS[name](device), []
        wait_for_turn()
        peak = peak_bytes(lambda: times.append(seconds(call, device)), device)  # noqa: B023
        print(f"{name}: {times[0]:.1f} s with its patterns, {peak / 1e9:.1f} GB", flush=True)
