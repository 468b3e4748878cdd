"""An approximate nearest neighbor (ANN) index over the item vectors of a large catalog.

It is a faiss inverted file (IVF): items are assigned to k-means clusters, and a search probes the top-scoring
clusters. Training sets `nprobe` to the smallest value that reaches `TARGET_RECALL` on sampled queries.
"""

import logging
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, override

import numpy as np

from graphrec import progress
from graphrec.data.arrays import dense
from graphrec.data.arrays.top_k import partition_top_k
from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.models.base import Queries, Run
from graphrec.models.capabilities import HasItemFactors, QueryEmbeddings
from graphrec.models.fitted import FittedModel
from graphrec.recommend import top_k
from graphrec.recommend.retrieval import approximate
from graphrec.recommend.retrieval.mips import MipsIndex
from graphrec.recommend.retrieval.query_batch import SimilarItemBatch

logger = logging.getLogger(__name__)

MIN_ITEM_COUNT = 100_000  # below this, the exact pass takes under a millisecond
TARGET_RECALL = 0.995  # a margin over 0.99, for queries outside the calibration sample
CALIBRATION_QUERY_COUNT = 400
MAX_PROBED_FRACTION = 0.25  # of the clusters; above it, exact scoring is as fast
ALWAYS_SCORED_FRACTION = 0.005  # of the items
TRAINING_ITEMS_PER_CLUSTER = 40
KMEANS_ITERATIONS = 8
ADD_BATCH_SIZE = 50_000
SIMD_WIDTH = 16  # faiss's fastest code path needs a dimension that is a multiple of this
VECTOR_CHANGE_TOLERANCE = (
    1e-4  # a larger difference in any component marks a vector as changed since indexing
)


class AnnIndex:
    def __init__(self, ivf_index: Any, model: HasItemFactors, indexed_model: HasItemFactors) -> None:
        """`ivf_index` contains the items of `indexed_model`.

        Two sets of items are always scored: those that `model` added or changed, and those with the highest score
        bounds, which can reach a list from a low-scoring cluster.
        """
        self.ivf_index, self.model = ivf_index, model
        self.vectors, bias = model.get_item_factors()
        self.bias = np.zeros(len(self.vectors), np.float32) if bias is None else bias
        score_bounds = np.sqrt(np.einsum("ij,ij->i", self.vectors, self.vectors)) + self.bias
        always_scored = score_bounds.argsort()[-int(ALWAYS_SCORED_FRACTION * len(score_bounds)) :]
        if model is not indexed_model:
            old_vectors, new_vectors = indexed_model.get_item_vectors(), model.get_item_vectors()
            changed_items = np.flatnonzero(
                (abs(new_vectors[: len(old_vectors)] - old_vectors) > VECTOR_CHANGE_TOLERANCE).any(axis=1)
            )
            always_scored = np.union1d(
                always_scored, np.append(changed_items, np.arange(len(old_vectors), len(new_vectors)))
            )
        self.always_scored_items = always_scored[model.get_embedded_mask()[always_scored]]
        self.always_scored_matrix = np.column_stack(
            (self.vectors[self.always_scored_items], self.bias[self.always_scored_items])
        )

    @classmethod
    def load(cls, fitted: FittedModel, model: HasItemFactors) -> "AnnIndex":
        import faiss

        assert fitted.ann_index is not None and isinstance(fitted.model, HasItemFactors)  # noqa: PT018
        return cls(faiss.deserialize_index(fitted.ann_index), model, fitted.model)

    def create_search(self, query_embeddings: QueryEmbeddings) -> approximate.CandidateSearch:
        """Return a candidate search. The index is quantized to 8 bits, so its results are rescored exactly."""
        padded_queries = _pad_vectors(query_embeddings.vectors, query_embeddings.bias_weights)

        def search(row: int, count: int) -> tuple[np.ndarray, np.ndarray]:
            neighbors = self.ivf_index.search(padded_queries[row, None], min(count, len(self.vectors)))[1][0]
            [scores] = dense.compute_dot_products(
                np.append(query_embeddings.vectors[row], query_embeddings.bias_weights[row])[None],
                self.always_scored_matrix,
            )
            top_indices = partition_top_k(scores, min(count, len(scores)))
            items = np.union1d(neighbors[neighbors >= 0], self.always_scored_items[top_indices])
            items = items[self.model.get_embedded_mask()[items] & query_embeddings.is_scorable[row]]
            return items, self.vectors[items] @ query_embeddings.vectors[row] + self.bias[
                items
            ] * query_embeddings.bias_weights[row]

        return search


@dataclass(frozen=True, eq=False)
class AnnRetriever(approximate.ApproximateRetriever):
    """Takes its candidates from the index."""

    index: AnnIndex

    @override
    def create_candidate_search(self) -> approximate.CandidateSearch:
        return self.index.create_search(self.batch.embed_queries())


def is_faiss_installed() -> bool:
    """Return whether faiss is installed. On a platform that it has no build for, lookups score every item."""
    return find_spec("faiss") is not None


