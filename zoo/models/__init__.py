"""Models by name: builders, the registry and presets."""

from zoo.models.upgrades import upgrade_config

__all__ = ["upgrade_config"]
