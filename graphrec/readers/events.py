"""Read and validate event logs in batches."""

import hashlib
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from graphrec.data.event_types import is_passed_type, is_passed_value, normalize_event_type
from graphrec.data.ids import GUEST_PREFIX, INVALID_ID_REASON
from graphrec.errors import UsageError
from graphrec.readers.batches import LINE_COLUMN, CellParser
from graphrec.readers.column_names import EVENT_COLUMN_ALIASES
from graphrec.readers.event_ids import CheckedIds, check_detected_ids
from graphrec.readers.formats.sources import expand_patterns
from graphrec.readers.impressions import (
    apply_labels,
    explode_events,
    parse_impressions,
    parse_labeled_ids,
    parse_labels,
)
from graphrec.readers.inference.event_roles import (
    get_inferred_fields,
    get_role_warnings,
    infer_event_roles,
)
from graphrec.readers.inference.missing_ids import create_placeholder_filters
from graphrec.readers.item_columns import ItemColumnCollector, suggest_item_columns
from graphrec.readers.options import SourceOptions
from graphrec.readers.parsers import event_rules
from graphrec.readers.parsers.ids import IdParser
from graphrec.readers.parsers.numbers import NumberParser
from graphrec.readers.parsers.times import TimeParser
from graphrec.readers.row_batch import RowBatch
from graphrec.readers.source_reader import SourceReader
from graphrec.readers.spill_buffer import SpillBuffer
from graphrec.readers.tables import EVENT_SCHEMA, EventTable

ID_ROLES = ("user", "item", "session", "guest", "impressions")


def read_events(
    sources: Iterable[Any],
    options: SourceOptions,
    scratch_directory: Path,
    join_ids: Callable[[SourceReader], None] | None = None,
) -> list[EventTable]:
    """Read each source, expanding glob patterns. `scratch_directory` must outlive the returned tables.

    `join_ids` may select a source's user and item columns by comparing their values with known ids.
    """
    infer_roles = partial(infer_event_roles, join_ids=join_ids)
    return [
        _EventReader(
            SourceReader(source, options, EVENT_COLUMN_ALIASES, scratch_directory, infer_roles)
        ).read_table()
        for source in expand_patterns(sources)
    ]


