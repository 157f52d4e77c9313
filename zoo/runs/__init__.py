"""One run: its settings, training, the saved pipeline, evaluation and prediction."""
