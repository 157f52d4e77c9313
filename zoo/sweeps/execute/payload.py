"""What every worker needs, as bytes: the data, and the user's models."""

import pickle
from collections.abc import Iterable

import cloudpickle

from dgl_gt.data.source import Source
from zoo.models import registry
from zoo.models.builders import BUILT_IN
from zoo.sweeps.plan.user_code import UserCode


def pack(data: Source, models: Iterable[str]) -> bytes:
    """A user's code travels by value, so a script, a notebook or a lone file will do."""
    builders = {name: registry.builder(name) for name in models if name not in BUILT_IN}
    modules = {module for builder in builders.values() for module in UserCode(builder).modules}
    modules = {module for module in modules if module.__name__ not in cloudpickle.list_registry_pickle_by_value()}
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps((data, builders))
    except (TypeError, RuntimeError, pickle.PicklingError) as error:
        raise ValueError(
            f"cannot send {' and '.join(builders)} to a worker process: {error}. A model's code must not refer to a "
            "global such as an open file or a lock. Make it inside the model, or install the model as a package."
        ) from error
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def unpack(payload: bytes) -> Source:
    """Register the models, and return the data. ``payload`` comes from the sweep itself, never from a file."""
    data, builders = pickle.loads(payload)
    for name in builders.keys() - registry.names():  # importing an installed module has registered the others
        registry.register(name)(builders[name])
    return data
