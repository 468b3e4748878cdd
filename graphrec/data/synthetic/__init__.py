"""Seeded generators of synthetic event logs."""
