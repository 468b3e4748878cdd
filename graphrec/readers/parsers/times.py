"""Parse times in common formats to UTC milliseconds. An ambiguous format raises an error instead of being guessed."""

from collections import Counter
from collections.abc import Callable, Iterator

import polars as pl

from graphrec.errors import GraphRecError, UsageError
from graphrec.readers.batches import get_first_error_line
from graphrec.readers.options import SourceOptions
from graphrec.readers.parsers.numbers import NumberParser, is_missing_value
from graphrec.readers.parsers.time_rules import (
    EPOCH_UNITS,
    MAX_TIME_MILLISECONDS,
    MIN_TIME_MILLISECONDS,
    get_compact_pattern,
    is_future,
)

DAY_MILLISECONDS = 86_400_000
EXCEL_UNIX_EPOCH_SERIAL = 25_569
AMBIGUOUS_SERIAL_RANGE = 32_874, 54_789  # spreadsheet dates from 1990 to 2050
COMPACT_SAMPLE_SIZE = 1000
MIN_COMPACT_FRACTION = 0.9

# Polars parses fixed-width formats several times faster, so they come first.
SECONDS_FORMATS = ("%S", "%SZ", "%S+00:00", "%S.%3f", "%S.%3fZ", "%S.%6f", "%S.%6fZ", "%S%.f", "%S%.f%#z")
ISO_FORMATS = [
    *(f"%Y-%m-%d{separator}%H:%M:{clock_format}" for clock_format in SECONDS_FORMATS for separator in "T "),
    "%Y-%m-%d",
]
DATETIME_PATTERN = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?<date>.+?)"
    r"(?:(?:T|,? +)(?<hour>\d\d?):(?<minute>\d\d)(?::(?<second>\d\d(?:[.,]\d+)?))? ?(?<half>[ap]m)?"
    r" ?(?<zone>(?:Z|UTC|GMT)?(?:(?<sign>[+-])(?<hours>\d\d):?(?<minutes>\d\d)?)?))?$"
)
# As in ctime: Tue Nov 14 22:13:20 +0000 2023
YEAR_LAST_PATTERN = r"^(\pL{3} \pL{3} +\d\d?) (\d\d:\d\d:\d\d(?: \S+)?) (\d{4})$"
TWO_DIGIT_FIELDS_PATTERN = r"^(\d\d)[-/.](\d\d)[-/.](\d\d)(?:$|[ T,]).*"
ZERO_DATE_PATTERN = r"^(0000-00-00|0001-01-01)($|[ T])"
YEAR_1000_MILLISECONDS = -30_610_224_000_000
DAY_AND_MONTH_PATTERN = r"^(\d\d?)[-/.](\d\d?)[-/.](?:\d{4}|\d\d)(?:$|[ T,])"


