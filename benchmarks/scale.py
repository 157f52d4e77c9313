"""From Parquet files of snap-patents' size to a prediction for every node, through the command line.

    python benchmarks/scale.py [--scales 0.1 1] [--folder DIR] [--model NAME]
    python benchmarks/scale.py --scales 10.3 --width 32 --memory 16GB --jobs predict

The files are generated (2.9M nodes, 14M edges and 269 features at scale 1; about 4 GB on disk). Linux only.
"""

import argparse
import contextlib
import json
import mmap
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars as pl
import psutil

from dgl_gt.memory import parse_bytes

READ = """import sys, zoo, pyarrow.dataset
zoo.load(sys.argv[1]).read_tables(*sys.argv[2:], labels=False)
sum(map(len, pyarrow.dataset.dataset(sys.argv[2]).to_batches(fragment_readahead=1)))"""
JOBS = "predict", "predict without labels", "predict --ids", "reading the tables"


def run(*arguments):
    """The seconds of a Python process, and the peak gigabytes of its memory that no file holds."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, cwd=Path(__file__).parent)
    while process.poll() is None:
        memory = process.memory_info()
        peak = max(peak, memory.rss - memory.shared)
        time.sleep(0.1)
    if process.returncode:
        sys.exit(f"failed: {arguments}")
    return f"{time.perf_counter() - start:.0f} s, {peak / 1e9:.1f} GB"


@contextlib.contextmanager
def leaving(memory):
    """Take all but so much of the free memory, as on a smaller machine. That needs a machine without swap."""
    if memory is None:
        yield
        return
    if psutil.swap_memory().total or (surplus := psutil.virtual_memory().available - parse_bytes(memory)) <= 0:
        sys.exit(f"--memory needs a machine with more than {memory} free, and without swap")
    with mmap.mmap(-1, surplus, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | mmap.MAP_POPULATE):
        yield


def accuracy(predictions, nodes):
    truth = pl.read_parquet(nodes, columns=["id", "label"])
    joined = pl.read_parquet(predictions, columns=["id", "prediction"]).join(truth, on="id", validate="1:1")
    if len(joined) != len(truth):
        sys.exit(f"{len(truth) - len(joined)} ids have no prediction")
    return f"{(joined['prediction'] == joined['label']).mean():.1%} right"


def measure(folder, scale, args):
    nodes, edges, saved, out = (folder / name for name in ("nodes", "edges", "run", "predictions.parquet"))
    run("patents_like.py", folder, "--scale", scale, "--width", args.width)
    ids = pl.read_parquet(nodes, columns=["id"])["id"]
    count, some = len(ids), ",".join(map(str, ids.sample(100, seed=0)))
    del ids

    def command(name, *options, table=nodes):
        os.sync()  # or writing the generated files would take one of the cores
        with leaving(args.memory):
            return run("-m", "zoo", name, *options, "--device", args.device, "--nodes", table, "--edges", edges)

    def report(job, cost, result):
        print(f"| {count:,} | {job} | {cost} | {result} |", flush=True)

    cost = command("train", *(["--model", args.model] if args.model else []), "--num-nodes", 50_000, "--out", saved)
    report("train", cost, f"{json.loads((saved / 'metrics.json').read_text())['test']:.1%} on the test part")
    if "predict" in args.jobs:
        report("predict", command("predict", saved, "--out", out), accuracy(out, nodes))
    if "predict --ids" in args.jobs:
        cost = command("predict", saved, "--ids", some, "--out", folder / "some.parquet")
        found = pl.read_parquet(folder / "some.parquet").select("id", "^probability.*$")
        whole = found.select("id").join(pl.read_parquet(out), on="id", maintain_order="left").select(found.columns)
        report("predict --ids", cost, f"within {abs((found - whole).to_numpy()).max():.0e} of the full run")
    if "reading the tables" in args.jobs:
        report("reading the tables", run("-c", READ, saved, nodes, edges), "")
    if "predict without labels" in args.jobs:
        (folder / "unlabelled").mkdir()
        for part in nodes.iterdir():
            pl.read_parquet(part).drop("label").write_parquet(folder / "unlabelled" / part.name, compression="snappy")
        cost = command("predict", saved, "--out", out, table=folder / "unlabelled")
        report("predict without labels", cost, accuracy(out, nodes))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--scales", type=float, nargs="+", default=[0.1, 1.0])
    parser.add_argument("--width", type=int, default=269, help="the number of features")
    parser.add_argument("--jobs", nargs="*", choices=JOBS, default=JOBS, help="after train; --ids needs predict")
    parser.add_argument("--memory", help="leave the commands only so much, such as 16GB")
    parser.add_argument("--folder", help="where the temporary files go")
    parser.add_argument("--model", help="by default, that of train")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    print("| Nodes | Job | Time, peak | Result |\n" + "|---" * 4 + "|")
    for scale in args.scales:
        with tempfile.TemporaryDirectory(dir=args.folder) as folder:
            measure(Path(folder).resolve(), scale, args)
