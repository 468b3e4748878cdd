"""Kernels for skip-gram with negative sampling (SGNS)."""
