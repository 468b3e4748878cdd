"""Neighborhood models that score items from paths in the interaction graph."""