def build_index(fitted: FittedModel, data: Dataset, run: Run) -> np.ndarray | None:
    """Return a serialized index of the model's items, or None if an index would not speed up lookups."""
    model = fitted.model
    if (
        not model.has_dot_product_score
        or not isinstance(model, HasItemFactors)
        or model.get_embedded_mask().sum() < MIN_ITEM_COUNT
    ):
        return None
    if not is_faiss_installed():
        return None
    import faiss

    faiss.omp_set_num_threads(run.threads)
    index = AnnIndex(_train_ivf_index(model, run.seed), model, model)
    exact_index = MipsIndex(model)
    query_sets = [
        (query_embeddings, blocked, _retrieve_exact_lists(exact_index, query_embeddings, blocked))
        for query_embeddings, blocked in _sample_query_sets(index, fitted, data, run)
    ]
    while (recall := min(_measure_recall(index, *query_set) for query_set in query_sets)) < TARGET_RECALL:
        index.ivf_index.nprobe += 1 + index.ivf_index.nprobe // 3
        if index.ivf_index.nprobe > MAX_PROBED_FRACTION * index.ivf_index.nlist:
            logger.info(
                "No ANN index was built: the vectors are too evenly spread, so lookups score every item."
            )
            return None
    probe_summary = f"{index.ivf_index.nprobe} of {index.ivf_index.nlist:,} index clusters"
    logger.info(f"Lookups search {probe_summary}, with a recall of {recall:.1%} on sampled queries.")
    return faiss.serialize_index(index.ivf_index)


def _pad_vectors(vectors: np.ndarray, last_column: np.ndarray) -> np.ndarray:
    matrix = np.zeros((len(vectors), (vectors.shape[1] // SIMD_WIDTH + 1) * SIMD_WIDTH), np.float32)
    matrix[:, : vectors.shape[1]], matrix[:, -1] = vectors, last_column
    return matrix


def _train_ivf_index(model: HasItemFactors, seed: int) -> Any:
    import faiss

    item_vectors, bias = model.get_item_factors()
    items = np.flatnonzero(model.get_embedded_mask())

    def get_padded_vectors(batch: np.ndarray) -> np.ndarray:
        return _pad_vectors(item_vectors[batch], np.zeros(len(batch)) if bias is None else bias[batch])

    cluster_count = int(2 * len(items) ** 0.5)
    training_vectors = get_padded_vectors(
        np.random.default_rng(seed).permutation(items)[: TRAINING_ITEMS_PER_CLUSTER * cluster_count]
    )
    quantizer = faiss.IndexFlatL2(width := training_vectors.shape[1])
    ivf_index = faiss.IndexIVFScalarQuantizer(
        quantizer, width, cluster_count, faiss.ScalarQuantizer.QT_8bit, faiss.METRIC_INNER_PRODUCT
    )
    ivf_index.cp.spherical = False
    ivf_index.cp.niter = KMEANS_ITERATIONS
    ivf_index.cp.min_points_per_centroid = 1
    with progress.track_progress("Indexing the vectors", len(items), "items") as update_progress:
        ivf_index.train(training_vectors)
        for batch in np.split(items, range(ADD_BATCH_SIZE, len(items), ADD_BATCH_SIZE)):
            ivf_index.add_with_ids(get_padded_vectors(batch), batch)
            update_progress(len(batch))
    # Items are assigned to centroids by L2 distance, but queries probe them by inner product.
    quantizer.metric_type = faiss.METRIC_INNER_PRODUCT
    return ivf_index


def _sample_query_sets(
    index: AnnIndex, fitted: FittedModel, data: Dataset, run: Run
) -> list[tuple[QueryEmbeddings, Events]]:
    """Return one query set for each kind of lookup, with the events that block items from its lists."""
    rng, model = np.random.default_rng(run.seed), index.model
    items = rng.choice(np.flatnonzero(model.get_embedded_mask()), CALIBRATION_QUERY_COUNT)
    single_item_histories = Events.from_items(items, len(index.vectors), one_row_per_item=True)
    step = max(len(data.users) // CALIBRATION_QUERY_COUNT, 1)
    histories = data.map_partitions(
        lambda partition: partition.events.select_rows(np.arange(0, partition.events.n_rows, step))
    )
    history_sets = (
        [single_item_histories, Events.concatenate(histories, len(index.vectors))]
        if len(data.events)
        else [single_item_histories]
    )
    query_sets = [
        (model.embed_queries(fitted.preprocess_queries(Queries(events))), events) for events in history_sets
    ]
    if fitted.model.has_unit_item_factors:
        query_sets.append((SimilarItemBatch(fitted.model, items).embed_queries(), single_item_histories))
    return query_sets


def _retrieve_exact_lists(
    index: MipsIndex, query_embeddings: QueryEmbeddings, blocked: Events
) -> top_k.RankedLists:
    all_allowed = np.ones(blocked.n_items, bool)
    return top_k.take_top(
        index.search(query_embeddings, all_allowed, blocked, approximate.MAX_APPROXIMATE_RANKS),
        blocked.n_rows,
        approximate.MAX_APPROXIMATE_RANKS,
    )


def _measure_recall(
    index: AnnIndex, query_embeddings: QueryEmbeddings, blocked: Events, exact_lists: top_k.RankedLists
) -> float:
    """Return the lower of the mean recalls at 10 and at `MAX_APPROXIMATE_RANKS`. A tied item counts as a hit."""
    search, recalls = index.create_search(query_embeddings), [(1.0, 1.0)]
    for row in np.flatnonzero(exact_lists.scored_counts == approximate.MAX_APPROXIMATE_RANKS).tolist():
        blocked_items = blocked.item[blocked.indptr[row] : blocked.indptr[row + 1]]
        items, scores = search(row, approximate.get_candidate_count(blocked_items))
        scores = scores[~np.isin(items, blocked_items)]
        thresholds = {n: exact_lists.scores[row, n - 1] for n in (10, approximate.MAX_APPROXIMATE_RANKS)}
        short_recall, long_recall = (
            min((scores >= threshold - 1e-5).sum() / n, 1) for n, threshold in thresholds.items()
        )
        recalls.append((short_recall, long_recall))
    return float(np.mean(recalls, axis=0).min())
