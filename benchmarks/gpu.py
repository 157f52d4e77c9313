"""Every check and timing of the CUDA path, within a time limit, for when a GPU is to be had only briefly.

    DGL_GT_DATA=/path/to/data python benchmarks/gpu.py [--out DIR] [--minutes 10]

The checks run side by side, and then the timings one by one. Each leaves a log in the folder. It needs the extras
``test`` and ``bench``, and exits with 1 unless everything has passed in time.
"""

import argparse
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent
CHECKS = {
    "doctor": "-m zoo doctor --device {device}",
    "kernels": "-m pytest -q tests/cuda/test_kernels.py",
    "models": "-m pytest -q tests/cuda/test_runs.py -k float64",
    "nodes": "-m pytest -q tests/cuda/test_runs.py -k predicts_alike",
    "links": "-m pytest -q tests/cuda/test_runs.py -k test_links",
    "sweeps": "-m pytest -q tests/cuda/test_runs.py -k sweeps",
}
TIMINGS = {
    "attention, 1 hop (goal 3x)": "benchmarks/speed.py attention-1 --inputs arxiv",
    "attention, 2 hops (goal 5x)": "benchmarks/speed.py attention-2 --inputs reddit-8",
    "a step at snap-patents' size (goal 80 GB)": "benchmarks/large_steps.py patents-step",
    "sgt-rpearl step (goal 2x)": "benchmarks/speed.py sgt-rpearl-1 --inputs arxiv",
    "gcn step (goal 2x)": "benchmarks/speed.py gcn --inputs arxiv",
    "exphormer step (goal 2x)": "benchmarks/speed.py exphormer --inputs arxiv",
    "prediction in blocks": "benchmarks/large_steps.py two-hop-prediction",
}


def start(name, command):
    log = args.out / ("-".join(re.findall(r"\w+", name.partition("(")[0])) + ".log")
    paths = os.pathsep.join(filter(None, [str(ROOT), str(ROOT / "datasets"), os.environ.get("PYTHONPATH")]))
    variables = os.environ | {"DGL_GT_TEST_DEVICE": args.device, "PYTHONPATH": paths}
    with log.open("w") as file:
        words = [sys.executable, *command.format(device=args.device).split()]
        return name, log, subprocess.Popen(words, cwd=ROOT, env=variables, stdout=file, stderr=file, process_group=0)


def passed(name, log, process, deadline):
    """Wait for it, and print how it ended with its last line."""
    try:
        status = "failed" if process.wait(max(0, deadline - time.monotonic())) else "ok"
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        status = "out of time"
    print(f"{name}: {status}. {''.join(log.read_text().strip().splitlines()[-1:])}", flush=True)
    return status == "ok"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("runs/gpu"))
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--device", default="cuda")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    began, seconds = time.monotonic(), 57 * args.minutes  # the rest is for starting and stopping
    results = [passed(*each, began + seconds / 2) for each in [start(*check) for check in CHECKS.items()]]
    for name, command in TIMINGS.items():
        results.append(passed(*start(name, command + " --device {device}"), began + seconds))
    sys.exit(not all(results))
