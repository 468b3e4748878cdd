"""The per-process cache of the catalog and the loaded model versions, invalidated by change counters in the graph."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from graphrec import fork
from graphrec.connection import Connection
from graphrec.data.ids import NO_TIME
from graphrec.data.vocabulary import Vocabulary
from graphrec.errors import NotFoundError, format_unknown_name_error
from graphrec.models import registry
from graphrec.models.fitted import FittedModel
from graphrec.recommend.catalog import Catalog
from graphrec.recommend.options import OptionError
from graphrec.recommend.recommender import Recommender
from graphrec.serving import weights
from graphrec.serving.catalog_source import Neo4jCatalogSource
from graphrec.store.model_registry import versions
from graphrec.store.read import lookups
from graphrec.store.read.histories import OPTIONAL_EVENT_FIELDS, NodeIndex
from graphrec.store.read.lookups import ALL_FIELDS, RequiredFields, ServingSnapshot

MINIMAL_EVENT_FIELDS = frozenset({"time", "type"})  # the event fields that rules and all models read

UNTRAINED_DEFAULT_MODEL = "swing"  # Scored in Cypher when no model is named and none is trained.


@dataclass(frozen=True)
class LoadedModel:
    """A model version bound to the current catalog."""

    name: str
    recommender: Recommender
    metadata: dict[str, Any]  # properties of the Version node; empty for an untrained model
    item_nodes: NodeIndex  # maps Neo4j nodes to catalog indices
    main_recommender: Recommender | None = (
        None  # for an auxiliary model: that of the model whose version holds it
    )
    _auxiliary_models: dict[str, "LoadedModel"] = field(default_factory=dict, init=False)

    @property
    def version(self) -> int | None:
        return self.metadata.get("version")

    @property
    def user_recommender(self) -> Recommender:
        """The recommender whose inputs a lookup reads, and which personalizes the lists of seed items."""
        return self.main_recommender or self.recommender

    @cached_property
    def required_fields(self) -> RequiredFields:
        needs_state = "state" in self.user_recommender.model.required_inputs
        is_minimal = self.recommender.needs_minimal_fields and self.user_recommender.needs_minimal_fields
        return RequiredFields(
            MINIMAL_EVENT_FIELDS if is_minimal else OPTIONAL_EVENT_FIELDS,
            self.metadata.get("vector") if needs_state else None,
        )

    def get_auxiliary_model(self, kind: str) -> "LoadedModel | None":
        """Return the auxiliary model `kind` of this version, or None. It is bound to the catalog on first use."""
        fitted = self.recommender.fitted.auxiliary_models.get(kind)
        if fitted and kind not in self._auxiliary_models:
            recommender = Recommender(fitted, self.recommender.catalog)
            self._auxiliary_models[kind] = LoadedModel(
                kind, recommender, self.metadata, self.item_nodes, self.recommender
            )
        return self._auxiliary_models.get(kind)


class CachedCatalog(NamedTuple):
    version: tuple[str | None, int | None]  # the `ServingSnapshot.catalog_version` at which it was read
    catalog: Catalog
    source: Neo4jCatalogSource


class ModelCache:
    """A thread-safe cache of the loaded models and the catalog."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._lock = fork.register_lock(threading.RLock())
        self._cached_catalog: CachedCatalog | None = None
        self._item_nodes = NodeIndex(())
        self._models_by_uuid: dict[str, LoadedModel] = {}
        self._required_fields: dict[str | None, RequiredFields] = {}  # last value for each model name

    def read_snapshot(self, users: list[str], model: str | None) -> tuple[ServingSnapshot, LoadedModel]:
        """Read the histories of `users`, the live version and the catalog version in one round trip.

        Return that snapshot and the model that scores it.
        """
        while True:
            required_fields = self._required_fields.get(model, ALL_FIELDS)
            snapshot = lookups.read_snapshot(
                self.connection.store, users, model, registry.DEFAULT_MODEL, required_fields
            )
            if loaded_model := self._resolve_model(snapshot, model):
                self._required_fields[model] = loaded_model.required_fields
                if required_fields.covers(loaded_model.required_fields):
                    return snapshot, loaded_model
            elif (
                lookups.read_snapshot(self.connection.store, [], model, registry.DEFAULT_MODEL).version_uuid
                == snapshot.version_uuid
            ):
                raise NotFoundError(
                    "The live version's saved weights are incomplete.", hint="Train the model again."
                )

    def _resolve_model(self, snapshot: ServingSnapshot, model: str | None) -> LoadedModel | None:
        with self._lock:
            if self._cached_catalog is None and snapshot.version_uuid:
                self._load_initial_model(snapshot, snapshot.version_uuid)
            catalog = self._get_catalog(snapshot)
            if snapshot.version_uuid is None:
                return self._create_untrained_model(model or UNTRAINED_DEFAULT_MODEL, catalog)
            loaded_model = self._get_trained_model(snapshot.version_uuid, catalog)
            if loaded_model and model not in (None, loaded_model.name):
                return loaded_model.get_auxiliary_model(model)
            return loaded_model

    def _load_initial_model(self, snapshot: ServingSnapshot, uuid: str) -> None:
        """Load the catalog and the weights concurrently, because a one-shot command waits for both."""
        with ThreadPoolExecutor(1) as pool:
            future = pool.submit(weights.load_version, self.connection, uuid)
            catalog = self._get_catalog(snapshot)
            if loaded := future.result():
                self._cache_model(*loaded, catalog)

    def _get_catalog(self, snapshot: ServingSnapshot) -> Catalog:
        if self._cached_catalog is None or self._cached_catalog.version != snapshot.catalog_version:
            items, hidden, self._item_nodes = lookups.read_items(self.connection.store)
            source = Neo4jCatalogSource(self.connection, items, self._lock)
            self._cached_catalog = CachedCatalog(
                snapshot.catalog_version, Catalog(items, hidden, source), source
            )
        self._cached_catalog.source.event_count = snapshot.event_counter
        return self._cached_catalog.catalog

    def _get_trained_model(self, uuid: str, catalog: Catalog) -> LoadedModel | None:
        loaded_model = self._models_by_uuid.get(uuid)
        if loaded_model and loaded_model.recommender.catalog is catalog:
            return loaded_model
        loaded = (
            (loaded_model.metadata, loaded_model.recommender.fitted)
            if loaded_model
            else weights.load_version(self.connection, uuid)
        )
        return self._cache_model(*loaded, catalog) if loaded else None

    def _cache_model(self, metadata: dict[str, Any], fitted: FittedModel, catalog: Catalog) -> LoadedModel:
        loaded_model = LoadedModel(
            metadata["model"], Recommender(fitted, catalog), metadata, self._item_nodes
        )
        self._models_by_uuid = {
            key: other for key, other in self._models_by_uuid.items() if other.name != loaded_model.name
        }
        self._models_by_uuid[metadata["uuid"]] = loaded_model
        return loaded_model

    def _create_untrained_model(self, name: str, catalog: Catalog) -> LoadedModel:
        """Create a model that scores directly from the graph. Raise if `name` requires training."""
        from graphrec.serving import cypher_scoring

        store = self.connection.store
        if name == "popular":
            model = cypher_scoring.create_popularity_model(catalog.get_popularity().counts)
        elif name in registry.CYPHER_MODELS:
            model = cypher_scoring.create_cypher_model(store, name, catalog.items)
        elif name in registry.TRAINABLE_MODELS:
            raise NotFoundError(
                f"{name} is not trained yet.",
                code="model_not_trained",
                field="model",
                hint=f"Run `graphrec train {name}`.",
            )
        else:
            names = {
                *registry.TRAINABLE_MODELS,
                *(version["model"] for version in versions.list_models(store)),
            }
            raise OptionError(f"model: {format_unknown_name_error('model', name, names)}", "model")
        fitted = FittedModel(name, model, catalog.items, Vocabulary([]), NO_TIME)
        return LoadedModel(name, Recommender(fitted, catalog), {}, self._item_nodes)
