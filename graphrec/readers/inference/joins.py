"""Select the columns that join events to a catalog, by comparing their values."""

from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import NamedTuple

import polars as pl

from graphrec.errors import GraphRecError
from graphrec.readers.column_inference import MEASURE_SUFFIXES
from graphrec.readers.column_names import normalize_column_name, split_name
from graphrec.readers.inference.id_columns import (
    MIN_RELATIVE_FILL,
    assign_column,
    can_hold_ids,
    create_ambiguous_role_error,
    find_id_candidates,
    get_detected_cells,
    get_role_column,
    get_unassigned_columns,
    is_fixed_role,
    is_open_role,
    parse_distinct_ids,
)
from graphrec.readers.role_names import LAST_RESORT_TIER, RELATION_WORDS
from graphrec.readers.source_reader import SourceReader
from graphrec.readers.tables import CatalogTable, EventTable

type StoredIdLookup = Callable[[list[str]], Collection[str]]  # item ids -> those that the graph has

MIN_JOIN_FRACTION = 0.5  # of the smaller set of ids
MAX_DISJOINT_FRACTION = 0.05
MAX_NEW_ITEM_FRACTION = 0.5  # of the events' distinct items
MIN_KEY_UNIQUE_FRACTION = 0.9
MAX_CANDIDATE_COUNT = 30  # per source
MAX_LOOKUP_ID_COUNT = 500
EVENT_HEAD_ROW_COUNT = 10_000


class ColumnJoin(NamedTuple):
    event_column: str
    catalog_column: str
    fraction: float  # of the distinct ids in the events' sample that the catalog's column has


