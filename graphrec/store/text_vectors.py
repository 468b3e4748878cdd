"""The sentence encoder's name on the marker, and its vectors on the items."""

from itertools import batched
from zlib import crc32

import numpy as np

from graphrec.data.item_content import TEXT_VECTOR_PREFIX
from graphrec.store.driver import Store, Transaction
from graphrec.store.read.dataset import read_rows
from graphrec.store.schema import read_marker, touch_marker

ITEMS_PER_REMOVAL = 5_000

_WRITE_VECTORS = """
UNWIND range(0, size($ids) - 1) AS k
MATCH (i:Item {id: $ids[k]})
SET i._text_digest = $digests[k]
WITH i, k
CALL db.create.setNodeVectorProperty(i, $key, $vectors[k])
"""


def get_vector_property(encoder: str) -> str:
    """Return the property of `encoder`'s vectors. It differs by encoder, so a model never reads another's vectors."""
    return f"{TEXT_VECTOR_PREFIX}{crc32(encoder.encode()):08x}"


def read_encoder(store: Store) -> str | None:
    return (read_marker(store) or {}).get("text_encoder")


def write_encoder(store: Store, encoder: str | None) -> None:
    store.write("MATCH (g:Graphrec) SET g.text_encoder = $encoder", encoder=encoder)


def read_digests(store: Store, ids: list[str] | None = None) -> dict[str, str]:
    """Return the digest of the encoded text of each item that has a vector, restricted to `ids` unless that is None."""
    id_filter = "" if ids is None else "a.id IN $ids AND"
    match = f"MATCH (a:Item) WHERE {id_filter} a._text_digest IS NOT NULL"
    return dict(read_rows(store, match, "a.id", "a._text_digest", ids=ids))


def write_vectors(
    store: Store, encoder: str, ids: list[str], digests: list[str], vectors: np.ndarray
) -> None:
    _update_items(
        store,
        _WRITE_VECTORS,
        key=get_vector_property(encoder),
        ids=ids,
        digests=digests,
        vectors=vectors.tolist(),
    )


def remove_vectors(store: Store, encoder: str, ids: list[str]) -> None:
    null_properties = dict.fromkeys((get_vector_property(encoder), "_text_digest"))
    query = "UNWIND $ids AS id MATCH (i:Item {id: id}) SET i += $null_properties"
    for batch in batched(ids, ITEMS_PER_REMOVAL, strict=False):
        _update_items(store, query, ids=list(batch), null_properties=null_properties)


def _update_items(store: Store, query: str, **params: object) -> None:
    """Run `query`, and increment the catalog version in the same transaction."""

    def update(tx: Transaction) -> None:
        tx.run(query, params).consume()
        touch_marker(tx, catalog_changed=True)

    store.transact(update)
