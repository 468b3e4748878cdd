"""Resolves the roles in Airbnb's models, such as market and booking, to attributes, columns and event types."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.arrays import ragged
from graphrec.data.dataset import Dataset
from graphrec.data.event_types import AUTO_BOOKING_TYPES
from graphrec.data.events import Events
from graphrec.errors import GraphRecError, UsageError, format_unknown_name_error
from graphrec.models.settings import EventType, ListSetting

AttributeNamesSetting = Literal["auto"] | ListSetting[str] | None
EventTypesSetting = Literal["auto"] | ListSetting[EventType] | None
type AttributeSpan = Sequence[int]  # the [start, stop) attribute indices of one kind

# The names that `auto` matches, in priority order, ignoring case and punctuation.
MARKET_ALIASES = "market destination city region category categoryid department genre genres"
LISTING_TYPE_ALIASES = "roomtype propertytype type kind"
PRICE_ALIASES = "price pricepernight priceband"
LATITUDE_ALIASES, LONGITUDE_ALIASES = "latitude lat", "longitude lon lng long"
BOOKING_ALIASES = " ".join(AUTO_BOOKING_TYPES)
REJECTION_ALIASES = "reject rejected"


class InsufficientDataError(GraphRecError):
    """The data lacks what the model trains on. A composite model may continue without this member."""


def match_aliases(aliases: str, names: Iterable[str]) -> list[str]:
    """Return the `names` that match one of the space-separated `aliases`, in the order of `aliases`."""
    names_by_key = {re.sub(r"[\W_]", "", name.casefold()): name for name in sorted(names)}
    return [names_by_key[key] for key in aliases.split() if key in names_by_key]


def get_present_event_types(events: Events) -> list[str]:
    """Return the named event types that occur in `events`."""
    return [events.types[type_index] for type_index in np.unique(events.type) if events.types[type_index]]


def resolve_event_types(setting: EventTypesSetting, aliases: str, events: Events) -> list[str]:
    """Return the types in `setting`, each of which must occur in `events`. `auto` matches `aliases`."""
    names = get_present_event_types(events)
    return (
        match_aliases(aliases, names)
        if setting == "auto"
        else validate_names("event type", setting or (), names)
    )


def detect_coordinate_columns(data: Dataset) -> list[str]:
    """Return the latitude and longitude columns, or an empty list unless both match an alias."""
    columns = (
        match_aliases(LATITUDE_ALIASES, data.item_numeric_columns)[:1]
        + match_aliases(LONGITUDE_ALIASES, data.item_numeric_columns)[:1]
    )
    return columns if len(columns) == 2 else []


def validate_names(category: str, names: Iterable[str], valid_names: Iterable[str]) -> list[str]:
    """Return `names` without duplicates. Raise `UsageError` for the first that is not in `valid_names`."""
    unique_names, choices = list(dict.fromkeys(names)), set(valid_names)
    for name in unique_names:
        if name not in choices:
            raise UsageError(format_unknown_name_error(category, name, choices))
    return unique_names


def get_attribute_spans(data: Dataset, attribute_matrix: csr_array) -> dict[str, list[int]]:
    """Return the index range of each attribute kind that occurs in `attribute_matrix`."""
    kinds = [kind for kind, _ in data.attributes]
    names, starts, sizes = np.unique(np.array(kinds, object), return_index=True, return_counts=True)
    used_kinds = {kinds[attribute] for attribute in np.unique(attribute_matrix.indices)}
    spans = zip(names, starts.tolist(), (starts + sizes).tolist(), strict=True)
    return {name: [start, stop] for name, start, stop in spans if name in used_kinds}


def encode_attributes(attribute_matrix: csr_array, spans: Sequence[AttributeSpan]) -> np.ndarray:
    """Return (rows, spans) codes: the 1-based index of each row's first value in the span, or 0 if it has none."""
    row, codes = (
        ragged.get_row_indices(attribute_matrix.indptr),
        np.zeros((attribute_matrix.shape[0], len(spans)), np.int32),
    )
    for column, (start, stop) in zip(codes.T, spans, strict=True):
        is_in_span = (start <= attribute_matrix.indices) & (attribute_matrix.indices < stop)
        first_attributes = np.full(len(column), stop)
        np.minimum.at(first_attributes, row[is_in_span], attribute_matrix.indices[is_in_span])
        column[:] = np.where(first_attributes < stop, first_attributes - start + 1, 0)
    return codes
