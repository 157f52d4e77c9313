"""dgl-gt beside PyG (eager and compiled) and stock DGL: the same weights, threads, precision and allocator.

    python benchmarks/speed.py                           # every job
    python benchmarks/speed.py attention-1 --inputs arxiv

It prints a Markdown row for each job and input, after checking that all outputs agree.
"""
# ruff: noqa: E402

import argparse
import functools
import os
import warnings

WITHOUT = {  # for every contender. The libraries read these when they are imported
    "huge-pages": {"THP_MEM_ALLOC_ENABLE": "0"},
    "avx512": {
        "NUMBA_CPU_NAME": "haswell",
        "NUMBA_CPU_FEATURES": "+avx2,+fma",
        "ATEN_CPU_CAPABILITY": "avx2",
        "MKL_ENABLE_INSTRUCTIONS": "AVX2",
        "ONEDNN_MAX_CPU_ISA": "AVX2",
        "LIBXSMM_TARGET": "hsw",
    },
}
parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter, add_help=False)
parser.add_argument("--without", choices=WITHOUT, help="as in plain Python, or on a processor with only AVX2")
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
os.environ.update(WITHOUT.get(parser.parse_known_args()[0].without, {}))

import numpy as np
import scipy.sparse
import torch
from inputs import INPUTS
from measure import race
from peers import PyG, StockDGL, edge_attention_of, rewrite
from replay import Replay

import dgl_gt
import zoo
from dgl_gt._runtime.devices import resolve_device
from dgl_gt.graph import khop, make_graph, structure_of
from dgl_gt.graph.edges import flows_of
from dgl_gt.ops import sparse_attention

ONE_HOP = ["arxiv", "arxiv-0.1", "cnr-2000", "reddit-32", "squirrel", "digits"]
TWO_HOPS = ["arxiv-0.1", "reddit-8", "squirrel-0.4", "digits"]


def contenders(make, device, compiled=True):
    """Each peer's form of a function. PyPI's DGL has no CUDA."""
    torch.compiler.reset()
    peers = {"PyG": make(PyG)}
    if compiled:
        peers["compiled"] = torch.compile(make(PyG))
    return peers if device.type == "cuda" else {**peers, "DGL": make(StockDGL)}


def check(name, got, wanted):
    error = float((got - wanted).abs().max() / wanted.abs().max())
    if not error < 2e-3:
        raise AssertionError(f"{name} differs from dgl-gt by {error:.2g}")


def with_replays(calls, model, graph=None):
    """On a GPU, add a replay of ours and of compiled PyG. Only ours pays for checking that ``graph`` is unchanged."""
    calls, nothing = dict(calls), make_graph([], [], 1)
    for name in {"ours", "compiled"} & set(calls) if next(model.parameters()).is_cuda else ():
        replay = Replay(model, lambda _, call=calls[name]: call())
        call = functools.partial(replay, graph if name == "ours" and graph is not None else nothing)
        for _ in range(3):
            call()
            torch.cuda.empty_cache()
        if len(replay):
            calls[f"replayed {name}"] = call
    return calls


def race_gradients(functions, inputs, device, args):
    grad = torch.randn_like(inputs[0])
    calls = {name: lambda f=f: torch.autograd.grad(f(*inputs), inputs, grad) for name, f in functions.items()}
    wanted = calls["ours"]()
    for name, call in calls.items():
        for pair in zip(call(), wanted, strict=True):
            check(name, *pair)
    return race(with_replays(calls, torch.nn.Linear(1, 1, device=device)) if args.replay else calls, device)


def attention(graph, direction, device, args, hops):
    """Forward and backward, 8 heads of 16."""
    pattern = structure_of(graph).neighborhoods(flows_of(direction)[0], hops)
    qkv = [torch.randn(graph.num_nodes(), 8, 16, device=device, requires_grad=True) for _ in range(3)]
    functions = {"ours": lambda *x: sparse_attention(pattern, *x)}
    if not args.alone:
        functions |= contenders(lambda peer: peer.attention(pattern, device), device, args.compile)
    return pattern.num_pairs, race_gradients(functions, qkv, device, args)


def edge_attention(graph, direction, device, args):
    """The same over one hop with 4 features a pair, and their gradients."""
    pattern = structure_of(graph).neighborhoods(flows_of(direction)[0], 1)
    shapes = *[(graph.num_nodes(), 8, 16)] * 3, (pattern.num_pairs, 4), (2, 4, 8, 16)
    inputs = [(0.5 * torch.randn(shape, device=device)).requires_grad_() for shape in shapes]
    functions = {"ours": lambda q, k, v, e, maps: sparse_attention(pattern, q, k, v, edge_features=e, edge_maps=maps)}
    if not args.alone:
        functions |= contenders(lambda peer: edge_attention_of(peer, pattern, device), device, args.compile)
    return pattern.num_pairs, race_gradients(functions, inputs, device, args)


