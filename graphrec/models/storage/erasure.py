"""Removes erased users' histories and attribute values from a saved model."""

from collections.abc import Set

import numpy as np

from graphrec.data.dataset import Attribute
from graphrec.models import registry
from graphrec.models.capabilities import HoldsHistories, HoldsUserAttributes
from graphrec.models.storage.conversion import get_field_values, restore_model
from graphrec.models.storage.encoding import decode_file, encode_file
from graphrec.models.storage.migrations import migrate_model

# Replaces an erased value in the vocabulary, so that the other attributes keep their indices.
ERASED_VALUE = ""


def erase_user_data(saved: bytes, event_orders: np.ndarray, attributes: Set[Attribute]) -> bytes | None:
    """Return `saved` without `attributes` and the histories that `event_orders` mark, or None if it has neither."""
    file = decode_file(saved)
    migrate_model(file.model)
    indices = np.flatnonzero([attribute in attributes for attribute in file.attributes])
    is_changed = bool(len(indices))
    for stored in file.model.iter_models():
        # No other kind's class is imported, so erasure needs no extra.
        if stored.kind in registry.HISTORY_KINDS | registry.USER_ATTRIBUTE_KINDS:
            model = restore_model(stored)
            if isinstance(model, HoldsHistories):
                is_changed |= model.erase_histories(event_orders)
            if isinstance(model, HoldsUserAttributes) and len(indices):
                model.erase_attributes(indices, file.attributes)
            stored.fields = get_field_values(model)
    for index in indices:
        file.attributes[index] = (file.attributes[index][0], ERASED_VALUE)
    return encode_file(file) if is_changed else None
