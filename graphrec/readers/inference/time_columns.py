"""Find the column that holds the events' times, whatever its name."""

from typing import NamedTuple

import polars as pl

from graphrec.errors import GraphRecError, UsageError
from graphrec.readers.column_inference import CODE_SUFFIXES, MEASURE_SUFFIXES
from graphrec.readers.column_names import find_column, split_name, split_words
from graphrec.readers.inference.dependence import is_determined_by
from graphrec.readers.inference.id_columns import (
    assign_column,
    create_ambiguous_role_error,
    get_role_column,
    get_unassigned_columns,
    quote_identifier,
)
from graphrec.readers.parsers.time_rules import is_future
from graphrec.readers.parsers.times import DAY_MILLISECONDS, TimeParser
from graphrec.readers.role_names import is_id_name, split_field_words
from graphrec.readers.source_reader import SourceReader

TIME_WORDS = frozenset(
    split_words("time timestamp tstamp stamp ts uts date dat dt datetime day epoch unix unixtime at on when")
)
EVENT_WORDS = frozenset(
    split_words(
        "event order ordered purchase purchased bought sale sold transaction trans txn invoice created "
        "occurred visit visited review reviewed rated click clicked view viewed played watched listened "
        "booked booking placed interaction action activity"
    )
)
# Times of what follows an event. One is used only if the source has no other.
FOLLOW_UP_WORDS = frozenset(
    split_words(
        "updated update modified shipped ship shipping delivered delivery cancelled canceled paid payment "
        "fulfilled returned refunded received sent closed approved processed end ended finished edited"
    )
)
# Times that describe the user, the item or the export.
UNRELATED_WORDS = frozenset(
    split_words(
        "birth birthday birthdate born dob signup sign registered registration joined join since first "
        "release released launch launched publish published publication pub founded expiry expires expiration "
        "due estimated export exported extracted loaded ingested etl snapshot version previous"
    )
)
ENTITY_WORDS = frozenset(split_words("user customer member account item product"))

TEXT_DATE_PATTERN = (
    r"(?i)\d{4}[-/.]\d|\d[-/. ,]+(19|20)\d\d|\d/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d|\d[- ][a-z]{3}[- ]\d\d"
)
NUMBER_PATTERN = r"^\d{5,}([.,]\d+)?([eE]\+?\d+)?$"
TIME_OF_DAY_PATTERN = r"^\d\d?:\d\d"
SMALL_NUMBER_PATTERN = r"^\d{1,6}([.,]\d+)?$"

PARSED_ROW_COUNT = 200
MIN_TIME_FRACTION = 0.8  # of a column's filled cells
MIN_FILLED_FRACTION = 0.5
MIN_NAMED_NUMERIC_TIME = 631_152_000_000  # 1990; a smaller number may be a duration
MIN_UNNAMED_NUMERIC_TIME = 1_104_537_600_000  # 2005; a smaller number may be a sequential id
MAX_OFFSET_VARIATION_MILLISECONDS = 60_000


class TimeCandidate(NamedTuple):
    column: str
    times: pl.Series | None  # of the first rows; None if the format is ambiguous


def infer_time_role(reader: SourceReader) -> None:
    """Assign, complete or refuse the `time` role, which may already be matched by its name."""
    column = get_role_column(reader, "time")
    if column and reader.sample[column].dtype.is_nested():
        return
    text = reader.sample[column].cast(pl.String, strict=False) if column else pl.Series(dtype=pl.String)
    if not column or not text.count():
        if date_column := _select_time_column(reader):
            assign_column(reader, "time", date_column, f"{column!r} is blank")
            if clock_column := _find_time_of_day_column(reader, date_column):
                _combine_date_and_time(reader, date_column, clock_column)
    elif text.str.contains(TIME_OF_DAY_PATTERN).any():
        if date_column := _find_date_column(reader):
            _combine_date_and_time(reader, date_column, column)
    # a time of day or a duration
    elif text.str.contains(SMALL_NUMBER_PATTERN).all() and (date_column := _find_date_column(reader)):
        raise UsageError(
            f"{reader.source.name} has a column {date_column!r}, and small numbers in {column!r}.",
            code="ambiguous_role",
            field="column",
            hint=f"Select the time column, for example with --column time={date_column}.",
        )


def has_event_time_name(column: str) -> bool:
    """Return whether the name `column` suggests the event's time, whatever its values are."""
    words = split_field_words(column)
    return not {"date", "timestamp", "datetime", "day", "created"}.isdisjoint(
        words
    ) and not _has_unrelated_name(column)


def _find_date_column(reader: SourceReader) -> str | None:
    return find_column(["date"], get_unassigned_columns(reader)) or _select_time_column(reader)


def _combine_date_and_time(reader: SourceReader, date_column: str, clock_column: str) -> None:
    date_sql = f"split_part({quote_identifier(date_column)}::TEXT, ' 00:00:00', 1)"
    reader.roles["time"] = reader.compile_sql(
        f"concat_ws(' ', {date_sql}, {quote_identifier(clock_column)}::TEXT)"
    )


