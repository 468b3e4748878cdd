"""Keep the published lists of a version's auxiliary models current for the items that were added after its training."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from graphrec.data import times
from graphrec.data.arrays import ragged
from graphrec.data.vocabulary import Vocabulary
from graphrec.store.driver import Store
from graphrec.store.model_registry import slots
from graphrec.store.model_registry.lease import Lease
from graphrec.store.read.dataset import read_rows


def get_neighbor_list_kinds(version: Mapping[str, Any]) -> list[str]:
    """Return the kinds of the auxiliary models whose neighbor lists `version` publishes."""
    return [kind for kind in version.get("auxiliary", ()) if f"{kind}_neighbors" in version]


def read_new_items(store: Store, version: Mapping[str, Any], item_ids: list[str] | None) -> list[str]:
    """Return those of `item_ids`, or of all items, that are newer than the auxiliary lists of `version`."""
    if not (kinds := get_neighbor_list_kinds(version)):
        return []
    id_filter = "" if item_ids is None else "a.id IN $ids AND"
    rows = read_rows(
        store,
        f"MATCH (a:Item) WHERE {id_filter} (a[$key] IS NULL OR a._added >= $trained_time)",
        "a.id",
        ids=item_ids,
        key=version[f"{kinds[0]}_neighbors"],
        trained_time=times.parse_timestamp(version["trained"]),
    )
    return [row[0] for row in rows]


def write_new_item_lists(
    lease: Lease,
    version: Mapping[str, Any],
    kind: str,
    items: Vocabulary[str],
    neighbors: csr_array,
    new_item_ids: list[str],
) -> None:
    """Write the rows of `neighbors` that belong to or contain one of `new_item_ids`. `items` indexes `neighbors`."""
    new_items = items.get_indices(new_item_ids)
    new_items = new_items[new_items >= 0]
    listing_rows = ragged.get_row_indices(neighbors.indptr)[np.isin(neighbors.indices, new_items)]
    keys = version[f"{kind}_neighbors"], version[f"{kind}_scores"]
    slots.write_neighbors(lease, *keys, items.keys, neighbors, np.union1d(new_items, listing_rows))
