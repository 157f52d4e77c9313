"""The ``sweep`` command."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

import zoo
from zoo.cli import options as shared
from zoo.cli.data import DataOptions, with_data
from zoo.cli.options import assigned, given
from zoo.cli.output import print_table
from zoo.runs.progress import print_notes

if TYPE_CHECKING:
    from zoo.sweeps.report.results import SweepResult

CELLS_FAILED = 3
"""The exit status of a sweep that ended with failed cells."""

Fractions = Annotated[list[str] | None, Option(metavar="F,F", help="By default the paper's: 0.05, 0.1, ..., 1.")]


def _listed(flag: str, texts: list[str] | None, read: Callable[[str], Any], example: str) -> list[Any] | None:
    """The values of an option that takes a list with commas, and may be repeated."""
    if not texts:
        return None
    try:
        return [read(part) for text in texts for part in map(str.strip, text.split(",")) if part]
    except ValueError:
        raise ValueError(f"{flag} takes a list such as {example}, got {','.join(texts)!r}.") from None


@with_data
def sweep(
    data: DataOptions,
    file: Annotated[
        Path | None, Argument(metavar="[FILE]", help="The sweep as a TOML file; flags win over it.")
    ] = None,
    out: Annotated[Path | None, Option(help="The folder for results.csv, figures and report.html.")] = None,
    models: Annotated[
        list[str] | None, Option(metavar="A,B", help="By default gcn,gt-gnn,sgt-rpearl,exphormer.")
    ] = None,
    train_fractions: Fractions = None,
    test_fractions: Fractions = None,
    seeds: Annotated[list[str] | None, Option(metavar="S,S", help="The seeds themselves; by default 0,1,2.")] = None,
    protocol: Annotated[str | None, Option(help="paper (the default: each part its own graph) or full.")] = None,
    sampler: shared.Sampler = None,
    split: shared.SplitName = None,
    preset: shared.Preset = None,
    assignments: shared.Assignments = None,
    epochs: shared.Epochs = None,
    no_baseline: Annotated[bool, Option("--no-baseline", help="Do not add mlp to the models.")] = False,
    margin: Annotated[
        float | None, Option(help="How near the largest fraction's score is enough (default 0.01).")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only print each cell's size and estimated memory.")] = False,
    workers: Annotated[int | None, Option(help="Local processes, which share the threads (default 1).")] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")] = None,
    device: shared.Device = None,
    precision: shared.Precision = None,
    module: shared.Module = None,
) -> None:
    """Train at many sample sizes, score at many, and write a report. Run it again to go on."""
    flags = given(
        models=_listed("--models", models, str, "gcn,sgt-rpearl"),
        train_fractions=_listed("--train-fractions", train_fractions, float, "0.1,0.5,1"),
        test_fractions=_listed("--test-fractions", test_fractions, float, "0.1,0.5,1"),
        seeds=_listed("--seeds", seeds, int, "0,1,2"),
        baseline=False if no_baseline else None,
    )
    flags |= given(out=out, preset=preset, margin=margin, workers=workers, scheduler=scheduler, module=module)
    flags |= given(protocol=protocol, sampler=sampler, split=split, epochs=epochs, device=device, precision=precision)
    from zoo.sweeps.config import ARGUMENTS, read_config

    options = assigned(assignments, *ARGUMENTS)
    stored = {"data": data.load()} if file is None else read_config(file, None if data == DataOptions() else data)
    arguments: dict[str, Any] = stored | options | flags
    result = zoo.sweep(**arguments, dry_run=dry_run, progress=True)
    print_notes(result.notes)
    if dry_run:
        _print_plan(result)
        return
    _print_summary(result)
    print(f"\nWrote results.csv, figures and {Path(arguments['out']) / 'report.html'}")
    if result.failed:
        print_notes(dict.fromkeys(f"{r['model']} at {r['train_fraction']:g}: {r['error']}" for r in result.failed))
        count = f"{len(result.failed)} of {len(result.rows)} cells"
        print(f"Error: {count} failed. The same command tries them again.", file=sys.stderr)
        raise Exit(CELLS_FAILED)


def _print_plan(result: "SweepResult") -> None:
    from dgl_gt.memory import available_bytes, format_bytes

    header = ("model", "seed", "train", "nodes", "edges", "test", "nodes", "edges", "memory", "")
    sizes = [f"{part}_{name}" for part in ("train", "test") for name in ("fraction", "nodes", "edges")]
    free, lines = available_bytes(), []
    for row in result.rows:
        needed = row["estimated_bytes"]
        state = "done" if row["status"] == "done" else "too large" if needed and needed > free else ""
        figures = [f"{row[name]:g}" if name.endswith("fraction") else row[name] for name in sizes]
        lines.append((row["model"], row["seed"], *figures, needed and format_bytes(needed), state))
    print_table(lines, header)
    done = sum(row["status"] == "done" for row in result.rows)
    print(
        f"\n{len(lines):,} cells from {len(result.axis('run')):,} trainings; {done:,} cells are done. "
        f"Memory is a worker's estimated peak; {format_bytes(free)} is free here."
    )


def _print_summary(result: "SweepResult") -> None:
    rows: list[Any] = [
        (each.model, f"{each.largest_fraction:g}", each.largest_score, f"{each.fraction:g}", each.score)
        for each in result.enough()
    ]
    if majority := result.curve(None, "majority_score"):
        rows.append((result.majority_name, f"{max(majority):g}", majority[max(majority)].mean, "", ""))
    header = ("model", "largest fraction", result.metric, f"smallest within {result.margin:g}", result.metric)
    print_table(rows, header)
