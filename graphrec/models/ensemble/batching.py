"""Query batching. Each source scores the whole catalog, so batches bound memory use."""

import numpy as np

from graphrec.models.base import Queries

MAX_BATCH_SCORE_COUNT = 1_000_000  # query count x item count


def split_into_batches(query_count: int, item_count: int) -> list[np.ndarray]:
    """Return the row indices of each batch. Batches have nearly equal sizes."""
    return np.array_split(
        np.arange(query_count), min(-(-query_count * item_count // MAX_BATCH_SCORE_COUNT), query_count) or 1
    )


def select_batch(queries: Queries, rows: np.ndarray) -> Queries:
    """Return the queries in `rows`. If that is all of them, return `queries` itself to preserve its caches."""
    return queries if len(rows) == len(queries) else queries.select_rows(rows)
