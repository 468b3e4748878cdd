"""What graphrec stores about a mapped graph: a `GraphrecMapping` node for each pattern, and a digest on each item."""

import json
from dataclasses import dataclass, field
from itertools import batched
from typing import Any

from graphrec.store.driver import Store
from graphrec.store.mapping.pattern import PathPattern, parse_patterns
from graphrec.store.mapping.source_reader import Watermark

BATCH_SIZE = 10_000
DELETED_DIGEST = ""  # of an item whose node the source no longer has


@dataclass(frozen=True)
class GraphMapping:
    pattern: PathPattern  # with its keys resolved
    uri: str | None  # None if the source is graphrec's own database
    options: dict[str, Any] = field(default_factory=dict)  # the source options that the user gave
    roles: dict[str, str] = field(default_factory=dict)  # inferred once, so that every sync agrees
    watermark: Watermark | None = None
    catalog_fields: tuple[str, ...] = ()
    has_results: bool = False  # the source has relationships from `write_back.py`


def read_mappings(store: Store) -> list[GraphMapping]:
    records = store.read("MATCH (m:GraphrecMapping) RETURN properties(m) ORDER BY m.pattern")
    return [
        GraphMapping(
            parse_patterns(stored["pattern"])[0],
            stored.get("uri"),
            json.loads(stored["options"]),
            json.loads(stored["roles"]),
            Watermark(stored["watermark"], stored["earlier_count"]) if "watermark" in stored else None,
            tuple(stored.get("catalog_fields", ())),
            stored.get("has_results", False),
        )
        for (stored,) in records
    ]


def save_mapping(store: Store, mapping: GraphMapping) -> None:
    """Store `mapping`, except for the fields that `update_mappings` sets."""
    time, earlier_count = mapping.watermark or (None, None)
    store.write(
        "MERGE (m:GraphrecMapping {pattern: $pattern}) SET m += $properties",
        pattern=mapping.pattern.format(),
        properties={
            "uri": mapping.uri,
            "options": json.dumps(mapping.options),
            "roles": json.dumps(mapping.roles),
            "watermark": time,
            "earlier_count": earlier_count,
        },
    )


def update_mappings(store: Store, **properties: Any) -> None:
    """Set `uri`, `catalog_fields` or `has_results`, which all mappings share."""
    store.write("MATCH (m:GraphrecMapping) SET m += $properties", properties=properties)


def delete_mapping(store: Store, pattern: PathPattern) -> None:
    store.write("MATCH (m:GraphrecMapping {pattern: $pattern}) DELETE m", pattern=pattern.format())


def read_item_digests(store: Store) -> dict[str, str]:
    """Return the digest of the source row from which each item was last synced."""
    query = "MATCH (i:Item) WHERE i._source_digest IS NOT NULL RETURN i.id, i._source_digest"
    return {record[0]: record[1] for record in store.stream(query)}


def write_item_digests(store: Store, digests: dict[str, str]) -> None:
    query = "UNWIND $rows AS row MATCH (i:Item {id: row[0]}) SET i._source_digest = row[1]"
    for batch in batched(map(list, sorted(digests.items())), BATCH_SIZE, strict=False):
        store.write(query, rows=list(batch))