class TimeParser:
    """Parses one time column, one batch at a time. `iter_column` yields the whole column again from its first row."""

    def __init__(
        self,
        column: str,
        options: SourceOptions,
        iter_column: Callable[[], Iterator[pl.Series]],
        *,
        allow_future: bool = False,
    ) -> None:
        # True for a column that is not the event time, such as an expiry date.
        self._allow_future = allow_future
        self._column = column
        self._iter_column = iter_column
        self._format = options.time_format
        self._timezone = options.timezone
        self._number_parser = NumberParser(column, options.decimal)
        self._format_counts: Counter[str] = Counter()
        self._first_date_field: str | None = None
        self._is_compact: bool | None = None
        self._iso_format: str | None = None

    def __call__(self, cells: pl.Series) -> tuple[pl.Series, pl.Series]:
        """Return the times in UTC milliseconds and a mask of the invalid cells."""
        cells = remove_zero_dates(cells)
        if cells.dtype in (pl.Datetime, pl.Date):
            times = self._record_format("dates", self._convert_to_utc_milliseconds(cells))
        elif cells.dtype.is_nested() or cells.dtype.is_temporal() or cells.dtype == pl.Float32:
            raise GraphRecError(f"Column {self._column!r} is {cells.dtype}, which cannot hold exact times.")
        else:
            times = self._parse_cells(cells)
        if not times.is_between(MIN_TIME_MILLISECONDS, MAX_TIME_MILLISECONDS).all():
            times = pl.select(
                pl.when(times.is_between(MIN_TIME_MILLISECONDS, MAX_TIME_MILLISECONDS)).then(times)
            ).to_series()
        invalid_mask = times.is_null() & cells.is_not_null()
        return times, invalid_mask & ~is_missing_value(
            cells
        ) if cells.dtype == pl.String and invalid_mask.any() else invalid_mask

    def get_notes(self) -> list[str]:
        """Return notes that describe the detected formats."""
        format_counts = +self._format_counts
        names = {
            "dates": (
                f"dates{f', {self._first_date_field} first' if self._first_date_field else ''} "
                f"({self._timezone} by default)"
            )
        }
        descriptions = {kind: names.get(kind, kind) for kind in format_counts}
        if len(format_counts) > 1:
            counts = ", ".join(
                f"{count:,} as {descriptions[kind]}" for kind, count in format_counts.most_common()
            )
            return [f"Column {self._column!r} has mixed units. The unit was detected per value: {counts}."]
        return [f"Times were read as {name}." for name in descriptions.values()]

    def _parse_cells(self, cells: pl.Series) -> pl.Series:
        if self._format and self._format not in (*EPOCH_UNITS, "excel"):
            return self._record_format("dates", self._parse_user_format(cells.cast(pl.String), self._format))
        if self._format:
            return self._parse_numbers(self._number_parser(cells)[0])
        if self._is_compact is None and cells.null_count() < len(cells):
            matches = (
                cells.drop_nulls()
                .head(COMPACT_SAMPLE_SIZE)
                .cast(pl.String)
                .str.contains(get_compact_pattern())
            )
            self._is_compact = bool(matches.sum() > MIN_COMPACT_FRACTION * len(matches))
        if self._is_compact:
            digits = cells.cast(pl.String).str.strip_suffix(".0").str.pad_end(14, "0")
            return self._record_format("dates", self._parse_with_format(digits, "%Y%m%d%H%M%S"))
        if cells.dtype != pl.String:
            return self._parse_numbers(cells)

        # Fast path: most files use one format throughout. Only the remaining cells use the free-form parser.
        first_cell = cells.drop_nulls().head(1)
        if not self._iso_format and first_cell.str.contains(r"^\d{4}-").any():
            self._iso_format = next(
                (
                    time_format
                    for time_format in ISO_FORMATS
                    if self._parse_with_format(first_cell, time_format).count()
                ),
                None,
            )
        if self._iso_format:
            has_four_digit_year = cells.str.contains(r"^\d{4}-")  # %Y would parse 01-02-03 as the year 1
            iso_cells = (
                cells if has_four_digit_year.all() else cells.set(~has_four_digit_year.fill_null(True), None)
            )
            times = self._record_format("dates", self._parse_with_format(iso_cells, self._iso_format))
        else:
            times = self._parse_numbers(cells)
        unparsed_mask = times.is_null() & cells.is_not_null()
        if not unparsed_mask.any():
            return times
        unparsed_cells = cells.filter(unparsed_mask)
        dates = self._record_format("dates", self._parse_free_form(unparsed_cells))
        if not self._allow_future:
            self._check_year_position(unparsed_cells.filter(is_future(dates)))
        return times.scatter(unparsed_mask.arg_true(), dates.fill_null(self._parse_numbers(unparsed_cells)))

    def _parse_numbers(self, cells: pl.Series) -> pl.Series:
        numbers = cells.cast(pl.Float64, strict=False).fill_nan(None)
        magnitudes = numbers.abs()
        if self._format == "excel":
            local_times = (
                ((numbers - EXCEL_UNIX_EPOCH_SERIAL) * DAY_MILLISECONDS).round().cast(pl.Int64, strict=False)
            )
            return self._record_format(
                "spreadsheet dates", self._convert_to_utc_milliseconds(local_times.cast(pl.Datetime("ms")))
            )
        if (
            not self._format
            and not +self._format_counts
            and magnitudes.count()
            and magnitudes.is_between(*AMBIGUOUS_SERIAL_RANGE).all()
        ):
            raise GraphRecError(
                f"In column {self._column!r}, {cells.drop_nulls()[0]} may be a spreadsheet date or a number of "
                "seconds.",
                code="ambiguous_time",
                field="time_format",
                hint="Pass --time-format excel or --time-format s.",
            )
        times = pl.repeat(None, len(cells), dtype=pl.Int64, eager=True)
        lower_limit = 0.0
        for unit, (name, scale, limit) in EPOCH_UNITS.items():
            matches = (
                magnitudes.is_not_null() & (unit == self._format)
                if self._format
                else (magnitudes >= lower_limit) & (magnitudes < limit)
            )
            lower_limit = limit
            if count := int(matches.sum()):
                self._format_counts[f"{name} since 1970"] += count
                scaled = (numbers * scale).round().cast(pl.Int64, strict=False)
                if scale < 1:  # too many digits for float64; truncate, as for a datetime
                    scaled = (cells.cast(pl.Int64, strict=False) // round(1 / scale)).fill_null(scaled)
                times = scaled.zip_with(matches.fill_null(False), times)
        return times

    def _parse_with_format(self, cells: pl.Series, time_format: str) -> pl.Series:
        is_utc = "%s" in time_format or (
            time_format.endswith(("Z", "+00:00")) and not time_format.endswith("%Z")
        )
        try:
            dates = cells.str.to_datetime(time_format, time_unit="ms", strict=False, cache=False)
            return dates.dt.epoch("ms") if is_utc else self._convert_to_utc_milliseconds(dates)
        except pl.exceptions.PolarsError as error:
            raise UsageError(
                f"Cannot use the time format {time_format!r}: {get_first_error_line(error)}",
                field="time_format",
                hint="Pass s, ms, us, ns, excel or a pattern such as '%d/%m/%Y %H:%M'.",
            ) from error

    def _parse_user_format(self, cells: pl.Series, pattern: str) -> pl.Series:
        """Parse `cells` with the `--time-format` pattern, and return null where polars would misread one."""
        times = self._parse_with_format(cells, pattern)
        is_valid = times >= YEAR_1000_MILLISECONDS  # %Y also matches a two-digit year
        if "%Z" in pattern:  # polars skips the zone name, so it must be UTC or that of --timezone
            local_times = times.cast(pl.Datetime("ms", self._timezone))
            has_local_zone = pl.lit(cells).str.contains(
                r"\b" + pl.lit(local_times.dt.to_string("%Z")) + r"\b", strict=False
            )
            has_utc_zone = cells.str.contains(r"(\b|\d)(UTC|GMT|Z)($|\s)")
            if "%z" not in pattern and "%:z" not in pattern:
                times = local_times.dt.replace_time_zone(None).dt.epoch("ms").zip_with(has_utc_zone, times)
                is_valid &= has_utc_zone | pl.select(has_local_zone).to_series()
        return pl.select(pl.when(is_valid).then(times)).to_series()

    def _check_year_position(self, future_cells: pl.Series) -> None:
        """Raise if a date such as 24-01-31, which was read as a future date, is a past date with the year first."""
        iso_dates = future_cells.str.replace(TWO_DIGIT_FIELDS_PATTERN, "20${1}-${2}-${3}")
        is_past = ~is_future(self._parse_with_format(iso_dates, "%Y-%m-%d"))
        ambiguous_cells = future_cells.filter(future_cells.str.contains(TWO_DIGIT_FIELDS_PATTERN) & is_past)
        if len(ambiguous_cells):
            raise GraphRecError(
                f"In column {self._column!r}, {ambiguous_cells[0]!r} is in the future unless the year is first.",
                code="ambiguous_time",
                field="time_format",
                hint="Set the format, such as --time-format '%y-%m-%d' or --time-format '%d-%m-%y'.",
            )

    def _parse_free_form(self, cells: pl.Series) -> pl.Series:
        column = pl.col
        text = cells.str.normalize("NFKC").str.replace(YEAR_LAST_PATTERN, "${1} ${3} ${2}")
        date = column("date").str.replace(r"(\d)(st|nd|rd|th)\b", "${1}").str.replace_all(r"[-/., ]+", " ")
        formats_by_pattern = {
            r"^\d{4} ": ["%Y %m %d", "%Y %B %d"],
            r" \d{4}$": ["%d %B %Y", "%B %d %Y"],
            r"\D \d\d$": ["%d %B %y"],
        }
        if first_field := self._infer_first_date_field(text):
            format_prefix = "%d %m" if first_field == "day" else "%m %d"
            formats_by_pattern |= {
                r"^\d\d? \d\d? \d{4}$": [f"{format_prefix} %Y"],
                r"^\d\d? \d\d? \d\d$": [f"{format_prefix} %y"],
            }
        day = pl.coalesce(
            pl.when(date.str.contains(pattern)).then(date).str.to_date(time_format, strict=False)
            for pattern, formats in formats_by_pattern.items()
            for time_format in formats
        )
        hour, minute, second, hours, minutes = (
            column(name).str.replace(",", ".").cast(pl.Float64, strict=False).fill_null(0)
            for name in ("hour", "minute", "second", "hours", "minutes")
        )
        is_valid_time = (
            (hour < 24) & (minute < 60) & (second < 61) & (column("half").is_null() | (hour <= 12))
        )
        is_pm = column("half").str.to_lowercase() == "pm"
        hour = pl.when(column("half").is_null()).then(hour).otherwise(hour % 12 + 12 * is_pm)
        time_of_day = (((hour * 60 + minute) * 60 + second) * 1000 + 1e-6).cast(pl.Int64)
        components = (
            text.str.extract_groups(DATETIME_PATTERN)
            .struct.unnest()
            .select(
                local=pl.when(is_valid_time).then(day.cast(pl.Int64) * DAY_MILLISECONDS + time_of_day),
                offset=pl.when(column("zone") != "").then(
                    (hours * 60 + minutes).cast(pl.Int64)
                    * pl.when(column("sign") == "-").then(-60_000).otherwise(60_000)
                ),
            )
        )
        return (components["local"] - components["offset"]).fill_null(
            self._convert_to_utc_milliseconds(components["local"].cast(pl.Datetime("ms")))
        )

    def _infer_first_date_field(self, cells: pl.Series) -> str | None:
        """Infer whether 01/02/2024 has the day or the month first, from an unambiguous date in the same column."""
        observed_orders, ambiguous_date = _detect_date_orders(cells)
        if ambiguous_date and not observed_orders and not self._first_date_field:
            observed_orders = next(
                (
                    orders
                    for batch in self._iter_column()
                    if (orders := _detect_date_orders(batch.cast(pl.String))[0])
                ),
                set(),
            )
        observed_orders |= {self._first_date_field} if self._first_date_field else set()
        if len(observed_orders) > 1 or (ambiguous_date and not observed_orders):
            problem = (
                "some dates have the day first and some the month"
                if observed_orders
                else f"{ambiguous_date!r} fits both day first and month first"
            )
            raise GraphRecError(
                f"In column {self._column!r}, {problem}.",
                code="ambiguous_time",
                field="time_format",
                hint="Set the format, such as --time-format '%d/%m/%Y %H:%M' or --time-format '%m/%d/%Y'.",
            )
        self._first_date_field = next(iter(observed_orders), None)
        return self._first_date_field or "day"  # with no evidence, both orders give the same dates

    def _convert_to_utc_milliseconds(self, dates: pl.Series) -> pl.Series:
        if dates.dtype == pl.Date:
            dates = dates.cast(pl.Datetime("ms"))
        if self._timezone != "UTC" and not getattr(dates.dtype, "time_zone", None):
            dates = dates.dt.replace_time_zone(self._timezone, ambiguous="earliest", non_existent="null")
        return dates.dt.epoch("ms")

    def _record_format(self, kind: str, times: pl.Series) -> pl.Series:
        self._format_counts[kind] += times.count()
        return times


def remove_zero_dates(cells: pl.Series) -> pl.Series:
    """Replace `0001-01-01` and `0000-00-00`, which Go, .NET and MySQL write for a missing time, with null."""
    if cells.dtype == pl.String:
        if not cells.str.starts_with("000").any():
            return cells
        mask = cells.str.contains(ZERO_DATE_PATTERN)
    elif cells.dtype in (pl.Datetime, pl.Date):
        mask = cells.dt.epoch("ms") < MIN_TIME_MILLISECONDS + DAY_MILLISECONDS
    else:
        return cells
    return pl.select(pl.when(~mask).then(cells).alias(cells.name)).to_series()


def _detect_date_orders(cells: pl.Series) -> tuple[set[str], str | None]:
    """Return the orders ("day" or "month" first) that unambiguous `cells` have, and one ambiguous date or None."""
    first, second = (
        cells.str.extract(DAY_AND_MONTH_PATTERN, group).cast(pl.Int8, strict=False) for group in (1, 2)
    )
    order_masks = {
        "day": first.is_between(13, 31) & (second <= 12),
        "month": second.is_between(13, 31) & (first <= 12),
    }
    ambiguous_dates = cells.filter((first <= 12) & (second <= 12) & (first != second))
    return {order for order, mask in order_masks.items() if mask.any()}, ambiguous_dates[0] if len(
        ambiguous_dates
    ) else None
