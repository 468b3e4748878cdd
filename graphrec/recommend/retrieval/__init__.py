"""Retrieval strategies: select the top-scoring eligible items for each query."""
