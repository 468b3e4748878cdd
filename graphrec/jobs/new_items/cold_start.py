"""Write vectors and lists for items added between trainings, so that Cypher and the vector index find them too."""

import logging
from collections.abc import Callable
from contextlib import nullcontext
from functools import lru_cache
from typing import Any

import numpy as np

from graphrec.connection import Connection
from graphrec.errors import DatabaseError, GraphRecError, NotFoundError
from graphrec.jobs.new_items.text_encoding import update_text_vectors
from graphrec.models import registry
from graphrec.models.capabilities import HasItemVectors, HasNeighbors, SupportsColdStart
from graphrec.models.fitted import FittedModel
from graphrec.recommend.catalog import Catalog
from graphrec.recommend.new_items import extend_to_new_items
from graphrec.serving import weights
from graphrec.serving.catalog_source import Neo4jCatalogSource
from graphrec.store import text_vectors
from graphrec.store.model_registry import new_item_lists, slots, versions
from graphrec.store.model_registry.lease import acquire_lease
from graphrec.store.read import lookups

logger = logging.getLogger(__name__)

type CatalogGetter = Callable[[object], Catalog]  # takes a catalog version


def embed_new_items(connection: Connection, changed_items: list[str] | None = None) -> None:
    """Encode new or changed text, then update the content-only vectors and lists of every live version.

    Trained vectors are not modified. `changed_items` limits the text that is read; None reads that of all items.
    """
    if encoder := text_vectors.read_encoder(connection.store):
        try:
            update_text_vectors(connection.get_writable_store(), encoder, changed_items)
        except DatabaseError:
            raise
        except GraphRecError as error:  # the items are already stored, and their words still count
            logger.warning("New text was not encoded. %s Then run `graphrec encode`.", error)
    # The models share one read of the items, unless the catalog version changes between them.
    get_catalog = lru_cache(1)(lambda catalog_version: _read_catalog(connection))
    for version in versions.list_models(connection.store):
        try:
            if issubclass(registry.get_model_class(version["kind"]), SupportsColdStart):
                _update_cold_vectors(connection, version["model"], get_catalog)
            if new_item_ids := new_item_lists.read_new_items(connection.store, version, changed_items):
                _update_auxiliary_lists(connection, version["model"], get_catalog, new_item_ids)
        except DatabaseError:
            raise
        except GraphRecError as error:  # a version that cannot be loaded must not fail the ingest
            logger.warning("%s could not embed new items. %s", version["model"], error)


def _load_live_version(
    connection: Connection, name: str, get_catalog: CatalogGetter
) -> tuple[dict[str, Any], FittedModel, Catalog] | None:
    """Call this under the lease: the version or the items may have changed during the wait for it."""
    snapshot = lookups.read_snapshot(connection.store, [], name, registry.DEFAULT_MODEL)
    if snapshot.version_uuid is None:
        return None
    if not (loaded := weights.load_version(connection, snapshot.version_uuid)):
        raise NotFoundError("The live version's saved weights are incomplete.", hint="Train the model again.")
    return *loaded, get_catalog(snapshot.catalog_version)


def _update_auxiliary_lists(
    connection: Connection, name: str, get_catalog: CatalogGetter, item_ids: list[str]
) -> None:
    with acquire_lease(connection.get_writable_store(), name) as lease:
        if not (loaded := _load_live_version(connection, name, get_catalog)):
            return
        metadata, fitted, catalog = loaded
        for kind in new_item_lists.get_neighbor_list_kinds(metadata):
            model, items = extend_to_new_items(fitted.auxiliary_models[kind], catalog)
            assert isinstance(model, HasNeighbors)
            new_item_lists.write_new_item_lists(lease, metadata, kind, items, model.neighbors, item_ids)


def _update_cold_vectors(connection: Connection, name: str, get_catalog: CatalogGetter) -> None:
    with acquire_lease(connection.get_writable_store(), name) as lease:
        if not (loaded := _load_live_version(connection, name, get_catalog)):
            return
        metadata, fitted, catalog = loaded
        model, items = extend_to_new_items(fitted, catalog)
        assert isinstance(model, SupportsColdStart)
        assert isinstance(model, HasItemVectors)
        cold_items = np.flatnonzero(model.get_cold_mask())
        vectors = slots.NodeVectors(
            "Item", [items[item] for item in cold_items], model.get_item_vectors()[cold_items]
        )
        items_without_vector = [items[item] for item in np.flatnonzero(~model.get_embedded_mask())]
        if count := slots.update_item_vectors(lease, metadata["vector"], vectors, items_without_vector):
            logger.info("%s: %d items were given a vector from their attributes.", name, count)


def _read_catalog(connection: Connection) -> Catalog:
    items, hidden, _ = lookups.read_items(connection.store)
    return Catalog(items, hidden, Neo4jCatalogSource(connection, items, lock=nullcontext()))
