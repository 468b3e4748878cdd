"""Score substitutes as a weighted sum of cosines: of the items' content, and of the contexts in which they occur."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.arrays import ragged
from graphrec.data.arrays.matrices import binarize_matrix, filter_entries, replace_values
from graphrec.kernels.neighbors import compute_top_k_product
from graphrec.kernels.pair_products import compute_pair_products
from graphrec.models.base import Run
from graphrec.models.content.features import ContentFeatures
from graphrec.models.embedding.vectors import normalize_rows
from graphrec.models.matrix.truncated_svd import compute_truncated_svd
from graphrec.models.relations.candidates import find_dense_candidates, find_sparse_candidates
from graphrec.models.relations.contexts import Contexts
from graphrec.models.relations.sparse_rows import (
    keep_top_entries,
    normalize_row_norms,
    scale_columns,
    scale_rows,
)

CONTENT_CANDIDATE_COUNT, CONTEXT_CANDIDATE_COUNT = 30, 20  # per item and source
EXPANDED_NEIGHBOR_COUNT = 12  # the neighbors of this many of an item's neighbors are also candidates
EMBEDDING_DIMENSION = 48
MIN_ITEMS_PER_DIMENSION = 8
SVD_EPOCH_COUNT = 2
MIN_SCORE = 1e-4  # a lower one is rounding error

FEATURE_WEIGHT = 0.6
TOPIC_WEIGHT = 0.4
MAX_FEATURE_CONTEXT_WEIGHT = 0.15  # of the mean context embedding of an item's features
# Replaces the exponent 1 of TF-IDF, under which a shared rare word outweighs a shared category.
IDF_EXPONENT = 0.5
FEATURE_CONTEXT_SHRINKAGE = 5  # in items

# Without attributes, content counts less if the items with the nearest content occur in unrelated contexts, as movies
# with similar titles do. The agreement is the mean cosine of their context embeddings.
FULL_AGREEMENT = 0.25
AGREEMENT_NEIGHBOR_COUNT = 5
MIN_AGREEMENT_DEGREE = 5  # the embedding of a rarer item is too noisy
MIN_AGREEMENT_PAIR_COUNT = 1000
MIN_CONTENT_WEIGHT = 0.05


class SimilarityTerm(NamedTuple):
    weight: float
    rows: np.ndarray | csr_array  # one per item, with a norm of at most 1


def score_substitutes(
    content: ContentFeatures | None,
    has_attributes: bool,
    contexts: Contexts,
    priority: np.ndarray,
    count: int,
    run: Run,
) -> csr_array:
    """Return each item's top `count` substitutes, with scores up to 1 that are scaled by their `priority`."""
    degrees = contexts.items.power(2).sum(axis=0)
    matrix = scale_columns(contexts.items, (degrees + 1) ** -0.5)
    max_dimension = np.count_nonzero(degrees) // MIN_ITEMS_PER_DIMENSION + 1
    embeddings = _embed_columns(matrix, min(EMBEDDING_DIMENSION, int(max_dimension)), run)
    shrunk_embeddings = embeddings * np.sqrt(degrees / (degrees + 1), dtype=np.float32)[:, None]
    terms = [SimilarityTerm(contexts.evidence_weight, shrunk_embeddings)]
    candidates = compute_top_k_product(matrix.T.tocsr(), matrix, CONTEXT_CANDIDATE_COUNT, run.threads)
    candidates += find_dense_candidates(embeddings, CONTEXT_CANDIDATE_COUNT, priority, run)
    if content is not None:
        content_candidates, content_terms = _compare_content(content, terms[0], priority, run)
        content_weight = (
            1.0 if has_attributes else _compute_content_weight(content_candidates, embeddings, degrees, run)
        )
        terms += [SimilarityTerm(content_weight * weight, rows) for weight, rows in content_terms]
        candidates += content_candidates
    self_scores = sum(weight * (rows**2).sum(axis=1) for weight, rows in terms)
    scales = priority / (np.max(self_scores, initial=MIN_SCORE) * (1 + MIN_SCORE) * priority.max())

    def score_pairs(pairs: csr_array) -> csr_array:
        products = sum(weight * compute_pair_products(pairs, rows, run.threads) for weight, rows in terms)
        scores = scale_columns(replace_values(pairs, np.asarray(products)), scales)
        return filter_entries(scores, scores.data > MIN_SCORE)

    best = keep_top_entries(score_pairs(candidates), count, run.threads)
    nearest = keep_top_entries(best, EXPANDED_NEIGHBOR_COUNT, run.threads)
    second_neighbors = compute_top_k_product(nearest, best, CONTENT_CANDIDATE_COUNT, run.threads)
    new_pairs = second_neighbors - second_neighbors * binarize_matrix(best)
    return keep_top_entries(best + score_pairs(new_pairs), count, run.threads)


