"""Linear item-to-item models and matrix factorization for implicit feedback."""
