"""The data and the user's models: as bytes for a worker, and the data as a hash of its content."""

import hashlib
import io
import pickle
from collections.abc import Iterable

import cloudpickle
import torch

from dgl_gt import Dataset
from dgl_gt.graph.build import graph_sizes
from zoo.models import registry
from zoo.runs.training import Data, skeleton_of
from zoo.sweeps.user_code import UserCode, builder_of


def data_fingerprint(data: Data) -> str:
    """A hash of everything in the data that a score can depend on. Names of files and of the set are not in it."""
    base, digest = skeleton_of(data), hashlib.sha256()
    graph = base.graph
    fields = {
        **{f"node {name}": x for name, x in graph.ndata.items()},
        **{f"edge {name}": x for name, x in graph.edata.items()},
    }
    described = base.level, base.task, base.metric, base.num_classes, base.directed, sorted(fields)
    digest.update(repr(described).encode())
    parts = [part for split in base.splits for part in (split.train, split.val, split.test)]
    parts += [fields[name] for name in sorted(fields)]
    for x in (*graph.edges(), graph_sizes(graph), base.features, base.labels, *parts):
        digest.update(repr((x.dtype, x.shape)).encode())
        if x.numel():
            digest.update(x.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    for text in () if isinstance(data, Dataset) else data.feature_texts():
        digest.update(text.encode())
    return digest.hexdigest()[:32]


def pack(data: Data, models: Iterable[str]) -> bytes:
    """What a worker needs. A user's code travels by value, so a script, a notebook or a lone file will do."""
    builders = {name: builder for name in models if (builder := builder_of(name)) is not None}
    modules = {module for builder in builders.values() for module in UserCode(builder).modules}
    modules = {module for module in modules if module.__name__ not in cloudpickle.list_registry_pickle_by_value()}
    packed = io.BytesIO()
    pickle.dump(data, packed, pickle.HIGHEST_PROTOCOL)
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        cloudpickle.dump(builders, packed)
    except (TypeError, RuntimeError, pickle.PicklingError) as error:
        raise ValueError(
            f"cannot send {' and '.join(builders)} to a worker process: {error}. A model's code must not refer to a "
            "global such as an open file or a lock. Make it inside the model, or install the model as a package."
        ) from error
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
    return packed.getvalue()


def unpack(packed: bytes) -> Data:
    """Register the models, and return the data. ``packed`` comes from the sweep itself, never from a file."""
    stream = io.BytesIO(packed)
    data, builders = pickle.load(stream), pickle.load(stream)
    for name, builder in builders.items():
        if name not in registry.names():  # importing an installed module has registered it already
            registry.register(name)(builder)
    return data