def _embed_columns(matrix: csr_array, dimension: int, run: Run) -> np.ndarray:
    """Return a unit vector per column of `matrix` from a truncated SVD, or zeros for an empty column."""
    columns = np.flatnonzero(np.bincount(matrix.indices))
    if not len(columns):
        return np.zeros((matrix.shape[1], 0), np.float32)
    eigenvalues, eigenvectors = compute_truncated_svd(matrix[:, columns], dimension, SVD_EPOCH_COUNT, run)
    embeddings = np.zeros((matrix.shape[1], len(eigenvalues)), np.float32)
    embeddings[columns] = normalize_rows(eigenvectors * eigenvalues**0.25)
    return embeddings


def _compare_content(
    content: ContentFeatures, context_term: SimilarityTerm, priority: np.ndarray, run: Run
) -> tuple[csr_array, list[SimilarityTerm]]:
    """Return the candidate pairs and the similarity terms of `content`."""
    profiles = content.profiles
    item_counts = np.bincount(profiles.indices, minlength=profiles.shape[1])
    idf = np.log(len(content) / np.maximum(item_counts, 1)).clip(min=1)
    shared_profiles = filter_entries(profiles, item_counts[profiles.indices] > 1)
    profiles_without_idf = normalize_row_norms(scale_columns(shared_profiles, 1 / idf))
    candidates = (
        find_sparse_candidates(shared_profiles, CONTENT_CANDIDATE_COUNT, priority, run)
        + find_sparse_candidates(profiles_without_idf, CONTENT_CANDIDATE_COUNT, priority, run)
        + find_dense_candidates(content.vectors, CONTENT_CANDIDATE_COUNT, priority, run)
    )
    context_weight, context_embeddings = context_term
    incidence = binarize_matrix(shared_profiles)
    norm_sums = incidence.T @ np.linalg.norm(context_embeddings, axis=1)
    feature_contexts = (incidence.T @ context_embeddings) / (norm_sums[:, None] + FEATURE_CONTEXT_SHRINKAGE)
    # The sparse terms are scaled to the sparse part's norm, so the vectors keep their fraction of each item's content.
    sparse_norms = np.sqrt(profiles.power(2).sum(axis=1))
    features = normalize_row_norms(scale_columns(profiles, idf ** (IDF_EXPONENT - 1)))
    topics = _embed_columns(profiles_without_idf.T.tocsr(), EMBEDDING_DIMENSION, run)
    return candidates, [
        SimilarityTerm(FEATURE_WEIGHT, scale_rows(features, sparse_norms)),
        SimilarityTerm(TOPIC_WEIGHT, topics * sparse_norms[:, None]),
        SimilarityTerm(
            min(context_weight, MAX_FEATURE_CONTEXT_WEIGHT), normalize_rows(incidence @ feature_contexts)
        ),
        SimilarityTerm(FEATURE_WEIGHT + TOPIC_WEIGHT, content.vectors),
    ]


def _compute_content_weight(pairs: csr_array, embeddings: np.ndarray, degrees: np.ndarray, run: Run) -> float:
    """Return a weight up to 1 that grows with the mean cosine of the `embeddings` of the content's `pairs`."""
    pairs = keep_top_entries(pairs, AGREEMENT_NEIGHBOR_COUNT, run.threads)
    is_frequent = degrees > MIN_AGREEMENT_DEGREE
    pairs = filter_entries(
        pairs, is_frequent[ragged.get_row_indices(pairs.indptr)] & is_frequent[pairs.indices]
    )
    if pairs.nnz < MIN_AGREEMENT_PAIR_COUNT:
        return 1.0
    agreement = compute_pair_products(pairs, embeddings, run.threads).mean()
    return max(float(np.clip(agreement / FULL_AGREEMENT, 0, 1)) ** 3, MIN_CONTENT_WEIGHT)
