"""Recommendation models, one per module. `base` defines the interface and `registry` maps names to classes."""
