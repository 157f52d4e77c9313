"""A model as one safetensors file, whose metadata holds its config and the format's version."""

import dataclasses
import json
import os
from pathlib import Path

import safetensors.torch
import torch
from torch import nn

from dgl_gt._runtime.files import atomic_path
from zoo.models import registry, upgrade_config
from zoo.runs.description import Description
from zoo.runs.links.pipeline import LinkPipeline
from zoo.runs.pipeline import Pipeline

FORMAT_VERSION = 2  # it added the members; a file of version 1 is one without any
FILE_NAME = "model.safetensors"
Saved = Pipeline | bytes | str | os.PathLike[str]
_COMPILED = "_orig_mod"  # where the wrapper of torch.compile keeps a module


def to_bytes(model: nn.Module) -> bytes:
    """The content of a checkpoint's file."""
    metadata = {"format": "dgl-gt", "format_version": str(FORMAT_VERSION), "config": json.dumps(registry.config(model))}
    if isinstance(pipeline := getattr(model, _COMPILED, model), Pipeline):
        metadata["pipeline"] = json.dumps(dataclasses.asdict(pipeline.description))
        members = {"kinds": pipeline.kinds, "smoothed": sorted(pipeline.smoothed), "blends": pipeline.blends}
        parts = {"others": len(pipeline.others), "fragments": pipeline.fragments is not None}
        metadata["members"] = json.dumps(members | parts)
    weights = {
        name.replace(f"{_COMPILED}.", ""): x.detach().cpu().clone(memory_format=torch.contiguous_format)
        for name, x in model.state_dict().items()
    }
    return safetensors.torch.save(weights, metadata)


def save(model: nn.Module, path: str | os.PathLike[str]) -> None:
    """Write a ``Pipeline``, or a model from ``build``, atomically. Either may be compiled."""
    with atomic_path(path) as temporary:
        temporary.write_bytes(to_bytes(model))


def load(path: str | os.PathLike[str]) -> nn.Module:
    """What was saved, on the CPU and in ``eval()``, from its file or a run's folder. No code is read from it."""
    file = Path(path) / FILE_NAME if Path(path).is_dir() else Path(path)
    if not file.is_file():
        raise FileNotFoundError(f"there is no saved model at {file}. `dgl-gt train --out DIR` writes one.")
    return from_bytes(file.read_bytes(), str(file))


def from_bytes(content: bytes, file: str = "the checkpoint") -> nn.Module:
    """The inverse of ``to_bytes``."""
    try:
        weights = {name.replace(f"{_COMPILED}.", ""): x for name, x in safetensors.torch.load(content).items()}
    except safetensors.SafetensorError as error:
        raise ValueError(f"{file} is damaged, or is not a safetensors file: {error}") from None
    metadata = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")]).get("__metadata__") or {}
    if metadata.get("format") != "dgl-gt":
        raise ValueError(f"{file} is a safetensors file, but zoo.save did not write it: it has no config.")
    if (version := metadata.get("format_version")) not in [str(each) for each in range(1, FORMAT_VERSION + 1)]:
        raise ValueError(
            f"{file} has format version {version}, and this release reads up to {FORMAT_VERSION}. Upgrade dgl-gt."
        )
    try:
        config = upgrade_config(json.loads(metadata["config"]))
        if config["name"] not in registry.names():
            raise ValueError(
                f"{file} holds a model named {config['name']!r}, which is not registered. First import the module "
                "that registers it, or pass --module."
            )
        with torch.random.fork_rng(devices=[]):
            model = registry.build(**config)
            if "pipeline" in metadata:
                model = _pipeline(model, metadata)
        if len(dtypes := {x.dtype for x in weights.values() if x.is_floating_point()}) == 1:
            model.to(dtypes.pop())
        names = {name.replace(f"{_COMPILED}.", ""): name for name in model.state_dict()}  # a builder may compile
        model.load_state_dict({names.get(name, name): x for name, x in weights.items()})
    except (KeyError, TypeError, RuntimeError, json.JSONDecodeError) as error:
        raise ValueError(f"{file} is damaged, or its model's builder has changed: {error}") from error
    return model.eval()


def _pipeline(model: nn.Module, metadata: dict[str, str]) -> Pipeline:
    description = Description(**json.loads(metadata["pipeline"]))
    pipeline = (Pipeline if description.links is None else LinkPipeline)(model, description)
    members = json.loads(metadata.get("members", "{}"))
    for kind in members.get("kinds", ()):
        pipeline.add(pipeline.new_member(kind))
    while len(pipeline.others) < members.get("others", 0):
        pipeline.others.append(registry.build(**registry.config(model)))
    if members.get("fragments"):
        pipeline.fragments = pipeline.new_fragments()
    pipeline.smoothed, pipeline.blends = set(members.get("smoothed", ())), members.get("blends", {})
    return pipeline


def load_pipeline(saved: Saved) -> Pipeline:
    """The pipeline itself, or the one in these bytes, file or run's folder."""
    model = saved if isinstance(saved, nn.Module) else from_bytes(saved) if isinstance(saved, bytes) else load(saved)
    if not isinstance(pipeline := getattr(model, _COMPILED, model), Pipeline):
        raise ValueError("this is a bare model, with no task or preprocessing. Run it with dgl_gt.inference.infer.")
    return pipeline
