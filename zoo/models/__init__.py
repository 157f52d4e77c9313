"""Models by name: builders, the registry and presets."""