class CatalogJoin:
    """Selects the key of one item or user source, together with the column that refers to it in each event source."""

    def __init__(self, catalog: SourceReader, role: str) -> None:
        self._catalog, self._role = catalog, role
        self._is_key_fixed = is_fixed_role(catalog, role)
        self._read_ids = cache(self._read_distinct_ids)

    def join_events(self, events: SourceReader) -> None:
        """Assign the role in both sources to the columns that share ids. If none do, leave both unchanged."""
        role, catalog = self._role, self._catalog
        event_ids = _get_event_id_candidates(events, role)
        keys = self._get_key_candidates()
        event_column, key = (
            reader.roles[role].text if role in reader.roles else None for reader in (events, catalog)
        )
        joins: list[ColumnJoin] = []
        if event_column and key:
            # Read few columns while the current pair joins: a row number in `id` may match by coincidence.
            same_name_keys = [other for other in keys if _have_same_name(other, event_column)]
            joins = self._find_joins({event_column: event_ids[event_column]}, [key, *same_name_keys])
        joins = joins or self._find_joins(event_ids, keys)
        event_names, key_names = _get_named_columns(events, role), _get_named_columns(catalog, role)
        if event_names and key_names:  # other columns that both sources have, such as a title, are not keys
            joins = [
                join for join in joins if join.event_column in event_names or join.catalog_column in key_names
            ]
        if not joins:
            return
        best = self._select_join(events, joins)
        if best.event_column != event_column:
            assign_column(events, role, best.event_column, f"it has the ids of {catalog.source.name}")
        if best.catalog_column != key:
            assign_column(catalog, role, best.catalog_column, f"it has the ids of {events.source.name}")
        self._is_key_fixed = True

    def _get_key_candidates(self) -> list[str]:
        """Return the current key, the columns with the name of a key, and the other columns of distinct values."""
        catalog, sample = self._catalog, self._catalog.sample
        keys = [catalog.roles[self._role].text] if self._role in catalog.roles else []
        if self._is_key_fixed:
            return keys
        keys += [match.column for match in find_id_candidates(catalog, self._role)]
        keys += [
            column
            for column in sample.columns
            if _may_be_id_column(sample[column])
            and sample[column].drop_nulls().n_unique() >= MIN_KEY_UNIQUE_FRACTION * sample[column].count()
        ]
        return [
            key for key in dict.fromkeys(keys) if key not in sample.columns or sample[key].dtype != pl.List
        ][:MAX_CANDIDATE_COUNT]

    def _read_distinct_ids(self, keys: tuple[str, ...]) -> dict[str, pl.Series]:
        """Return the distinct ids in each of the columns `keys`, from one pass over the whole catalog."""
        batches: dict[str, list[pl.Series]] = {key: [] for key in keys}
        for rows in self._catalog.iter_rows():
            for key in keys:
                cells = rows[key] if key in rows.columns else self._catalog.roles[self._role](rows)[0]
                batches[key].append(parse_distinct_ids(cells))
        return {key: pl.concat(key_batches).unique() for key, key_batches in batches.items()}

    def _find_joins(self, event_ids: dict[str, pl.Series], keys: Sequence[str]) -> list[ColumnJoin]:
        joins = []
        for key, catalog_ids in self._read_ids(tuple(dict.fromkeys(keys))).items():
            for column, ids in event_ids.items():
                shared_count = int(catalog_ids.is_in(ids.implode()).sum())
                if shared_count and shared_count >= MIN_JOIN_FRACTION * min(len(ids), len(catalog_ids)):
                    joins.append(ColumnJoin(column, key, shared_count / len(ids)))
        return joins

    def _select_join(self, events: SourceReader, joins: list[ColumnJoin]) -> ColumnJoin:
        """Prefer columns with a name of the role, then a larger overlap. Raise if the names settle no tie."""
        role, catalog = self._role, self._catalog
        event_names, key_names = _get_named_columns(events, role), _get_named_columns(catalog, role)
        for preferred_columns in (event_names, event_names[:1] if role in events.roles else []):
            joins = [join for join in joins if join.event_column in preferred_columns] or joins
        joins = [join for join in joins if join.catalog_column in key_names] or joins
        max_fraction = max(join.fraction for join in joins)
        if len({join.event_column for join in joins}) == 1:
            joins = [join for join in joins if join.fraction == max_fraction]
        best, *alternatives = [
            join for join in joins if _have_same_name(join.event_column, join.catalog_column)
        ] or joins
        event_columns = list(dict.fromkeys(join.event_column for join in (best, *alternatives)))
        if len(event_columns) > 1 and not _have_same_name(best.event_column, best.catalog_column):
            raise create_ambiguous_role_error(events, role, event_columns)
        if alternatives and len(event_columns) == 1 and best.catalog_column not in key_names:
            raise create_ambiguous_role_error(
                catalog, role, [join.catalog_column for join in (best, *alternatives)]
            )
        return best


def _get_named_columns(reader: SourceReader, role: str) -> list[str]:
    """Return the column that has `role`, if any, and then the others that are named as its ids are."""
    matches = [match for match in find_id_candidates(reader, role) if match.tier < LAST_RESORT_TIER]
    return [
        *([reader.roles[role].text] if role in reader.roles else []),
        *(match.column for match in matches),
    ]


def _have_same_name(first: str, second: str) -> bool:
    return normalize_column_name(first) == normalize_column_name(second)


def _may_be_id_column(cells: pl.Series) -> bool:
    words = split_name(cells.name)
    return (
        can_hold_ids(cells)
        and cells.count() > MIN_RELATIVE_FILL * len(cells)
        and RELATION_WORDS.isdisjoint(words)
        and not set(words[-1:]) & {*MEASURE_SUFFIXES, "qty"}
    )


def _get_event_id_candidates(events: SourceReader, role: str) -> dict[str, pl.Series]:
    """Return the sampled ids of each column that may have `role`, starting with the one that has it."""
    sample = events.sample
    candidates = {events.roles[role].text: events.roles[role](sample)[0]} if role in events.roles else {}
    if not is_fixed_role(events, role):
        columns = [match.column for match in find_id_candidates(events, role)]
        # Small integers match any catalog with sequential ids, so they are tried only if no name matches.
        has_named_column = bool(candidates or columns)
        columns += [
            column
            for column in get_unassigned_columns(events)
            if _may_be_id_column(sample[column]) and not (has_named_column and _are_integers(sample[column]))
        ]
        candidates |= {column: sample[column] for column in columns[:MAX_CANDIDATE_COUNT]}
    return {column: parse_distinct_ids(cells) for column, cells in candidates.items()}


