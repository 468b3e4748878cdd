"""Candidate pairs of similar items, in time that is linear in the catalog size."""

from itertools import combinations

import numpy as np
from scipy.sparse import csr_array, hstack

from graphrec.data.arrays import ragged
from graphrec.data.arrays.top_k import partition_top_k
from graphrec.kernels.neighbors import compute_top_k_product
from graphrec.models.base import Run
from graphrec.models.relations.sparse_rows import keep_top_entries

KEYS_PER_ITEM = 10
PAIRED_KEYS_PER_ITEM = 5
MAX_POSTING_LENGTH = 100
ANCHORS_PER_ITEM = 3
MIN_ANCHOR_COUNT = 256
ANCHOR_BATCH_SIZE = 1024


def find_sparse_candidates(profiles: csr_array, count: int, priority: np.ndarray, run: Run) -> csr_array:
    """Return up to `count` items per item that share its strongest features, or pairs of them.

    A posting list is truncated by `priority`. The pairs keep close matches when every single feature is frequent.
    """
    keys = keep_top_entries(profiles, KEYS_PER_ITEM, run.threads)
    paired_keys = _pair_features(keep_top_entries(keys, PAIRED_KEYS_PER_ITEM, run.threads))
    return _match_keys(hstack((keys, paired_keys), "csr"), count, priority, run)


def find_dense_candidates(vectors: np.ndarray, count: int, priority: np.ndarray, run: Run) -> csr_array:
    """Return up to `count` items per item that are nearest to the same anchors, which are randomly sampled items."""
    items = np.flatnonzero(vectors.any(axis=1))
    if not len(items):
        return csr_array((len(vectors), len(vectors)), dtype=np.float32)
    anchor_count = min(max(int(2 * len(items) ** 0.5), MIN_ANCHOR_COUNT), len(items))
    # In a small catalog, an item needs more anchors to share them with `count` items.
    key_count = min(max(count * anchor_count // len(items), ANCHORS_PER_ITEM), anchor_count)
    anchors = vectors[np.random.default_rng(run.seed).choice(items, anchor_count, replace=False)]
    columns, weights = [], []
    for start in range(0, len(items), ANCHOR_BATCH_SIZE):
        products = vectors[items[start : start + ANCHOR_BATCH_SIZE]] @ anchors.T
        columns.append(partition_top_k(products, key_count).copy())
        weights.append(np.take_along_axis(products, columns[-1], axis=1).clip(min=0))
    coordinates = items.repeat(key_count), np.vstack(columns).ravel()
    keys = csr_array((np.vstack(weights).ravel(), coordinates), shape=(len(vectors), anchor_count))
    return _match_keys(keys, count, priority, run)


def _pair_features(keys: csr_array) -> csr_array:
    """Return a column for each pair of features that occurs in a row of `keys`."""
    keys = keys.sorted_indices()
    row_lengths = np.diff(keys.indptr)
    entry_pairs = [
        keys.indptr[:-1][row_lengths > second, None] + (first, second)
        for first, second in combinations(range(PAIRED_KEYS_PER_ITEM), 2)
    ]
    first, second = np.vstack(entry_pairs).T
    pair_ids, columns = np.unique(
        keys.indices[first] * np.int64(keys.shape[1]) + keys.indices[second], return_inverse=True
    )
    coordinates = ragged.get_row_indices(keys.indptr)[first], columns
    return csr_array(
        (np.sqrt(keys.data[first] * keys.data[second]), coordinates), shape=(keys.shape[0], len(pair_ids))
    )


def _match_keys(keys: csr_array, count: int, priority: np.ndarray, run: Run) -> csr_array:
    postings = keep_top_entries(keys.T.tocsr(), MAX_POSTING_LENGTH, run.threads, priority)
    return compute_top_k_product(keys, postings, count, run.threads, column_scale=1 / priority)
