"""Names that the sweeps still import."""

from typing import Any

from dgl_gt import Dataset
from dgl_gt.features.preprocessor import Preprocessor
from dgl_gt_datasets import TableEncoding
from zoo.models import registry
from zoo.runs.checkpoint import load_pipeline as pipeline_of  # noqa: F401
from zoo.runs.pipeline import Description, Pipeline
from zoo.runs.preparation import context_options
from zoo.runs.settings import Settings

Data = Any


def encoding_of(trained: Description) -> TableEncoding:
    return TableEncoding.from_json(trained.tables or {})


def describe(data: Dataset, settings: Settings) -> Description:
    kind: dict[str, Any] = {name: getattr(data, name) for name in ("level", "task", "metric", "num_classes")}
    return Description(in_feats=data.features.shape[1], context=context_options(data, settings), **kind)


def assemble(model: str, options: dict[str, Any], description: Description) -> Pipeline:
    width = Preprocessor(description.in_feats, description.context).width
    return Pipeline(registry.build(model, in_feats=width, out_feats=description.num_classes, **options), description)