class _EventReader:
    def __init__(self, source_reader: SourceReader) -> None:
        self._source_reader = source_reader
        self._roles = source_reader.roles
        source_reader.require_role("item")
        self._has_item_lists = self._roles["item"](source_reader.sample)[0].dtype == pl.List
        if self._roles.keys().isdisjoint({"session", "guest"}) and not self._has_item_lists:
            source_reader.require_role("user")
        self._passed_condition = source_reader.compile_condition(
            source_reader.options.passed or self._detect_passed_condition(), "passed"
        )

        self._parsers: dict[str, tuple[CellParser, str]] = {}
        self._time_parser = None
        self._has_labeled_impressions = "impressions" in self._roles and (
            self._roles["impressions"].text == self._roles["item"].text
        )
        for role, expression in self._roles.items():
            if role == "time":
                self._time_parser = TimeParser(expression.text, source_reader.options, self._iter_time_cells)
                self._parsers[role] = self._time_parser, "is not a time (set its format with --time-format)"
            elif role in ("value", "dwell"):
                self._parsers[role] = (
                    NumberParser(expression.text, source_reader.options.decimal),
                    "is not a number",
                )
            elif role == "event_id" and self._has_detected_ids():
                self._parsers[role] = partial(_parse_optional_ids, IdParser()), INVALID_ID_REASON
            elif role == "label":
                self._parsers[role] = parse_labels, "is not 0 or 1 (--column label= ignores the column)"
            elif role in ("item", "impressions") and self._has_labeled_impressions:
                labels = "1" if role == "item" else "01"
                self._parsers[role] = partial(parse_labeled_ids, labels), "is not a list such as 'A-1 B-0'"
            else:
                self._parsers[role] = (
                    parse_impressions if role == "impressions" else IdParser(),
                    INVALID_ID_REASON,
                )
        self._placeholder_filters = create_placeholder_filters(
            source_reader, {role: self._parsers[role][0] for role in ID_ROLES if role in self._parsers}
        )
        # With only true labels, a source is a plain log, whose events need no type.
        self._names_clicks = self._has_labeled_impressions or (
            "label" in self._roles
            and not parse_labels(self._roles["label"](source_reader.sample)[0])[0].all()
        )

    def _has_detected_ids(self) -> bool:
        return "event_id" in self._roles and "event_id" not in self._source_reader.options.column

    def _detect_passed_condition(self) -> str | None:
        """Return a condition on the Boolean `passed` column that graphrec's event export contains, if there is one."""
        sample = self._source_reader.sample
        if "passed" not in sample.columns or sample["passed"].dtype.is_nested():
            return None
        if not sample["passed"].cast(pl.String).str.to_lowercase().is_in(["true", "false"]).all():
            return None
        self._source_reader.notes.append("Column 'passed' marks the passed events.")
        return "lower(CAST(passed AS TEXT)) = 'true'"

    def _iter_time_cells(self) -> Iterator[pl.Series]:
        return (self._roles["time"](rows)[0] for rows in self._source_reader.iter_rows())

    def read_table(self) -> EventTable:
        source_reader = self._source_reader
        buffer = SpillBuffer(source_reader.scratch_directory, "events", EVENT_SCHEMA)
        time_count = session_count = 0
        item_collector = ItemColumnCollector(source_reader) if source_reader.options.item_columns else None
        suggested_columns = [] if item_collector else suggest_item_columns(source_reader)
        if suggested_columns:
            source_reader.notes.append(
                f"--item-columns auto would store these columns on the items: {', '.join(suggested_columns)}."
            )
        for batch in source_reader.iter_batches():
            parsed_rows = self._parse_batch(batch)
            if item_collector:
                item_collector.add_events(batch, parsed_rows)
            events = explode_events(source_reader.drop_rejects(batch, parsed_rows))
            time_count += events["time"].count()
            session_count += events["session"].count()
            buffer.append_rows(events)
        source_reader.notes += (
            self._time_parser.get_notes()
            if self._time_parser
            else ["There is no time column, so events are ordered by their position in the file."]
        )
        for placeholder_filter in self._placeholder_filters.values():
            source_reader.warnings += placeholder_filter.get_warnings()
        source_reader.warnings += get_role_warnings(source_reader)
        checked_ids = CheckedIds(buffer.scan_rows())
        if self._has_detected_ids():
            checked_ids = check_detected_ids(checked_ids.rows, self._roles["event_id"].text)
            source_reader.notes += filter(None, [checked_ids.note])
            if not checked_ids.is_id:
                del self._roles["event_id"]
        inferred_fields = get_inferred_fields(source_reader)
        may_be_untimed = session_count < buffer.row_count and (not time_count or "time" in inferred_fields)
        prefix_digests = _hash_prefixes(source_reader.sample) if may_be_untimed else None
        return EventTable(
            checked_ids.rows,
            source_reader.build_summary(buffer.row_count),
            has_passed_rule=self._passed_condition is not None,
            has_reusable_ids=checked_ids.is_reusable,
            suggested_item_columns=suggested_columns,
            item_rows=item_collector.build_rows() if item_collector else None,
            prefix_digests=None if time_count else prefix_digests,
            inferred_fields=inferred_fields,
            untimed_prefix_digests=prefix_digests,
        )

    def _parse_batch(self, batch: RowBatch) -> pl.DataFrame:
        """Return one event per row of `batch`, and mark the invalid rows as rejected."""
        cells = {
            role: self._source_reader.parse_role(batch, role, *parser_and_reason)
            for role, parser_and_reason in self._parsers.items()
        }
        for role in ("user", "session", "guest", "type", "event_id"):
            if role in cells and cells[role].dtype == pl.List:
                raise UsageError(
                    f"The {role} column contains lists.",
                    field="column",
                    hint=f"Select another column with --column {role}=COLUMN.",
                )
        cells |= {role: remove(cells[role]) for role, remove in self._placeholder_filters.items()}
        if self._has_labeled_impressions:
            cells["label"] = cells["item"].is_not_null()
        if cells.keys().isdisjoint({"user", "session", "guest"}):
            cells["session"] = _create_line_session_ids(batch.rows[LINE_COLUMN], cells["item"])
        if "type" in cells:
            cells["type"] = _normalize_types(cells["type"])
        if self._passed_condition:
            cells["passed"] = batch.evaluate_expression(self._passed_condition)
        events = pl.DataFrame(cells).with_columns(
            pl.lit(None, dtype).alias(name) for name, dtype in EVENT_SCHEMA.items() if name not in cells
        )
        if "label" in cells:
            events = apply_labels(events, names_clicks=self._names_clicks)
        if "guest" in cells:  # a guest's id is always that of the session
            guest = pl.when(pl.col("user").is_null()).then("guest")
            events = events.with_columns(session=guest.fill_null(pl.col("session")))
        if events["user"].has_nulls():
            events = events.with_columns(pl.col("user").fill_null(GUEST_PREFIX + pl.col("session")))

        missing_item_mask = events["item"].is_null()
        batch.reject_rows(
            missing_item_mask & cells["impressions"].is_null()
            if "impressions" in cells
            else missing_item_mask,
            event_rules.MISSING_ITEM.reject_reason,
        )
        batch.reject_rows(events["user"].is_null(), event_rules.MISSING_USER.reject_reason)
        batch.reject_rows(
            event_rules.is_invalid_dwell(events["dwell"]),
            event_rules.INVALID_DWELL.reject_reason,
            events["dwell"],
        )
        batch.reject_future_times(events["time"])
        for role in ("value", "dwell"):
            batch.reject_overflows(role, events[role])
        return events.with_columns(passed=pl.col("passed").fill_null(False) | get_default_passed(events))


