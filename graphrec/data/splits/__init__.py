"""Splits of a log into training data and held-out events. All are built from `primitives`."""
