"""Watch a GNN and a graph transformer converge to their manifold limits as the sampled graph grows.

Run as ``python examples/manifold_convergence.py [--out DIR] [--quick]``. It prints the fitted slopes beside the
paper's rates, and writes ``DIR/manifold_convergence.png``.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from dgl_gt import manifold as mf
from dgl_gt.nn.attention import Heads

WIDTH, TAPS, STEP = 8, 3, 0.5
NORM_LIMITS = (1, 2, 4)
GNN, GT, GAP = "Theorem 1: GNN against MNN", "Theorem 2: GT against MT", "Corollary 3: N against 2N"
Errors = dict[str, dict[int, list[float]]]  # by curve and N, a value a seed


def signal(points: Tensor) -> Tensor:
    """The input: a point's coordinates, which are bandlimited and 1-Lipschitz (assumption 1)."""
    return points


def attention_maps(norm_limit: float) -> Tensor:
    """The same Q, K and V each time, held at this spectral norm by the zoo's own limit."""
    torch.manual_seed(1)
    heads = Heads(WIDTH, num_heads=1, norm_limit=norm_limit)
    torch.nn.init.normal_(heads.qkv, std=10)
    return heads.maps()


def worst(values: Tensor, limit: Tensor) -> float:
    """The largest error of any node. ``limit`` may go on to further points of the same sample."""
    return float((values - limit[: len(values)]).norm(dim=1).max())


@torch.no_grad()
def measure(manifold: mf.Manifold, sizes: list[int], seeds: int, degree: int) -> Errors:
    """Run one set of random weights on the manifold, and on its graphs of every size and seed."""
    torch.manual_seed(0)
    filters = [torch.randn(TAPS, width, WIDTH) / width**0.5 for width in (manifold.ambient_dim, WIDTH)]
    maps = {limit: attention_maps(limit) for limit in NORM_LIMITS}
    quadrature = manifold.quadrature(degree)
    mnn = mf.manifold_network(quadrature, filters, signal, STEP)
    mts = {limit: mf.manifold_attention(quadrature, qkv, mnn) for limit, qkv in maps.items()}

    errors: Errors = defaultdict(lambda: defaultdict(list))
    outputs = {}
    for seed in range(seeds):
        points = manifold.sample(sizes[-1], seed)
        exact_encodings, exact = mnn(points), {limit: mt(points) for limit, mt in mts.items()}
        for n in sizes:
            graph = mf.kernel_graph(manifold, points[:n])
            encodings = mf.graph_network(graph, filters, mf.sample_signal(signal, graph.points), STEP)
            gts = {limit: mf.graph_attention(graph, qkv, encodings) for limit, qkv in maps.items()}
            errors[GNN][n].append(worst(encodings, exact_encodings))
            errors[GT][n].append(worst(gts[1], exact[1]))
            for limit in NORM_LIMITS:
                errors[f"limit {limit}"][n].append(worst(gts[limit], exact[limit]))
            outputs[n, seed] = mf.interpolate(gts[1], graph.points)
    for n, seed in outputs:
        if other := outputs.get((2 * n, (seed + 1) % seeds)):  # another seed, so that the graphs share no point
            errors[GAP][n].append(mf.l12_distance(quadrature, outputs[n, seed], other))
    return errors


def slope(sizes: np.ndarray, values: np.ndarray) -> float:
    """The least-squares slope of log value against log N."""
    return np.polyfit(np.log(sizes), np.log(values), 1)[0]


def paper_rate(curve: str, n: np.ndarray, dim: int) -> np.ndarray:
    """How the paper's bound falls, up to a constant: e^2 for the GNN, and the cell radius r for attention."""
    if curve == GNN:
        return (np.log(n) / n) ** (2 / (dim + 4))
    return (np.log(n) / n) ** (1 / dim) if dim >= 3 else np.log(n) ** 0.75 / n**0.5


def report(name: str, dim: int, errors: Errors, axes: np.ndarray) -> None:
    """Print each curve's slope, and draw it in a row of four panels."""
    panels = {GNN: axes[0], GT: axes[1], GAP: axes[2]} | {f"limit {limit}": axes[3] for limit in NORM_LIMITS}
    for curve, ax in panels.items():
        n, values = np.array(list(errors[curve])), np.array(list(errors[curve].values()))
        mean, rate = values.mean(1), paper_rate(curve, n, dim)
        fitted, paper = slope(n, mean), slope(n, rate)
        print(f"{name:8} {curve:27} {mean[0]:7.4f} {mean[-1]:7.4f} {fitted:7.2f} {paper:7.2f}")
        ax.loglog(n, mean, "o-", label=f"{curve if ax is axes[3] else 'measured'}, slope {fitted:.2f}")
        ax.fill_between(n, values.min(1), values.max(1), alpha=0.2)
        if ax is not axes[3]:
            ax.loglog(n, rate * mean[0] / rate[0], "k--", label=f"paper's rate, slope {paper:.2f}")
        ax.set(title="Theorem 2, by norm limit" if ax is axes[3] else curve, xlabel="N")
        ax.set_xticks(n, map(str, n))
        ax.set_xticks([], minor=True)
        ax.legend(fontsize="small")
    axes[0].set_ylabel(f"error on the {name}")


def main(out: Path, quick: bool) -> None:
    sizes, seeds = ([500, 1000, 2000], 2) if quick else ([500, 1000, 2000, 4000, 8000], 10)
    cases = [("sphere", mf.Sphere(), 16 if quick else 64), ("3-torus", mf.Torus(3), 10 if quick else 24)]
    out.mkdir(parents=True, exist_ok=True)
    figure = Figure(figsize=(14, 6.5), layout="constrained")
    print(f"{'':36} {'first N':>7} {'last N':>7} {'slope':>7} {'paper':>7}")
    for (name, manifold, degree), axes in zip(cases, figure.subplots(2, 4), strict=True):
        report(name, manifold.dim, measure(manifold, sizes, seeds, degree), axes)
    figure.savefig(out / "manifold_convergence.png", dpi=80)
    print(f"wrote {out / 'manifold_convergence.png'}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/manifold"), help="the folder of the plot")
    parser.add_argument("--quick", action="store_true", help="small graphs, two seeds and a coarse quadrature")
    main(**vars(parser.parse_args()))
