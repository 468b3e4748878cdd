"""Report the graph's contents and live models, and roll a model back to its previous version."""

from typing import Any

from graphrec.connection import Connection
from graphrec.errors import NotFoundError, UsageError, format_unknown_name_error
from graphrec.jobs.new_items.cold_start import embed_new_items
from graphrec.models import registry
from graphrec.store.mapping.discovery import suggest_sync_command
from graphrec.store.mapping.state import read_mappings
from graphrec.store.model_registry import versions
from graphrec.store.read import lookups

_VERSION_KEYS = (
    "model",
    "kind",
    "version",
    "previous",
    "trained",
    "seed",
    "engine",
    "cut",
    "settings",
    "counts",
    "metrics",
)


def get_status(connection: Connection) -> dict[str, Any]:
    """Return the graph's counts, and the live version of each trained model."""
    store = connection.store
    models = [
        {name: version.get(name) for name in (*_VERSION_KEYS, "vector", "index", "neighbors", "scores")}
        for version in versions.list_models(store)
    ]
    counts = lookups.read_counts(store)
    return counts | {
        "fields": sorted(lookups.read_field_names(store)),
        "models": models,
        "mappings": [mapping.pattern.format() for mapping in read_mappings(store)],
        "sync_command": None if counts["events"] else suggest_sync_command(store),
    }


def roll_back_model(connection: Connection, model: str | None) -> dict[str, Any]:
    """Make the previous version of `model` live again. `model` may be None if only one model is trained."""
    trained_names = [version["model"] for version in versions.list_models(connection.store)]
    if not trained_names or (model in registry.TRAINABLE_MODELS and model not in trained_names):
        raise NotFoundError(
            f"Cannot roll back: {model} has no published version."
            if model
            else "Cannot roll back: no model has a published version."
        )
    if model is None and len(trained_names) > 1:
        raise UsageError(f"Specify which model to roll back: {', '.join(trained_names)}.")
    model = model or trained_names[0]
    if model not in trained_names:
        raise UsageError(format_unknown_name_error("model", model, trained_names))
    version, replaced_version = versions.roll_back_model(connection.get_writable_store(), model)
    embed_new_items(connection)
    return {"model": model, "version": version, "replaced": replaced_version}
