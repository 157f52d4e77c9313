"""Configs that were stored before an option existed."""

from collections.abc import Mapping
from typing import Any

from zoo.models.builders import BUILT_IN
from zoo.models.options import parameters_with_types

_FIRST_RELEASE = {"edge_feats": 0, "pe_gain": 1.0, "encoding_only": False, "repeats": 1}


def upgrade_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """A model's stored name and options, with each later option that it lacks set to the first release's behaviour."""
    taken = parameters_with_types(BUILT_IN[config["name"]]) if config["name"] in BUILT_IN else {}
    return dict(config) | {
        name: value for name, value in _FIRST_RELEASE.items() if name in taken and name not in config
    }
