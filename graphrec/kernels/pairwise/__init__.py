"""Kernels for pairwise ranking losses with sampled negatives."""
