"""Exact nearest neighbors by cosine, in batches."""

import numpy as np

from graphrec import progress
from graphrec.data.events import Events
from graphrec.models.embedding.vectors import normalize_rows
from graphrec.recommend import top_k
from graphrec.recommend.recommender import MAX_BATCH_SCORES


def find_nearest_neighbors(vectors: np.ndarray, rows: np.ndarray, k: int) -> np.ndarray:
    """Return the `k` nearest other rows for each of `rows`, nearest first. `k` is capped at len(vectors) - 1."""
    unit_vectors, vector_count = normalize_rows(vectors), len(vectors)
    k, batch_size = min(k, vector_count - 1), max(MAX_BATCH_SCORES // vector_count, 16)
    neighbors, allowed_mask = np.empty((len(rows), k), np.int32), np.ones(vector_count, bool)
    with progress.track_progress("Finding neighbors", len(rows), "items") as update_progress:
        for start in range(0, len(rows), batch_size):
            batch_rows = rows[start : start + batch_size]
            entries = top_k.select_top_entries(
                unit_vectors[batch_rows] @ unit_vectors.T,
                allowed_mask,
                Events.from_items(batch_rows, vector_count, True),
                k,
            )
            neighbors[start : start + batch_size] = top_k.take_top(entries, len(batch_rows), k).items
            update_progress(len(batch_rows))
    return neighbors
