"""Hyperparameter search with KerasTuner: `search.tune` and `hypermodel.HyperModel`. See docs/tuning.md."""
