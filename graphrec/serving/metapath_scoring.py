"""Meta-path scores that Neo4j computes with `cypher/metapath.cypher`, for one lookup or for all items."""

from collections.abc import Mapping
from copy import copy
from itertools import chain
from typing import Any, override
from weakref import WeakKeyDictionary

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.dataset import Dataset
from graphrec.data.metapath_graph import MetaPathGraph
from graphrec.data.metapaths import MetaPathSchema, PathStep, PathSteps, StepCardinality, format_path
from graphrec.data.vocabulary import Vocabulary
from graphrec.errors import UsageError
from graphrec.models.base import Model, Run, get_default_thread_count
from graphrec.models.graph.metapath.measures import count_user_steps
from graphrec.models.graph.metapath.model import MetaPath, log_max_degree_cap
from graphrec.models.graph.metapath.settings import MetaPathSettings
from graphrec.parallel import run_chunks
from graphrec.progress import ProgressCallback, track_progress
from graphrec.serving.cypher_backed_model import CypherBackedModel, build_neighbor_matrix
from graphrec.store import named_queries
from graphrec.store.driver import Store
from graphrec.store.read import neighbor_lists, path_schema

# The items of one query share the norms of the target vectors, which are most of the work.
MAX_ITEMS_PER_QUERY = 24

# Per catalog, which is replaced on change: the attribute and link counts, and the fan-out of each step.
_fanout_cache: WeakKeyDictionary[Vocabulary[str], tuple[tuple[int, int], dict[PathStep, StepCardinality]]] = (
    WeakKeyDictionary()
)


def create_cypher_model(store: Store, model: MetaPath, items: Vocabulary[str]) -> Model:
    """Wrap the unfitted `model`, so that it scores from the current graph as if trained with `learn=false`."""
    path_weights = {
        path: weight
        for path, weight in model.settings.resolve_path_weights(_read_path_schema(store, items)).items()
        if weight
    }
    if any(map(count_user_steps, path_weights)):
        raise UsageError(
            "An untrained metapath model cannot score a path from a user.",
            hint="Train metapath, or run `graphrec cypher metapath`.",
        )
    model.set_paths(path_weights, [])
    return CypherBackedMetaPath(store, model, items, path_weights)


def fit_in_database(store: Store, model: MetaPath, data: Dataset, run: Run) -> None:
    """Fit `model`, with Neo4j computing the neighbor list of every item."""
    path_weights = model.fit_path_weights(MetaPathGraph(data), run)
    with track_progress("Scoring in Neo4j", len(data.items), "items") as update_progress:
        model.neighbors, _ = _query_neighbor_matrix(
            store, model, path_weights, data.items, data.items.keys, run.threads, update_progress
        )


def resolve_query_inputs(store: Store, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Return `inputs` with its paths validated against the graph schema, or derived from it if there are none."""
    path_settings = {name: value for name, value in inputs.items() if name in ("paths", "weights", "measure")}
    if isinstance(path_settings.get("weights"), int | float):
        path_settings["weights"] = [path_settings["weights"]]
    schema = path_schema.build_path_schema(
        path_schema.read_fan_outs(store), path_schema.count_relationships(store)
    )
    return {
        **inputs,
        **_format_path_inputs(MetaPathSettings.parse(path_settings).resolve_path_weights(schema)),
    }


class CypherBackedMetaPath(CypherBackedModel):
    _model: MetaPath

    def __init__(
        self, store: Store, model: MetaPath, items: Vocabulary[str], path_weights: dict[PathSteps, float]
    ) -> None:
        super().__init__(store, model, items)
        self._path_weights = path_weights

    @override
    def _fetch_neighbors(self, seeds: np.ndarray) -> MetaPath:
        ids = [self._items[seed] for seed in np.unique(seeds)]
        model = copy(self._model)  # calls on other threads have other seeds
        model.neighbors, capped_count = _query_neighbor_matrix(
            self._store, model, self._path_weights, self._items, ids, get_default_thread_count()
        )
        if capped_count and model.settings.max_degree:
            log_max_degree_cap(model.settings.max_degree)
        return model


def _read_path_schema(store: Store, items: Vocabulary[str]) -> MetaPathSchema:
    sizes = path_schema.count_relationships(store)
    cache_key = sizes["HAS"], sizes["LINKED"]
    if items not in _fanout_cache or _fanout_cache[items][0] != cache_key:
        _fanout_cache[items] = cache_key, path_schema.read_fan_outs(store)
    return path_schema.build_path_schema(_fanout_cache[items][1], sizes)


def _format_path_inputs(path_weights: dict[PathSteps, float]) -> dict[str, Any]:
    return {"paths": [format_path(path) for path in path_weights], "weights": list(path_weights.values())}


def _query_neighbor_matrix(
    store: Store,
    model: MetaPath,
    path_weights: dict[PathSteps, float],
    items: Vocabulary[str],
    ids: list[str],
    threads: int,
    update_progress: ProgressCallback = lambda count: None,
) -> tuple[csr_array, int]:
    """Return the (items, items) matrix with the rows of `ids` filled, and how many of them reached a capped hub."""
    query = named_queries.load_query(model.cypher_query_name)
    inputs = query.resolve_inputs(
        model.get_cypher_parameters() | _format_path_inputs(path_weights) | {"history": None}
    )
    batch_size = min(MAX_ITEMS_PER_QUERY, len(ids) // threads + 1)
    batches = [ids[start : start + batch_size] for start in range(0, len(ids), batch_size)]
    record_batches = run_chunks(
        lambda batch: neighbor_lists.read_unaggregated(store, query, inputs | {"items": batch}),
        batches,
        threads,
    )
    return build_neighbor_matrix(chain.from_iterable(record_batches), items, update_progress)