def training_step(graph, direction, device, args, name, **options):
    """Forward, loss, backward and AdamW, with the model's default options and 128 features."""
    readout = "mean" if graph.batch_size > 1 else None
    model = zoo.build(name, in_feats=128, out_feats=5, direction=direction, readout=readout, **options).to(device)
    x = torch.randn(graph.num_nodes(), 128, device=device)
    labels = torch.randint(5, (graph.batch_size if readout else len(x),), device=device)
    optimizer = torch.optim.AdamW(parameters := list(model.parameters()), 1e-4, fused=True)
    structure, encoding = structure_of(graph), getattr(model, "encoding", None)

    def probes():
        return encoding and encoding.signals(structure, range(encoding.probes))

    functions = {"ours": lambda: model(graph, x)}
    if not args.alone:
        peers = contenders(lambda peer: rewrite(model, peer, graph, device), device, args.compile)
        functions |= {peer: lambda f=f: f(x, probes()) for peer, f in peers.items()}
        with torch.no_grad(), torch.compiler.set_stance("force_eager"):
            model.eval()
            for peer in peers:
                check(peer, functions[peer](), functions["ours"]())
            model.train()

    def differentiate(forward):
        return torch.autograd.grad(torch.nn.functional.cross_entropy(forward(), labels), parameters, allow_unused=True)

    def step(gradients):
        for parameter, gradient in zip(parameters, gradients(), strict=True):
            parameter.grad = None if gradient is None else gradient.contiguous()
        optimizer.step()
        optimizer.zero_grad()

    sizes = (
        structure.sizes.square()
        if name.startswith("gt")
        else structure.neighborhood_sizes(flows_of(direction)[0], options.get("hops", 1))
    )
    calls = {peer: functools.partial(differentiate, f) for peer, f in functions.items()}
    calls = with_replays(calls, model, graph) if args.replay else calls
    return int(sizes.sum()), race({peer: functools.partial(step, call) for peer, call in calls.items()}, device)


def two_hop_pattern(graph, direction, device, args):
    structure, flow = structure_of(graph), flows_of(direction)[0]
    one = structure.adjacency(flow, loops=True)
    matrix = scipy.sparse.csr_matrix((np.ones(one.num_pairs, bool), one.indices.numpy(), one.indptr.numpy()))
    calls = {"ours": lambda: khop.khop_pattern(structure.adjacency(flow), 2), "SciPy": lambda: matrix @ matrix}
    sizes = calls["ours"]().degrees.numpy()
    np.testing.assert_array_equal(sizes, np.diff(calls["SciPy"]().indptr))
    return int(sizes.sum()), race(calls)


def step_of(name, **options):
    return lambda *arguments: training_step(*arguments, name, **options)


JOBS = {
    "attention-1": (lambda *arguments: attention(*arguments, hops=1), ONE_HOP),
    "attention-2": (lambda *arguments: attention(*arguments, hops=2), TWO_HOPS),
    "attention-edges": (edge_attention, ONE_HOP),
    "sgt-rpearl-2": (step_of("sgt-rpearl", hops=2), TWO_HOPS),
    "sgt-rpearl-1": (step_of("sgt-rpearl"), ONE_HOP),
    "exphormer": (step_of("exphormer"), [name for name in ONE_HOP if name != "cnr-2000"]),  # PyG would need over 20 GB
    "gcn": (step_of("gcn", dropout=0.5), ONE_HOP),
    "gcn-3x128": (step_of("gcn", dropout=0.5, num_layers=3, hidden=128), ["arxiv-35k"]),
    "tagcn": (step_of("tagcn", dropout=0.5), ONE_HOP),
    "gt-rpearl": (step_of("gt-rpearl"), ["reddit-32"]),
    "gt": (step_of("gt"), ["squirrel", "digits"]),
    "pattern-2": (two_hop_pattern, ["arxiv-0.1", "cnr-2000", "reddit-32", "squirrel", "digits"]),
}


def main():
    parser.add_argument("-h", "--help", action="help")
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--inputs", nargs="+", choices=INPUTS)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--alone", action="store_true", help="run no peer, for patterns that they cannot hold")
    parser.add_argument("--no-compile", dest="compile", action="store_false", help="leave out compiled PyG")
    parser.add_argument("--replay", action="store_true", help="on a GPU, time ours and compiled PyG as CUDA graphs too")
    args = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    device = resolve_device(args.device)
    digits = 2 if device.type == "cuda" else 1
    print(f"torch {torch.__version__}, DGL {dgl_gt.dgl.__version__}, {device}, {torch.get_num_threads()} threads\n")
    print("| Job | Input | Pairs | Ours, ms | Peers, ms | Speed-up | Ours, MB | Peers, MB |\n" + "|---" * 8 + "|")
    for job in args.jobs or JOBS:
        run, inputs = JOBS[job]
        for name in args.inputs or inputs:
            torch.manual_seed(0)
            load, direction = INPUTS[name]
            pairs, peers = run(load(), direction, device, args)
            time, memory = peers.pop("ours")
            replays = {peer: peers.pop(peer)[0] for peer in sorted(peers, reverse=True) if peer.startswith("replayed")}
            times = ", ".join(f"{peer} {1e3 * t:,.{digits}f}" for peer, (t, _) in peers.items())
            memories = ", ".join(f"{m / 1e6:,.0f}" for _, m in peers.values())
            ratio = f"{min(t for t, _ in peers.values()) / time:.1f}x" if peers else ""
            ours = f"{1e3 * time:,.{digits}f}"
            cells = job, name, f"{pairs:,}", ours, times, ratio, f"{memory / 1e6:,.0f}", memories
            replayed = ", ".join(f"{peer} {1e3 * t:,.2f}" for peer, t in replays.items())
            print(f"| {' | '.join(cells)} | {replayed}".rstrip(), flush=True)


if __name__ == "__main__":
    main()