def get_default_passed(events: pl.DataFrame) -> pl.Series:
    """Return which `events` are passed because of their own type or value."""
    passed_types = [name for name in events["type"].unique().drop_nulls() if is_passed_type(name)]
    return (events["type"].is_in(passed_types) | is_passed_value(events["value"])).fill_null(False)


def _parse_optional_ids(parse_ids: IdParser, cells: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Read a cell that cannot be an id as null, instead of rejecting its row."""
    ids, invalid_mask = parse_ids(cells)
    return pl.select(pl.when(~invalid_mask).then(ids)).to_series(), invalid_mask & False


def _hash_prefixes(rows: pl.DataFrame) -> pl.Series:
    """Return a digest of each prefix of `rows`. Digests are stored, so polars' unstable hash cannot be used."""
    digest, digests = hashlib.sha256(), []
    for row in rows.with_columns(pl.selectors.temporal().to_physical()).iter_rows():
        digest.update(repr(row).encode())
        digests.append(int.from_bytes(digest.digest()[:6]))
    return pl.Series(digests, dtype=pl.Int64)


def _normalize_types(types: pl.Series) -> pl.Series:
    raw_types = types.unique().drop_nulls().to_list()
    normalized_types = [normalize_event_type(name) for name in raw_types]
    return types if normalized_types == raw_types else types.replace(raw_types, normalized_types)


def _create_line_session_ids(line_numbers: pl.Series, items: pl.Series) -> pl.Series:
    """Return a session id for each line of items. The checksum distinguishes equal line numbers in different files."""
    joined = items.list.join(" ").fill_null("")
    return pl.Series(
        [f"{line}-{zlib.crc32(text.encode()):08x}" for line, text in zip(line_numbers, joined, strict=True)]
    )
