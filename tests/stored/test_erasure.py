"""`forget` removes a user's attribute values from every model that the released version saved."""

import numpy as np
import pytest

from graphrec.models import registry
from graphrec.models.capabilities import HoldsHistories, HoldsUserAttributes
from graphrec.models.fitted import FittedModel
from graphrec.models.storage.encoding import decode_file
from graphrec.store.model_registry import versions
from tests.stored import export


def test_erasure_lists_every_kind_that_holds_user_data():
    def find_kinds(protocol):
        return {kind for kind in registry.MODELS if issubclass(registry.get_model_class(kind), protocol)}

    assert find_kinds(HoldsHistories) == registry.HISTORY_KINDS
    assert find_kinds(HoldsUserAttributes) == registry.USER_ATTRIBUTE_KINDS


def load_weights(store):
    return {
        (name, version): versions.load_version(store, uuid)[1]
        for name, version, uuid in versions.list_retained_versions(store)
    }


def find_models_with_rows(weights, attribute_count, indices):
    """Return the kinds that have a non-zero row at `indices` in a float array with a row for each attribute."""
    return {
        stored.kind
        for saved in weights.values()
        for stored in decode_file(saved).model.iter_models()
        for value in stored.fields.values()
        if isinstance(value, np.ndarray) and value.dtype.kind == "f" and len(value) == attribute_count
        if value[indices].any()
    }


def test_forget_erases_unique_attributes_from_every_released_model(g):
    store, fixture = g.connection.store, export.read_fixture(export.ALL_MODELS_FIXTURE)
    export.import_graph(store, fixture)
    weights_before = load_weights(store)
    attributes = FittedModel.from_bytes(weights_before["fm", 1]).attributes
    indices = attributes.get_indices(export.UNIQUE_ATTRIBUTES.items())
    assert find_models_with_rows(weights_before, len(attributes), indices) == {"fm", "two-tower"}

    g.forget(export.UNIQUE_USER)

    weights_after = load_weights(store)
    assert weights_after.keys() == weights_before.keys()
    stored_bytes = b"".join(record[0] for record in store.read("MATCH (w:Weights) RETURN w.data"))
    assert [value for value in export.UNIQUE_ATTRIBUTES.values() if value.encode() in stored_bytes] == []
    assert b"Umbrella" in stored_bytes
    assert find_models_with_rows(weights_after, len(attributes), indices) == set()
    before, after = (
        FittedModel.from_bytes(weights["typed-users", 1]).model for weights in (weights_before, weights_after)
    )
    assert (
        0 < len(before.type_keys) - len(after.type_keys) <= 6
    )  # at most one type for each of the user's events
    assert before.bucket_vectors.any(axis=1).sum() - after.bucket_vectors.any(axis=1).sum() == 2
    before, after = (
        FittedModel.from_bytes(weights["user-paths", 1]).model for weights in (weights_before, weights_after)
    )
    assert before.user_matrices.count_nonzero() - after.user_matrices.count_nonzero() == 6

    # Only the models that scored with the user's own history may change.
    unaffected_models = [
        name
        for (name, _), saved in weights_after.items()
        if not any(stored.kind in registry.HISTORY_KINDS for stored in decode_file(saved).model.iter_models())
    ]
    assert len(unaffected_models) > 60
    for query, scores in export.collect_scores(g, unaffected_models).items():
        if query in fixture["answers"] and not query.endswith(".cypher"):
            assert scores == pytest.approx(fixture["answers"][query], rel=1e-4, abs=1e-5), query
