"""The ``tune`` command."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

import zoo
from zoo.cli import options as shared
from zoo.cli.data import DataOptions, with_data
from zoo.cli.options import assigned, given
from zoo.cli.output import print_scores, print_table
from zoo.runs.progress import print_notes

_ARGUMENTS = ("data", "model", "out", "trials", "minutes", "space", "preset", "prune", "module", "workers", "scheduler")


def _space(searches: list[str]) -> dict[str, Any]:
    """``key=a,b,c`` as a list of values. A range stays text."""
    space: dict[str, Any] = {}
    for search in searches:
        key, _, values = search.partition("=")
        if not values.strip():
            raise ValueError(f"--search takes KEY=A,B,C or KEY=LOW..HIGH[:log], got {search!r}.")
        listed = [assigned([f"{key}={value}"]).popitem() for value in values.split(",") if value.strip()]
        space[key.strip().replace("-", "_")] = values if ".." in values else [value for _, value in listed]
    return space


@with_data
def tune(
    data: DataOptions,
    out: Annotated[Path, Option(help="The folder for the best run, and for the search in tuning/.")],
    model: Annotated[str | None, Option(help="A model's name; by default that of train.")] = None,
    trials: Annotated[int | None, Option(help="The budget in trials, with those that the folder holds.")] = None,
    minutes: Annotated[float | None, Option(help="The budget in minutes, with those spent before.")] = None,
    search: Annotated[
        list[str] | None,
        Option(metavar="KEY=A,B|LOW..HIGH[:log]", help="Search this in place of the model's own space. Repeatable."),
    ] = None,
    no_prune: Annotated[bool, Option("--no-prune", help="Run every trial to its end.")] = False,
    fraction: Annotated[float | None, Option(help="The share of the training part to train on.")] = None,
    protocol: shared.Protocol = None,
    sampler: shared.Sampler = None,
    split: shared.SplitName = None,
    preset: shared.Preset = None,
    assignments: shared.Assignments = None,
    epochs: shared.Epochs = None,
    seed: Annotated[int | None, Option(help="The seed of the split, the weights and the search (default 0).")] = None,
    workers: Annotated[int, Option(help="Local processes, which share the threads.")] = 1,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")] = None,
    device: shared.Device = None,
    precision: shared.Precision = None,
    module: shared.Module = None,
) -> None:
    """Search a model's options on the validation part, and keep the best run. Run it again to go on."""
    options = assigned(assignments, *_ARGUMENTS, "progress")
    options |= given(fraction=fraction, protocol=protocol, sampler=sampler, split=split, epochs=epochs, seed=seed)
    options |= given(model=model, preset=preset, module=module, device=device, precision=precision)
    options |= given(trials=trials, minutes=minutes, scheduler=scheduler, space=_space(search) if search else None)
    result = zoo.tune(data.load(), out=out, prune=not no_prune, workers=workers, progress=True, **options).metrics
    from zoo.sweeps.tuning.store import read_trials

    ended, best = read_trials(out), result["tuning"]
    print_notes([*result["notes"], *(f"Trial {each['trial']}: {each['error']}" for each in ended if "error" in each)])
    print_scores(result)
    statuses = [each["status"] for each in ended]
    counts = ", ".join(f"{statuses.count(status)} {status}" for status in dict.fromkeys(statuses))
    print(f"\nTrials: {counts}. Saved trial {best['trial']} in {out}, and all in {out / 'tuning' / 'trials.csv'}.")
    shown = [(name, result[name]) for name in ("split", "metric", "val", "test")]
    print_table([*shown, ("val of the defaults", ended[0]["val"])])
    print("\nIts options: " + " ".join(f"--set {name}={value}" for name, value in best["values"].items()))
