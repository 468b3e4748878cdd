"""Graph model scores that Neo4j computes with the queries in `cypher/`, for one lookup or for all items."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from graphrec.data.dataset import Dataset
from graphrec.data.vocabulary import Vocabulary
from graphrec.errors import UsageError
from graphrec.models import registry
from graphrec.models.base import ABSENT, Model, Run
from graphrec.models.baselines.popular import Popular
from graphrec.models.fitted import apply_event_settings
from graphrec.models.graph.base import CypherModel
from graphrec.models.settings import Settings
from graphrec.progress import track_progress
from graphrec.serving.cypher_backed_model import CypherBackedModel, query_neighbor_matrix
from graphrec.store.driver import Store

if TYPE_CHECKING:
    from graphrec.models.graph.metapath.model import MetaPath

# Cypher reads every positive event. The other `events` settings only weight a history, which is done in Python.
UNSUPPORTED_EVENT_SETTINGS = ("types", "min_value", "since", "group")


def create_cypher_model(
    store: Store, kind: str, items: Vocabulary[str], settings: Mapping[str, Any] | None = None
) -> Model:
    """Return a model that scores from the current graph as a trained `kind` would, indexed by `items`."""
    model = check_cypher_support(kind, registry.create_model(kind, settings))
    if kind == "metapath":
        from graphrec.serving import metapath_scoring  # imported late, so that other lookups do not load it

        return metapath_scoring.create_cypher_model(store, cast("MetaPath", model), items)
    return CypherBackedModel(store, model, items)


def create_popularity_model(counts: np.ndarray) -> Model:
    model = Popular(Settings())
    model.popularity = np.where(counts > 0, counts, ABSENT).astype(np.float32)
    return model


def fit_in_database(store: Store, kind: str, model: Model, data: Dataset, run: Run) -> None:
    """Compute `model.neighbors` for every item in Neo4j."""
    model, items = check_cypher_support(kind, model), data.items
    if kind == "metapath":
        from graphrec.serving import metapath_scoring

        data = apply_event_settings(model.settings.events, data)
        metapath_scoring.fit_in_database(store, cast("MetaPath", model), data, run)
        return
    with track_progress("Scoring in Neo4j", len(items), "items") as update_progress:
        model.neighbors = query_neighbor_matrix(store, model, items, items.keys, run.threads, update_progress)


def check_cypher_support(kind: str, model: Model) -> CypherModel:
    """Return `model` if Cypher can compute it with its settings, or else raise `UsageError`."""
    if not isinstance(model, CypherModel):
        raise UsageError(f"{kind} does not run in Cypher.", hint=f"Train it with `graphrec train {kind}`.")
    event_settings = model.settings.events
    for name in UNSUPPORTED_EVENT_SETTINGS:
        if getattr(event_settings, name) != type(event_settings).model_fields[name].default:
            raise UsageError(
                f"Cypher cannot apply events.{name}.", hint=f"Train {kind} with the native engine."
            )
    return model
