"""Insert or update a few items or users during serving."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from graphrec.connection import Connection
from graphrec.data.ids import normalize_id
from graphrec.errors import GraphRecError, UsageError
from graphrec.jobs.ingest.tombstone_filter import apply_tombstones
from graphrec.jobs.ingest.tracking import create_row_error
from graphrec.jobs.new_items.cold_start import embed_new_items
from graphrec.readers.catalog import read_catalog
from graphrec.readers.options import SourceOptions
from graphrec.readers.tables import CatalogTable, NoUsableRowError, RejectedRow
from graphrec.store.driver import Store
from graphrec.store.read.property_types import get_numeric_fraction
from graphrec.store.write import edits
from graphrec.store.write.node_writer import read_attribute_kinds, write_nodes

MAX_KEY_SETS = 50  # per call; each key set takes one transaction

type Role = Literal["item", "user"]
type RowsByIndex = dict[int, dict[str, Any]]  # keyed by the row's index in the request


def upsert_items(connection: Connection, rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Set the keys of each row on its `item`, which may be new. All rows are validated before the first write."""
    row_groups = _group_by_keys(
        "item", [{name: row[name] for name in row if name != "hidden"} for row in rows]
    )
    store = connection.get_writable_store(recheck=True)
    tables = _read_tables(store, "item", row_groups)
    # A row that only hides or unhides must name a stored item, or a mistyped id would create one.
    edits.check_items_exist(
        store, [normalize_id(row["item"]) for row in rows if row.keys() == {"item", "hidden"}]
    )
    created_count = sum(write_nodes(store, "item", table) for table in tables)
    hidden = {normalize_id(row["item"]): row["hidden"] for row in rows if row.get("hidden") is not None}
    for is_hidden in set(hidden.values()):
        edits.set_hidden(store, [item for item in hidden if hidden[item] == is_hidden], is_hidden)
    if any(table.properties.width > 1 for table in tables):
        embed_new_items(connection, [item for table in tables for item in table.properties["id"]])
    return _summarize_upsert(len(rows), created_count, tables)


def upsert_users(connection: Connection, rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Like `upsert_items`, for each row's `user`. The row of an erased or merged user is skipped."""
    row_groups = _group_by_keys("user", rows)
    store = connection.get_writable_store(recheck=True)
    tables = {"users": _read_tables(store, "user", row_groups)}
    apply_tombstones(store, tables)
    created_count = sum(write_nodes(store, "user", table) for table in tables["users"])
    return _summarize_upsert(len(rows), created_count, tables["users"])


def _summarize_upsert(row_count: int, created_count: int, tables: list[CatalogTable]) -> dict[str, Any]:
    notes = dict.fromkeys(note for table in tables for note in table.read_summary.notes)
    stored_count = sum(table.properties.height for table in tables)
    return {"read": row_count, "stored": stored_count, "created": created_count, "notes": list(notes)}


def _read_tables(store: Store, role: Role, row_groups: list[RowsByIndex]) -> list[CatalogTable]:
    kinds = read_attribute_kinds(store, role)
    get_fraction = cache(partial(get_numeric_fraction, store, role))
    tables: list[CatalogTable] = []
    with TemporaryDirectory(prefix="graphrec-") as temporary_directory:
        for row_group in row_groups:
            tables.append(_read_table(role, row_group, kinds, get_fraction, Path(temporary_directory)))
            kinds = [*kinds, *tables[-1].attribute_kinds]  # so that `Brand` in a later group updates `brand`
    return tables


def _group_by_keys(role: Role, rows: Sequence[Mapping[str, Any]]) -> list[RowsByIndex]:
    """Group rows by their key sets. In a shared table, a key missing from a row would clear that node's value."""
    row_groups: dict[frozenset[str], RowsByIndex] = defaultdict(dict)
    seen_ids: set[str] = set()
    for row_index, row in enumerate(rows):
        if row.get(role) is None:
            raise create_row_error(row_index, role, "The key is required.")
        if (node_id := normalize_id(row[role])) in seen_ids:
            raise create_row_error(
                row_index,
                role,
                f"{role.capitalize()} {node_id!r} is given twice.",
                hint="Merge its rows into one.",
            )
        seen_ids.add(node_id)
        row_groups[frozenset(row)][row_index] = dict(row)
    if len(row_groups) > MAX_KEY_SETS:
        raise UsageError(
            f"The {role}s have {len(row_groups)} distinct sets of keys; the limit per call is {MAX_KEY_SETS}."
        )
    return list(row_groups.values())


def _read_table(
    role: Role,
    rows: RowsByIndex,
    kinds: list[str],
    get_fraction: Callable[[str], float],
    temporary_directory: Path,
) -> CatalogTable:
    records = list(rows.values())
    # Column detection is disabled, or a new `description` would be detected as the title.
    title_column = {"title": "title" if "title" in records[0] else ""}
    options = SourceOptions(
        column={role: role} | (title_column if role == "item" else {}), continuation=False
    )
    try:
        table = read_catalog(
            records, role, options, temporary_directory, kinds, get_numeric_fraction=get_fraction
        )
    except NoUsableRowError as error:
        raise _create_reject_error(role, rows, error.first_reject) from None
    except GraphRecError as error:
        if error.code != "ambiguous_decimal_mark":
            raise
        raise UsageError(error.message, code=error.code, hint="Send a JSON number.") from None
    if table.read_summary.first_reject:
        raise _create_reject_error(role, rows, table.read_summary.first_reject)
    return table


def _create_reject_error(role: Role, rows: RowsByIndex, reject: RejectedRow) -> UsageError:
    row_index = list(rows)[reject.line - 1]
    return create_row_error(row_index, reject.field or role, f"Cannot store this {role}: {reject.reason}.")
