"""Baselines that need no collaborative signal: popularity, trending items and content similarity."""
