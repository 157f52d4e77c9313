"""The commands, each a thin call of a Python function."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import zoo
from zoo.cli import options as shared
from zoo.cli.data import DataOptions, with_data
from zoo.cli.options import assigned, given, import_models
from zoo.cli.output import print_scores, print_table
from zoo.runs.progress import print_notes
from zoo.runs.versions import versions

_SHOWN_ROWS = 32
RunFolder = Annotated[Path, Argument(metavar="DIR", help="The folder that `train` wrote, or a model's file.")]
Memory = Annotated[str | None, Option(help="The budget for activations, such as 4GB; by default the free memory.")]
Ids = Annotated[str | None, Option(metavar="A,B,...", help="Only these ids.")]
IdsFile = Annotated[Path | None, Option(help="Only the ids in this file.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace a file that is no table of predictions.")]
EscapeFormulas = Annotated[bool, Option(help="Put ' before text that a spreadsheet would run.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


def list_names(module: shared.Module = None) -> None:
    """List the models, presets and data sets."""
    import dgl_gt_datasets as datasets
    from zoo.models import presets, registry

    import_models(module)
    print_table([(name, registry.describe(name)) for name in registry.names()], ("model", ""))
    print(f"\npresets: {', '.join(presets.preset_names())}\n\ndata sets: {', '.join(datasets.names())}")


def doctor(device: shared.Device = None) -> None:
    """Show versions and the device, and check a tiny forward and backward pass."""
    print_table(versions().items())  # first, since importing the rest may be what fails
    from zoo.runs.doctor import doctor

    print_table(doctor(**given(device=device)).items())


@with_data
def info(
    data: DataOptions,
    fraction: Annotated[float | None, Option(help="Describe a sample of this share of all nodes.")] = None,
    sampler: shared.Sampler = None,
    seed: Annotated[int, Option(help="The sample's seed.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Describe a data set, or a sample of it."""
    loaded = data.load()
    from dgl_gt.graph.build import original_ids
    from dgl_gt.sampling import sample
    from dgl_gt.summary import summarize

    described = loaded.skeleton
    if fraction is not None:
        described = sample(described, fraction=fraction, seed=seed, **given(sampler=sampler))
    summary = summarize(described)
    if encoding := loaded.fit(original_ids(described.graph)):
        summary["features"] = encoding.width
        summary["edge_features"] = encoding.edge_width or summary["edge_features"]
        print_notes([*loaded.notes, *encoding.notes])
    if as_json:
        print(json.dumps(summary, indent=2))
    else:
        print_table([(name.replace("_", " "), value) for name, value in summary.items() if value not in (None, "")])


@with_data
def train(
    data: DataOptions,
    out: Annotated[Path, Option(help="The folder for model.safetensors and metrics.json.")],
    model: Annotated[
        str | None, Option(help="A model's name; see `dgl-gt list`. By default, one that suits the data.")
    ] = None,
    fraction: Annotated[float | None, Option(help="The share of the training part to train on.")] = None,
    num_nodes: Annotated[int | None, Option(help="The sample's size in nodes, in place of --fraction.")] = None,
    protocol: shared.Protocol = None,
    train_graph: Annotated[str | None, Option(help="sample, neighbors (and a few edges of each), or whole.")] = None,
    sampler: shared.Sampler = None,
    split: shared.SplitName = None,
    preset: shared.Preset = None,
    assignments: shared.Assignments = None,
    epochs: shared.Epochs = None,
    seed: Annotated[int | None, Option(help="The seed of the split, the sample and the weights (default 0).")] = None,
    class_weights: Annotated[bool | None, Option("--class-weights", help="Predict rare classes too.")] = None,
    device: shared.Device = None,
    precision: shared.Precision = None,
    module: shared.Module = None,
) -> None:
    """Train a model on a sample, and test it."""
    options = given(fraction=fraction, num_nodes=num_nodes, protocol=protocol, train_graph=train_graph, sampler=sampler)
    options |= given(
        split=split, epochs=epochs, seed=seed, class_weights=class_weights, device=device, precision=precision
    )
    options = assigned(assignments, "data", "model", "preset", "out", "progress", "callback") | options
    import_models(module)
    result = zoo.train(data.load(), model, preset=preset, out=out, progress=True, **options).metrics
    print_scores(result)
    graph = result["train_graph"]
    size = f"{graph['nodes']:,} nodes and {graph['edges']:,} edges"
    print(f"\nTrained {result['model']['name']} on {size}, and saved it in {out}.")
    shown = "task", "split", "metric", "val", "test", "best_epoch", "train_seconds"
    print_table([(name, result[name]) for name in shown])


