"""Similarity between each slate entry and the user's history, by embeddings, attributes and numeric columns."""

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.arrays import ragged
from graphrec.data.events import Events
from graphrec.data.slates import Slates
from graphrec.models.airbnb.search_ranker.history_features import (
    FeatureColumns,
    SlateHistories,
    compute_row_means,
    compute_slate_means,
)
from graphrec.models.embedding.vectors import normalize_rows


def gather_rows(matrix: np.ndarray, items: np.ndarray, fill_value: float) -> np.ndarray:
    """Return `matrix[items]`, with `fill_value` for items that are newer than `matrix`."""
    rows = matrix.take(items, axis=0, mode="clip")
    rows[items >= len(matrix)] = fill_value
    return rows


def compute_cosines(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the cosine of each pair of unit rows, or NaN where either row is zero."""
    products = np.einsum("ij,ij->i", left, right)
    return np.where(products != 0, products, np.nan)


def compute_set_similarity(
    set_events: Events, slates: Slates, entry_vectors: np.ndarray, vectors: np.ndarray, markets: np.ndarray
) -> np.ndarray:
    """Average each history's `set_events` per market, and return each entry's maximum cosine to those centroids.

    `entry_vectors` must be unit vectors. A history with no event in `set_events` gives NaN.
    """
    set_events = set_events.filter_by_mask(set_events.item < len(vectors))
    max_cosines = np.full(len(slates.item), np.nan, np.float32)
    if not len(set_events):
        return max_cosines
    market_count = int(markets[set_events.item].max()) + 1
    keys, group = np.unique(
        set_events.row.astype(np.int64) * market_count + markets[set_events.item], return_inverse=True
    )
    items, column = np.unique(set_events.item, return_inverse=True)
    centroids = normalize_rows(
        ragged.build_incidence_matrix(group, column, (len(keys), len(items))) @ normalize_rows(vectors[items])
    )
    indptr = ragged.compute_indptr(keys // market_count, len(slates))
    centroid_starts, centroid_counts = indptr[slates.row], np.diff(indptr)[slates.row]
    for offset in range(centroid_counts.max(initial=0)):
        entry_indices = np.flatnonzero(centroid_counts > offset)
        max_cosines[entry_indices] = np.fmax(
            max_cosines[entry_indices],
            compute_cosines(entry_vectors[entry_indices], centroids[centroid_starts[entry_indices] + offset]),
        )
    return max_cosines


def compute_embedding_features(
    histories: SlateHistories, vectors: np.ndarray, markets: np.ndarray
) -> FeatureColumns:
    """Return the similarity to each of the Airbnb paper's recent event sets, and to the older clicks."""
    entry_vectors = normalize_rows(gather_rows(vectors, histories.slates.item, 0))
    event_masks = histories.get_event_masks() | {"old_click": histories.click_mask & ~histories.recent_mask}
    return {
        f"{name}_similarity": compute_set_similarity(
            histories.events.filter_by_mask(mask), histories.slates, entry_vectors, vectors, markets
        )
        for name, mask in event_masks.items()
    }


def compute_attribute_match(histories: SlateHistories, attributes: csr_array) -> np.ndarray:
    """Return the mean number of attributes that each entry shares with the items that its user clicked."""
    item_count, slates = attributes.shape[0], histories.slates
    clicks = histories.events.filter_by_mask(histories.click_mask & (histories.events.item < item_count))
    click_matrix = ragged.build_incidence_matrix(clicks.row, clicks.item, (len(slates), item_count))
    known_entries = np.flatnonzero(slates.item < item_count)
    indptr, attribute_entries = ragged.gather_rows(attributes.indptr, slates.item[known_entries])
    entry = known_entries[ragged.get_row_indices(indptr)]
    if not len(entry):
        return np.zeros(len(slates.item))
    shared_counts = (click_matrix @ attributes).sorted_indices()[
        slates.row[entry], attributes.indices[attribute_entries]
    ]
    return (
        np.bincount(entry, shared_counts, len(slates.item))
        / np.maximum(np.diff(click_matrix.indptr), 1)[slates.row]
    )


def compute_numeric_features(
    histories: SlateHistories, names: list[str], numeric_matrix: np.ndarray, use_positions: bool
) -> FeatureColumns:
    """Return each numeric column, and its differences from the means of the slate, recent clicks and all clicks."""
    slates, features = histories.slates, {}
    entry_values = gather_rows(numeric_matrix, slates.item, np.nan).T
    for column, name in enumerate(names):
        features[f"item.{name}"] = entry_values[column]
        differences = entry_values[column] - compute_slate_means(slates, entry_values[column])
        features[f"item.{name}_vs_list"] = differences if use_positions else np.zeros(len(differences))
    for label, mask in (
        ("recent", histories.click_mask & histories.recent_mask),
        ("history", histories.click_mask),
    ):
        clicks = histories.events.filter_by_mask(mask)
        for name, candidate_values, clicked_values in zip(
            names, entry_values, gather_rows(numeric_matrix, clicks.item, np.nan).T, strict=True
        ):
            features[f"item.{name}_vs_{label}"] = (
                candidate_values - compute_row_means(clicks.row, clicked_values, len(slates))[slates.row]
            )
    return features