def _find_time_of_day_column(reader: SourceReader, date_column: str) -> str | None:
    """Return the time of day that is named like `date_column`, as `sale_time` is like `sale_date`."""
    dates = reader.sample[date_column].cast(pl.String).str.strip_suffix(" 00:00:00")
    if reader.options.time_format or dates.str.contains(r":|^\d+$").any():
        return None
    qualifiers = set(split_name(date_column)) - TIME_WORDS
    for column in get_unassigned_columns(reader):
        words, cells = set(split_name(column)), reader.sample[column]
        if "time" not in words or words - TIME_WORDS != qualifiers or cells.dtype not in (pl.String, pl.Time):
            continue
        if cells.count() and cells.cast(pl.String).str.contains(TIME_OF_DAY_PATTERN).all():
            return column
    return None


def _select_time_column(reader: SourceReader) -> str | None:
    """Return the unassigned column of event times, or None. Raise if two columns with different times fit."""
    candidates = [
        candidate
        for column in get_unassigned_columns(reader)
        if not _has_unrelated_name(column)
        and (candidate := _parse_candidate(reader, column))
        and not is_determined_by(reader, column, "item")
    ]
    if not candidates:
        return None
    ranks = {column: _rank_column(reader, column) for column, _ in candidates}
    best, *others = sorted(
        (candidate for candidate in candidates if ranks[candidate.column] == min(ranks.values())),
        key=lambda candidate: _get_precision_rank(reader, candidate),
    )
    if alternatives := [other.column for other in others if not _are_same_times(best.times, other.times)]:
        raise create_ambiguous_role_error(reader, "time", [best.column, *alternatives])
    return best.column


def _has_unrelated_name(column: str) -> bool:
    words = set(split_field_words(column))
    describes_entity = words & ENTITY_WORDS and not words & (EVENT_WORDS - {"created"})
    return bool(words & UNRELATED_WORDS or describes_entity)


def _rank_column(reader: SourceReader, column: str) -> tuple[bool, bool, bool]:
    words = set(split_name(column))
    return bool(words & FOLLOW_UP_WORDS), not words & EVENT_WORDS, is_determined_by(reader, column, "user")


def _get_precision_rank(reader: SourceReader, candidate: TimeCandidate) -> tuple[bool, bool, bool]:
    """Rank times before dates, epoch numbers before text, and then by the agreement with `--timezone`."""
    is_utc = not {"utc", "gmt"}.isdisjoint(split_name(candidate.column))
    is_number = reader.sample[candidate.column].cast(pl.String).str.contains(NUMBER_PATTERN).all()
    return (
        candidate.times is None or _are_dates(candidate.times),
        not is_number,
        is_utc != (reader.options.timezone == "UTC"),
    )


def _parse_candidate(reader: SourceReader, column: str) -> TimeCandidate | None:
    """Return the first times of `column`, or None if it does not hold past times."""
    cells = reader.sample[column]
    can_hold_times = cells.dtype in (pl.String, pl.Date, pl.Datetime, pl.Float64) or cells.dtype.is_integer()
    # Where only an order's first line has the user, only that line has the time.
    user_column = get_role_column(reader, "user")
    expected_count = (user_column and reader.sample[user_column].count()) or len(cells)
    if not can_hold_times or cells.count() < MIN_FILLED_FRACTION * expected_count:
        return None
    cells = cells.head(PARSED_ROW_COUNT)
    text, words = cells.drop_nulls().cast(pl.String), split_field_words(column)
    min_count = max(MIN_TIME_FRACTION * len(text), 1)
    has_time_name = bool(TIME_WORDS.intersection(words)) or "".join(words).endswith(("time", "date", "stamp"))
    is_numeric = text.str.contains(NUMBER_PATTERN).sum() >= min_count
    if not has_time_name and (is_id_name(column) or set(words[-1:]) & {*CODE_SUFFIXES, *MEASURE_SUFFIXES}):
        return None
    if not (
        is_numeric or reader.options.time_format or text.str.contains(TEXT_DATE_PATTERN).sum() >= min_count
    ):
        return None
    try:
        times = TimeParser(column, reader.options, lambda: iter([cells]))(cells)[0]
    except GraphRecError as error:
        is_time = error.code == "ambiguous_time" and (has_time_name or not is_numeric)
        return TimeCandidate(column, None) if is_time else None
    is_plausible = ~is_future(times)
    if text.str.contains(r"^[\d.,]+$").all():
        is_plausible &= times >= (MIN_NAMED_NUMERIC_TIME if has_time_name else MIN_UNNAMED_NUMERIC_TIME)
    return TimeCandidate(column, times) if is_plausible.sum() >= min_count else None


def _are_dates(times: pl.Series) -> bool:
    return (times % DAY_MILLISECONDS == 0).all()


def _are_same_times(precise_times: pl.Series | None, times: pl.Series | None) -> bool:
    """Return whether `times` are `precise_times` in another time zone or with less precision."""
    if precise_times is None or times is None:
        return False
    offsets = (precise_times - times).drop_nulls()
    variation = (offsets - offsets.min()).abs()
    max_variation = DAY_MILLISECONDS if _are_dates(times) else MAX_OFFSET_VARIATION_MILLISECONDS
    return (variation < max_variation).all() and (offsets.abs() < DAY_MILLISECONDS).any()
