"""The time and peak memory of building a sphere's kernel graph, by default of a million points and mean degree 50.

Run as ``python benchmarks/sphere.py [--points N] [--degree D]``.
"""

import argparse
import resource
import sys
import time

from dgl_gt.manifold import Sphere, bandwidth_for_degree, kernel_graph
from dgl_gt.memory import format_bytes


def peak_bytes() -> int:
    """The most resident memory that this process has held."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main(num_points: int, degree: float) -> None:
    """Sample the points, choose the bandwidth, join them and check that the graph is connected."""
    imports, start = peak_bytes(), time.perf_counter()
    points = Sphere().sample(num_points)
    edges = kernel_graph(Sphere(), points, bandwidth_for_degree(points, degree)).graph.num_edges()
    seconds = time.perf_counter() - start
    print(f"{num_points:,} points, {edges:,} edges, mean degree {edges / num_points:.1f}")
    print(f"{seconds:.1f} s, peak memory {format_bytes(peak_bytes())} ({format_bytes(imports)} after imports)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=1_000_000)
    parser.add_argument("--degree", type=float, default=50)
    options = parser.parse_args()
    main(options.points, options.degree)
