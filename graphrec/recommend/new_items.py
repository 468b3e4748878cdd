"""Extend a fitted model to the catalog items that it was not trained on, using their content."""

import numpy as np

from graphrec.data.dataset import build_attribute_matrix
from graphrec.data.item_content import ItemContent, ItemText, NewItems, build_vector_columns
from graphrec.data.vocabulary import Vocabulary
from graphrec.models.base import Model
from graphrec.models.capabilities import (
    HasItemVectors,
    SupportsColdStart,
    SupportsContentColdStart,
    SupportsNewItems,
    SupportsNumericColdStart,
)
from graphrec.models.fitted import FittedModel
from graphrec.recommend.catalog import Catalog


def find_cold_items(fitted: FittedModel, catalog: Catalog) -> list[str]:
    """Return the ids of the items whose content the model needs: those without a trained vector, then the new ones.

    The list is empty if the model uses no content, or the catalog cannot provide any.
    """
    model = fitted.model
    if not catalog.source.has_attributes:
        return []
    if isinstance(model, SupportsColdStart) and isinstance(model, HasItemVectors):
        untrained_indices = np.flatnonzero(model.get_cold_mask() | ~model.get_embedded_mask())
        return [fitted.items[index] for index in untrained_indices] + _find_new_items(fitted, catalog)
    if isinstance(model, SupportsNewItems) and model.accepts_new_items():
        return _find_new_items(fitted, catalog)
    return []


def get_numeric_field_names(model: Model) -> list[str]:
    """Return the catalog fields that `model` reads to embed a cold item, besides its attributes."""
    return model.get_numeric_columns() if isinstance(model, SupportsNumericColdStart) else []


def extend_to_new_items(fitted: FittedModel, catalog: Catalog) -> tuple[Model, Vocabulary[str]]:
    """Return the model extended to the cold items, and its item vocabulary. New items are appended."""
    model = fitted.model
    if not (cold_items := find_cold_items(fitted, catalog)):
        return model, fitted.items
    items = Vocabulary(fitted.items.keys + [item for item in cold_items if item not in fitted.items])
    if not isinstance(model, SupportsColdStart):
        assert isinstance(model, SupportsNewItems)
        content = _read_content(fitted, catalog, cold_items, Vocabulary(cold_items))
        return model.with_new_items(NewItems(items, content)), items
    if isinstance(model, SupportsContentColdStart):
        return model.with_content(_read_content(fitted, catalog, cold_items, items)), items
    attributes = build_attribute_matrix(items, fitted.attributes, catalog.source.read_attributes(cold_items))
    if isinstance(model, SupportsNumericColdStart):
        numeric_columns = catalog.get_numeric_columns(items, model.get_numeric_columns())
        return model.with_catalog(attributes, numeric_columns), items
    return model.with_catalog(attributes), items


def _find_new_items(fitted: FittedModel, catalog: Catalog) -> list[str]:
    if catalog.items.keys == fitted.items.keys:
        return []
    return [item for item in catalog.items if item not in fitted.items]


def _read_content(
    fitted: FittedModel, catalog: Catalog, item_ids: list[str], items: Vocabulary[str]
) -> ItemContent:
    """Return a row for each of `items`. Only those of `item_ids` are read."""
    properties = catalog.source.read_item_properties(item_ids)
    return ItemContent(
        build_attribute_matrix(items, fitted.attributes, catalog.source.read_attributes(item_ids)),
        ItemText.from_rows(items, properties.text_rows),
        build_vector_columns(items, properties.vector_rows),
    )
