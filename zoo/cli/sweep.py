"""The commands ``sweep`` and ``figures``."""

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
        list[str] | None,
        Option(metavar="A,B", help="Models, or such as sgt:hops=2. By default gcn,gt-gnn,sgt-rpearl,exphormer."),
    ] = None,
    train_fractions: Fractions = None,
    test_fractions: Fractions = None,
    seeds: Annotated[list[str] | None, Option(metavar="S,S", help="The seeds themselves; by default 0,1,2.")] = None,
    protocol: Annotated[str | None, Option(help="paper (the default: each part its own graph) or full.")] = None,
    sampler: shared.Sampler = None,
    split: Annotated[str | None, Option(help="As in train, or several: official:all or kfold:all[/N].")] = None,
    preset: shared.Preset = None,
    assignments: shared.Assignments = None,
    epochs: shared.Epochs = None,
    no_baseline: Annotated[bool, Option("--no-baseline", help="Do not add mlp to the models.")] = False,
    margin: Annotated[
        float | None, Option(help="How near the largest fraction's score is enough (default 0.01).")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only print the work and its estimated memory.")] = False,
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


def figures(
    results: Annotated[list[Path], Argument(help="A sweep's results.csv or its folder; or several on the same data.")],
    out: Annotated[Path, Option(help="The folder for the PNG files.")],
    margin: Annotated[float, Option(min=0, help="How near the largest fraction's score is enough.")] = 0.01,
) -> None:
    """Draw a sweep's figures again from its results.csv alone."""
    from zoo.sweeps.report.figures import write_figures
    from zoo.sweeps.report.reading import read_results

    files = write_figures(result := read_results(*results, margin=margin), out)
    _print_summary(result)
    print(f"\nWrote {', '.join(file.name for file in files.values())} in {out}")


def _print_plan(result: "SweepResult") -> None:
    from dgl_gt.memory import available_bytes, format_bytes

    free, lines = available_bytes(), []
    for model in result.axis("model"):
        rows = [row for row in result.rows if row["model"] == model]
        runs, left = {row["run"] for row in rows}, {row["run"] for row in rows if row["status"] != "done"}
        peak = max(row["estimated_bytes"] or 0 for row in rows)
        large = [row["train_fraction"] for row in rows if (row["estimated_bytes"] or 0) > free]
        verdict = f"too large from fraction {min(large):g}" if large else ""
        lines.append((model, len(runs), len(runs - left), format_bytes(peak) if peak else None, verdict))
    print_table(lines, ("model", "trainings", "done", "memory", ""))
    print()
    for part, title in (("train", "Training"), ("test", "Test")):
        ranges = {name: _range(result.axis(f"{part}_{name}")) for name in ("fraction", "nodes", "edges")}
        print("{title} graphs: fraction {fraction}, {nodes} nodes, {edges} edges.".format(title=title, **ranges))
    done = sum(row["status"] == "done" for row in result.rows)
    print(
        f"{len(result.rows):,} cells from {len(result.axis('run')):,} trainings; {done:,} cells are done. "
        f"Memory is a worker's estimated peak; {format_bytes(free)} is free here."
    )


def _range(values: list[float]) -> str:
    return " to ".join(f"{value:,.10g}" for value in sorted({min(values), max(values)}))


def _print_summary(result: "SweepResult") -> None:
    rows: list[Any] = []
    for each in result.enough():
        scores, last = result.curve(each.model), each.largest_fraction
        validation = result.curve(each.model, "val").get(last)
        rows.append((each.model, f"{last:g}", validation and validation.mean, scores[last]))
        rows[-1] += (f"{each.fraction:g}", scores[each.fraction])
    if majority := result.curve(None, "majority_score"):
        rows.append((result.majority_name, f"{max(majority):g}", "", majority[max(majority)], "", ""))
    print_table(rows, ("model", "fraction", "val", "test", "enough", "test"))
    print(
        f"{result.metric} at test fraction {max(result.axis('test_fraction')):g}, mean ± standard deviation. "
        f"Enough is the smallest fraction within {result.margin:g}."
    )
