"""Why a pipeline predicts what it does."""
