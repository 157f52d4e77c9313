"""Searching a model's options with Optuna, on the validation part and through the runner of sweeps."""
