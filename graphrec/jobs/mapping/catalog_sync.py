"""Apply the catalog changes of a mapped graph: load new and changed items, and hide deleted ones."""

import hashlib
import json

from graphrec.connection import Connection
from graphrec.data.ids import normalize_id
from graphrec.jobs.ingest.bulk_load import ingest_sources
from graphrec.jobs.ingest.rejects import get_rejects_path
from graphrec.jobs.ingest.report import IngestReport
from graphrec.readers.batches import RecordStream
from graphrec.readers.options import SourceOptions
from graphrec.store.driver import Store
from graphrec.store.mapping import state
from graphrec.store.mapping.source_reader import iterate_catalog_rows
from graphrec.store.write.edits import set_hidden


def sync_catalog(connection: Connection, source: Store, *, full: bool) -> tuple[IngestReport | None, int]:
    """Return the report of the loaded items, if there are any, and the number of newly hidden items."""
    store = connection.get_writable_store()
    mappings = state.read_mappings(store)
    item = mappings[0].pattern.item
    assert item.key
    stored_digests = state.read_item_digests(store)
    path_labels = {node.label for mapping in mappings for node in mapping.pattern.nodes}
    changed_rows, new_digests, source_ids = [], {}, set()
    for row in iterate_catalog_rows(source, item, path_labels):
        source_ids.add(item_id := normalize_id(row[item.key]))
        digest = hashlib.blake2b(json.dumps(row, sort_keys=True).encode(), digest_size=8).hexdigest()
        if full or digest != stored_digests.get(item_id):
            changed_rows.append(row)
            new_digests[item_id] = digest
    report = None
    if changed_rows:
        # A row has every field that was ever synced, because only an empty cell clears a stored one.
        known_fields = (name for mapping in mappings for name in mapping.catalog_fields)
        empty_row = dict.fromkeys(sorted({*known_fields, *(name for row in changed_rows for name in row)}))
        state.update_mappings(store, catalog_fields=list(empty_row))
        rows = RecordStream(item.format(), (empty_row | row for row in changed_rows))
        report = ingest_sources(
            connection,
            items=rows,
            options=SourceOptions(column={"item": item.key}),
            rejects=get_rejects_path(connection, "sync-items"),
        )
    deleted_ids = [
        item_id
        for item_id, digest in stored_digests.items()
        if item_id not in source_ids and digest != state.DELETED_DIGEST
    ]
    restored_ids = [item_id for item_id in new_digests if stored_digests.get(item_id) == state.DELETED_DIGEST]
    for item_ids, is_hidden in ((deleted_ids, True), (restored_ids, False)):
        if item_ids:
            set_hidden(store, item_ids, is_hidden)
    state.write_item_digests(store, new_digests | dict.fromkeys(deleted_ids, state.DELETED_DIGEST))
    return report, len(deleted_ids)
