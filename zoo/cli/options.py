"""Options that several commands share."""

from typing import Annotated, Any

from typer import Option

from zoo.runs.source import assigned as assigned

Protocol = Annotated[str | None, Option(help="paper (each part its own graph) or full (score on the whole graph).")]
Sampler = Annotated[str | None, Option(help="uniform, stratified, random-walk, stratified-walk or auto.")]
SplitName = Annotated[
    str | None,
    Option(help="official[:K] (the data's own), random, stratified, time or kfold:K[/N]."),
]
Preset = Annotated[str | None, Option(help="paper (its Table 2) or best (tuned for a benchmark).")]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any model or run option. Repeatable.")
]
Epochs = Annotated[int | None, Option(help="Training epochs.")]
Device = Annotated[str | None, Option(help="cpu (the default), cuda or cuda:N.")]
Precision = Annotated[str | None, Option(help="float32 (the default) or bf16.")]
Module = Annotated[str | None, Option(help="A module or .py file that registers your own models.")]
MaxHours = Annotated[float | None, Option(help="Refuse attention that would take longer than this (default 1).")]


def given(**options: Any) -> dict[str, Any]:
    """The options that the user has set."""
    return {name: value for name, value in options.items() if value is not None}


def import_models(module: str | None) -> None:
    """Let a user's module register its models."""
    if module is not None:
        from zoo.models import registry

        registry.import_models(module)
