"""A model whose neighbor lists Neo4j computes on demand, and the matrix of such lists."""

import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from typing import override

import numpy as np
from scipy.sparse import csr_array

from graphrec import fork
from graphrec.data.vocabulary import Vocabulary
from graphrec.models.base import Model, Queries, Run, Scores, get_default_thread_count
from graphrec.models.graph.base import CypherModel
from graphrec.models.graph.shared_users import log_max_users_cap
from graphrec.progress import ProgressCallback
from graphrec.store import named_queries
from graphrec.store.driver import Record, Store
from graphrec.store.read import neighbor_lists

MAX_ITEMS_PER_QUERY = 8  # small, because Ctrl-C waits for the running queries


class CypherBackedModel(Model):
    """Fetches each seed's neighbor list from Neo4j once, and delegates scoring to the wrapped model."""

    def __init__(self, store: Store, model: CypherModel, items: Vocabulary[str]) -> None:
        super().__init__(model.settings)
        self._store, self._model, self._items = store, model, items
        self._lock = fork.register_lock(threading.Lock())
        self._fetched_mask = np.zeros(len(items), bool)
        self._cached_model: CypherModel | None = None

    @override
    def fit(self, data: object, run: Run) -> None:
        """Do nothing: neighbor lists are read from the graph."""

    def score_similar_items(self, items: np.ndarray) -> Scores:
        return self._ensure_neighbors(items).score_similar_items(items)

    @override
    def score(self, queries: Queries, candidates: csr_array | None = None) -> Scores:
        return self._ensure_neighbors(self._model.get_seed_weights(queries).indices).score(queries)

    @override
    def compute_contributions(self, query: Queries, items: np.ndarray) -> np.ndarray:
        return self._ensure_neighbors(
            self._model.get_seed_weights(query).indices
        ).compute_item_matrix_contributions(query, items)

    def _ensure_neighbors(self, seeds: np.ndarray) -> CypherModel:
        with self._lock:
            if len(missing_seeds := seeds[~self._fetched_mask[seeds]]) or self._cached_model is None:
                model = self._fetch_neighbors(missing_seeds)
                if self._cached_model is not None:
                    model.neighbors = model.neighbors + self._cached_model.neighbors
                self._cached_model, self._fetched_mask[missing_seeds] = model, True
            return self._cached_model

    def _fetch_neighbors(self, seeds: np.ndarray) -> CypherModel:
        ids = [self._items[seed] for seed in np.unique(seeds)]
        model = copy(self._model)  # calls on other threads have other seeds
        model.neighbors = query_neighbor_matrix(
            self._store, model, self._items, ids, get_default_thread_count()
        )
        return model


def query_neighbor_matrix(
    store: Store,
    model: CypherModel,
    items: Vocabulary[str],
    ids: list[str],
    threads: int,
    update_progress: ProgressCallback = lambda count: None,
) -> csr_array:
    """Return the (items, items) matrix with the rows of `ids` filled, and log how many reached `max_users`."""
    records = _query_neighbor_lists(store, model, ids, threads)
    neighbor_matrix, capped_count = build_neighbor_matrix(records, items, update_progress)
    if capped_count:
        log_max_users_cap(capped_count, model.get_cypher_parameters()["max_users"])
    return neighbor_matrix


def _query_neighbor_lists(store: Store, model: CypherModel, ids: list[str], threads: int) -> Iterator[Record]:
    """Yield the neighbor list of each of `ids`. Hidden items are kept, as in a trained model: rules apply later."""
    query = named_queries.load_query(model.cypher_query_name)
    inputs = query.resolve_inputs(
        model.get_cypher_parameters() | {"n": model.settings.neighbors, "hidden": True}
    )
    batch_size = min(MAX_ITEMS_PER_QUERY, len(ids) // (4 * threads) + 1)
    batches = (
        [inputs | {"item": id} for id in ids[start : start + batch_size]]
        for start in range(0, len(ids), batch_size)
    )
    with ThreadPoolExecutor(threads) as pool:
        for records in pool.map(lambda batch: neighbor_lists.read_per_item(store, query, batch), batches):
            yield from records


def build_neighbor_matrix(
    records: Iterable[Record], items: Vocabulary[str], update_progress: ProgressCallback
) -> tuple[csr_array, int]:
    """Return the (items, items) matrix of the neighbor lists in `records`, and the number of capped lists."""
    rows, columns, scores, capped_count = [np.empty(0, np.int32)], [np.empty(0, np.int32)], [np.empty(0)], 0
    for record in records:
        neighbor_indices = items.get_indices(record["others"])
        in_catalog = neighbor_indices >= 0  # an item may have been added since the catalog was read
        rows.append(np.full(in_catalog.sum(), items.get_index(record["item"]), np.int32))
        columns.append(neighbor_indices[in_catalog])
        scores.append(np.array(record["scores"], float)[in_catalog])
        capped_count += bool(record["capped"])
        update_progress(1)
    entries = np.concatenate(scores), (np.concatenate(rows), np.concatenate(columns))
    return csr_array(entries, shape=(len(items),) * 2), capped_count