def _are_integers(cells: pl.Series) -> bool:
    return parse_distinct_ids(cells).str.contains(r"^\d{1,5}$").all()


def join_stored_items(reader: SourceReader, find_stored_ids: StoredIdLookup) -> None:
    """If the graph has almost no id of the item column, take another column with an item's name whose ids it has."""
    is_replaceable = is_open_role(reader, "item") or get_detected_cells(reader, "item") is not None
    if not is_replaceable or not (matches := find_id_candidates(reader, "item")):
        return

    def get_stored_fraction(column: str) -> float:
        ids = parse_distinct_ids(reader.sample[column]).head(MAX_LOOKUP_ID_COUNT).to_list()
        return len(find_stored_ids(ids)) / max(len(ids), 1)

    if (column := get_role_column(reader, "item")) and get_stored_fraction(column) > MAX_DISJOINT_FRACTION:
        return
    for match in matches[:MAX_CANDIDATE_COUNT]:
        # New ids and small integers in another column are usual, and are no evidence of a wrong column.
        if column and _are_integers(reader.sample[match.column]):
            continue
        if get_stored_fraction(match.column) >= MIN_JOIN_FRACTION:
            assign_column(reader, "item", match.column, "it has the ids of the stored items")
            return


def check_shared_ids(
    events: Sequence[EventTable], catalog: CatalogTable, role: str, find_stored_ids: StoredIdLookup
) -> None:
    """Raise if `catalog` shares almost no id with `events` or with the graph. For users or a few new items, warn."""
    catalog_ids = catalog.properties["id"]
    event_ids = pl.concat(table.rows.select(role) for table in events)
    # The first rows normally prove the join, which avoids a pass over the whole log.
    for rows in (event_ids.head(EVENT_HEAD_ROW_COUNT), event_ids):
        ids = rows.unique(maintain_order=True).collect(engine="streaming")[role]
        shared_count = ids.is_in(catalog_ids.implode()).sum()
        if shared_count >= MAX_DISJOINT_FRACTION * min(len(ids), len(catalog_ids)) and len(ids):
            return
    sampled_ids = catalog_ids.head(MAX_LOOKUP_ID_COUNT).to_list()
    stored_count = len(find_stored_ids(sampled_ids)) if role == "item" else 0
    if ids.is_empty() or stored_count > MAX_DISJOINT_FRACTION * len(sampled_ids):
        return
    summary, event_summary = catalog.read_summary, events[0].read_summary
    message = (
        f"{summary.source} shares {shared_count:,} of its {len(catalog_ids):,} ids with the events: its column "
        f"{summary.roles[role]!r} has ids such as {catalog_ids[0]!r}, and {event_summary.source} has {ids[0]!r}."
    )
    if role == "user" or len(catalog_ids) == 1 or _are_new_items(catalog_ids, ids, find_stored_ids):
        summary.warnings.append(message)
        return
    raise GraphRecError(
        message,
        code="disjoint_catalog",
        field="column",
        hint="Select or convert the ids of either file with --column item=EXPR, unless these items are all new.",
    )


def _are_new_items(catalog_ids: pl.Series, event_ids: pl.Series, find_stored_ids: StoredIdLookup) -> bool:
    """Return whether `catalog_ids` are few beside `event_ids`, which the graph already has."""
    sampled_ids = event_ids.head(MAX_LOOKUP_ID_COUNT).to_list()
    is_small = len(catalog_ids) <= MAX_NEW_ITEM_FRACTION * len(event_ids)
    return is_small and len(find_stored_ids(sampled_ids)) >= MIN_JOIN_FRACTION * len(sampled_ids)
