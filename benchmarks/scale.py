"""From Parquet files of snap-patents' size to a prediction for every node, through the command line.

    python benchmarks/scale.py [--scales 0.1 1] [--folder DIR] [--model NAME]

The files are generated (2.9M nodes, 14M edges and 269 features at scale 1; about 4 GB on disk).
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars as pl


def run(*arguments):
    """The seconds and the peak gigabytes of a Python process."""
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, cwd=Path(__file__).parent
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {arguments}")
    return time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def measure(folder, scale, model):
    run(
        "-c",
        "import sys, patents_like; patents_like.write_patents_like(sys.argv[1], float(sys.argv[2]))",
        folder,
        scale,
    )
    data = "--nodes", folder / "nodes", "--edges", folder / "edges"
    train = run(
        "-m",
        "zoo",
        "train",
        *data,
        *(["--model", model] if model else []),
        "--num-nodes",
        50_000,
        "--out",
        folder / "run",
    )
    predict = run("-m", "zoo", "predict", folder / "run", *data, "--out", folder / "predictions.parquet")
    truth = pl.read_parquet(folder / "nodes", columns=["id", "label"])
    joined = pl.read_parquet(folder / "predictions.parquet").join(truth, on="id", validate="1:1")
    if len(joined) != len(truth):
        sys.exit(f"{len(truth) - len(joined)} ids have no prediction")
    test = json.loads((folder / "run" / "metrics.json").read_text())["test"]
    accuracy = (joined["prediction"] == joined["label"]).mean()
    figures = " | ".join(f"{seconds:.0f} s, {peak:.1f} GB" for seconds, peak in (train, predict))
    print(f"| {len(truth):,} | {figures} | {test:.1%} | {accuracy:.1%} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--scales", type=float, nargs="+", default=[0.1, 1.0])
    parser.add_argument("--folder", help="where the temporary files go")
    parser.add_argument("--model", help="by default, that of train")
    args = parser.parse_args()
    print("| Nodes | train | predict | Test accuracy | Accuracy of the written file |\n" + "|---" * 5 + "|")
    for scale in args.scales:
        with tempfile.TemporaryDirectory(dir=args.folder) as folder:
            measure(Path(folder).resolve(), scale, args.model)
