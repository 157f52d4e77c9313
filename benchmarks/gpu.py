"""Every check and timing of the CUDA path, within a time limit, for when a GPU is to be had only briefly.

    DGL_GT_DATA=/path/to/data python benchmarks/gpu.py [--out DIR] [--minutes 10]

All jobs check, load and compile side by side, and then the timings run one by one. Each leaves a log in the folder.
It suits 16 cores and a GPU of 80 GB, needs the extra ``test``, and exits with 1 unless everything has passed in time.
"""

import argparse
import os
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
    "replays": "-m pytest -q tests/cuda/test_replay.py",
    "nodes": "-m pytest -q tests/cuda/test_runs.py -k predicts_alike",
    "links": "-m pytest -q tests/cuda/test_runs.py -k test_links",
    "sweeps": "-m pytest -q tests/cuda/test_runs.py -k sweeps",
}
RACES = {
    "attention-1": ["arxiv", "cnr-2000", "squirrel"],
    "attention-2": ["reddit-8", "arxiv-0.1"],
    "sgt-rpearl-1": ["arxiv", "arxiv-0.1"],
    "sgt-rpearl-2": ["reddit-8"],
    "exphormer": ["arxiv"],
    "gcn": ["arxiv", "arxiv-0.1"],
    "tagcn": ["arxiv"],
}
TIMINGS = {
    **{f"{job} {name}": f"benchmarks/speed.py {job} --inputs {name}" for job in RACES for name in RACES[job]},
    **{job: f"benchmarks/large_steps.py {job}" for job in ("patents-step", "two-hop-prediction")},
}


class Job:
    """A Python command with a log. A timing stops before it measures, until its turn."""

    def __init__(self, name, command):
        self.name, self.log = name, args.out / f"{name.replace(' ', '_')}.log"
        paths = os.pathsep.join(filter(None, [str(ROOT), str(ROOT / "datasets"), os.environ.get("PYTHONPATH")]))
        variables = os.environ | {"DGL_GT_TEST_DEVICE": args.device, "DGL_GT_WAIT": "1", "PYTHONPATH": paths}
        variables |= {"OMP_NUM_THREADS": "2", "TORCHINDUCTOR_COMPILE_THREADS": "1"}  # they share the processor
        words = [sys.executable, *command.format(device=args.device).split()]
        with self.log.open("w") as file:
            self.process = subprocess.Popen(
                words, cwd=ROOT, env=variables, stdin=subprocess.PIPE, stdout=file, stderr=file, process_group=0
            )

    def last_line(self):
        return "".join(self.log.read_text().strip().splitlines()[-1:])

    def is_busy(self):
        return self.process.poll() is None and self.last_line() != "ready"

    def passed(self, deadline):
        """Give it its turn, and print how it ended."""
        try:
            self.process.communicate(b"\n", max(0.1, deadline - time.monotonic()))
            status = "failed" if self.process.returncode else "ok"
        except subprocess.TimeoutExpired:
            os.killpg(self.process.pid, signal.SIGKILL)
            status = "out of time"
        print(f"{self.name}: {status}. {self.last_line()}", flush=True)
        return status == "ok"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*", help="run only the jobs whose names have one of these")
    parser.add_argument("--out", type=Path, default=Path("runs/gpu"))
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--device", default="cuda")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    began, seconds = time.monotonic(), 57 * args.minutes  # the rest is for starting and stopping
    commands = CHECKS | {name: command + " --device {device}" for name, command in TIMINGS.items()}
    jobs = [Job(name, each) for name, each in commands.items() if any(word in name for word in args.words or [""])]
    while any(job.is_busy() for job in jobs) and time.monotonic() < began + 0.7 * seconds:
        time.sleep(0.2)
    jobs.sort(key=Job.is_busy, reverse=True)  # those are stopped first
    results = [job.passed(0 if job.is_busy() else began + seconds) for job in jobs]
    print(f"It took {time.monotonic() - began:.0f} s.")
    sys.exit(not all(results))
