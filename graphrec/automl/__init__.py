"""Model selection for `auto`, and hyperparameter search for `tune`."""
