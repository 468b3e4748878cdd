"""Offline evaluation: metrics, train/test splits, evaluation tasks and the regression check."""