@with_data
def evaluate(
    folder: RunFolder,
    data: DataOptions,
    part: Annotated[str, Option(help="test, unseen (not train or val), all, or auto: test, else unseen.")] = "auto",
    memory: Memory = None,
    max_hours: shared.MaxHours = None,
    device: shared.Device = None,
    precision: shared.Precision = None,
    module: shared.Module = None,
    as_json: AsJson = False,
) -> None:
    """Score a saved model on a labelled graph."""
    from zoo.runs.checkpoint import load_pipeline

    import_models(module)
    pipeline = load_pipeline(folder)
    options = given(memory=memory, max_hours=max_hours, device=device, precision=precision, metric=data.metric)
    result = zoo.evaluate(pipeline, replace(data, metric=None).load(pipeline), part=part, **options)
    print_notes(result["notes"])
    if as_json:
        print(json.dumps(result, indent=2))
        return
    print_scores(result)
    print()
    print_table([("part", result["part"]), ("labelled", result["labelled"]), (result["metric"], result["score"])])


@with_data
def predict(
    folder: RunFolder,
    data: DataOptions,
    out: Annotated[Path, Option(help="The file to write: .csv, .csv.gz, .tsv or .parquet.")],
    ids: Ids = None,
    ids_file: IdsFile = None,
    pairs: Annotated[Path | None, Option(help="For a model of links: a table of the pairs to score.")] = None,
    top: Annotated[
        int | None, Option(metavar="K", help="For a model of links: the best new ones of each node.")
    ] = None,
    embeddings: Annotated[bool, Option("--embeddings", help="Also write each row's embedding.")] = False,
    overwrite: Overwrite = False,
    escape_formulas: EscapeFormulas = True,
    memory: Memory = None,
    max_hours: shared.MaxHours = None,
    device: shared.Device = None,
    precision: shared.Precision = None,
    module: shared.Module = None,
) -> None:
    """Write a saved model's prediction for every node or graph, or its scores of links."""
    from zoo.runs.checkpoint import load_pipeline

    import_models(module)
    pipeline = load_pipeline(folder)
    options = given(memory=memory, max_hours=max_hours, device=device, precision=precision, embeddings=embeddings)
    options |= given(
        ids=_ids(ids, ids_file), pairs=pairs, top=top, overwrite=overwrite, escape_formulas=escape_formulas
    )
    result = zoo.predict(pipeline, data.load(pipeline, labels=False), out, progress=True, **options)
    print_notes(result.notes)
    print(f"Wrote {len(result.table):,} predictions to {out}.")


@with_data
def explain(
    folder: RunFolder,
    data: DataOptions,
    out: Annotated[Path, Option(help="The table to write. A picture goes beside it, as .png.")],
    ids: Ids = None,
    ids_file: IdsFile = None,
    overwrite: Overwrite = False,
    escape_formulas: EscapeFormulas = True,
    device: shared.Device = None,
    module: shared.Module = None,
) -> None:
    """Show the columns, edges and known labels that moved the predictions for some ids most."""
    from zoo.runs.checkpoint import load_pipeline

    if (chosen := _ids(ids, ids_file)) is None:
        raise ValueError("name the ids whose predictions are to be explained: --ids a,b or --ids-file FILE.")
    import_models(module)
    pipeline, options = (
        load_pipeline(folder),
        given(device=device, overwrite=overwrite, escape_formulas=escape_formulas),
    )
    result = zoo.explain(pipeline, data.load(pipeline, labels=False), chosen, out, progress=True, **options)
    print_notes(result.notes)
    shown = result.table.select("id", "prediction", "kind", "name", "value", "effect").head(_SHOWN_ROWS)
    print_table(shown.rows(), shown.columns)
    print(f"\nWrote {len(result.table):,} rows to {out}, and a picture to {out.with_suffix('.png')}.")


def _ids(ids: str | None, file: Path | None) -> list[str] | Path | None:
    if ids is not None and file is not None:
        raise ValueError("give the ids as --ids or as --ids-file, not both.")
    return file if ids is None else ids.split(",")
