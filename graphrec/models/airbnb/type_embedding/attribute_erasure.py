"""Finds what a `types` model learned from particular values of user attributes."""

from math import prod

import numpy as np

from graphrec.errors import GraphRecError
from graphrec.models.airbnb.type_embedding.buckets import TypeRules

MAX_ENUMERATED_TYPE_COUNT = 2**24


def find_user_buckets(rules: TypeRules, attribute_indices: np.ndarray) -> np.ndarray:
    """Return the rows of the bucket table that stand for `attribute_indices` as attributes of a user."""
    rows = [np.zeros(0, np.int64)]
    for column, (start, stop) in zip(_get_user_columns(rules)[1:], rules.user_spans.values(), strict=False):
        indices = attribute_indices[(start <= attribute_indices) & (attribute_indices < stop)]
        rows.append(column[indices - start + 1])
    return np.concatenate(rows)


def find_keys_by_enumeration(
    rules: TypeRules, bucket_hashes: np.ndarray, keys: np.ndarray, buckets: np.ndarray
) -> np.ndarray:
    """Return a mask of the `keys` whose user type includes one of `buckets`.

    For a model that did not save each key's buckets. A key is a sum of hashes, so every such type is enumerated.
    """
    columns, mask = _get_user_columns(rules), np.zeros(len(keys), bool)
    for bucket in buckets:
        other_columns = [column for column in columns if bucket not in column]
        if prod(map(len, other_columns)) > MAX_ENUMERATED_TYPE_COUNT:
            raise GraphRecError(
                "This types model predates erasable user types, and has too many to enumerate."
            )
        sums = bucket_hashes[[bucket]]
        for column in other_columns:
            sums = np.add.outer(sums, bucket_hashes[column]).ravel()
        mask |= np.isin(keys, sums)
    return mask


def _get_user_columns(rules: TypeRules) -> list[np.ndarray]:
    """Return the bucket rows of each column of a user's type. The first column is the constant one."""
    listing_widths, user_widths = rules.get_bucket_counts()
    offsets = 1 + sum(listing_widths) + np.cumsum([0, 1, *user_widths])
    return np.split(np.arange(offsets[-1]), offsets[:-1])[1:]
