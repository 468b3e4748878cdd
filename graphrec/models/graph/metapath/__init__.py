"""The `metapath` model: similarity measures along typed paths, and their learned weights."""
