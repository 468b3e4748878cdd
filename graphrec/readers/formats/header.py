"""Detect the separator, header row and column names from the first rows of a file or sheet."""

import csv
import re
from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import dataclass

from graphrec.data.ids import TRIMMED_CHARACTERS
from graphrec.errors import GraphRecError
from graphrec.readers.batches import MAX_COLUMNS, check_column_count
from graphrec.readers.column_names import normalize_column_name
from graphrec.readers.options import SourceOptions

HEADER_SEARCH_ROWS = 100
SEPARATORS = ("::", "\t", ",", ";", "|")
TYPED_HEADER_PATTERN = re.compile(
    r"(.+):(token|float)(_seq)?"
)  # RecBole's headers, such as `genre:token_seq`

type TextRows = Sequence[Sequence[str]]


@dataclass(frozen=True)
class TableHeader:
    columns: list[str]
    skip_row_count: int  # rows before the first data row
    min_field_count: int  # trailing unnamed columns are optional
    token_list_columns: frozenset[str]
    notes: list[str]


def split_line(line: str, separator: str, quotes: bool) -> list[str]:
    """Split one line approximately, for layout detection only."""
    if quotes and len(separator) == 1 and '"' in line and len(line) < csv.field_size_limit():
        return next(csv.reader([line], delimiter=separator, skipinitialspace=separator != " "))
    return line.split() if separator == " " else line.split(separator)


def detect_separator(lines: Sequence[str], options: SourceOptions, expected_keys: Set[str]) -> str:
    """Return the separator that yields known column names, or else the one that gives most lines the same width."""
    lines = [line for line in lines if line.strip()]
    names = options.names or ()
    has_list_column = bool(names) and names[-1].endswith("*")

    def score_separator(separator: str) -> tuple[int, float]:
        rows = [split_line(line, separator, options.quotes) for line in lines]
        widths = Counter(len(row) for row in rows if len(row) > 1)
        if has_list_column:
            return 0, widths.total() / len(rows)
        if names:
            return 0, (widths[len(names)] + widths[len(names) + 1] / 2) / len(rows)
        # A single match may be a coincidence, unless it is on the first line.
        match_counts = [count_expected_names(row, expected_keys) if len(row) > 1 else 0 for row in rows]
        return max(match_counts) if max(match_counts) > 1 else match_counts[0], max(
            widths.values(), default=0
        ) / len(rows)

    best_separator = max(SEPARATORS, key=score_separator)
    if score_separator(best_separator) >= (0, 0.5):
        return best_separator
    # Try the space last, since titles also contain spaces. A single-column file has no separator.
    if (names or normalize_column_name(lines[0]) not in expected_keys) and score_separator(
        " "
    ) > score_separator(best_separator):
        return " "
    return best_separator if score_separator(best_separator)[1] else ","


def detect_header(name: str, rows: TextRows, options: SourceOptions, expected_keys: Set[str]) -> TableHeader:
    """Find the header row, which may follow title rows, or take the column names from `options.names`."""
    filled_counts = [sum(bool(cell.strip(TRIMMED_CHARACTERS)) for cell in row) for row in rows]
    if not any(filled_counts):
        raise GraphRecError(f"{name} is empty.")
    match_counts = [count_expected_names(row, expected_keys) for row in rows]
    if options.names:
        header_index = next(index for index, count in enumerate(filled_counts) if count)
        user_columns = [column.rstrip("*") for column in options.names]
        has_header = match_counts[header_index] >= min(2, len(user_columns))
        notes = [f"Line {header_index + 1} is a header, so it was skipped."] if has_header else []
        return TableHeader(
            user_columns, header_index + 1 if has_header else 0, len(user_columns), frozenset(), notes
        )

    count_frequencies = Counter(count for count in filled_counts if count).most_common()
    width = max(count for count, frequency in count_frequencies if frequency == count_frequencies[0][1])
    # Title rows and group headings have empty cells, so the header is normally the first full row.
    first_full_index = next(index for index, count in enumerate(filled_counts) if count >= width)
    best_match_index = match_counts.index(max(match_counts))
    is_confident = match_counts[best_match_index] > 1 or (
        match_counts[best_match_index] == 1 and best_match_index < first_full_index
    )
    header_index = (
        best_match_index if is_confident and match_counts[first_full_index] < 2 else first_full_index
    )
    check_column_count(name, len(rows[header_index]))
    cells = [cell.strip(TRIMMED_CHARACTERS) for cell in rows[header_index]]
    typed_matches = [TYPED_HEADER_PATTERN.fullmatch(cell) for cell in cells]
    columns = deduplicate_column_names(
        [match[1] if match else cell for cell, match in zip(cells, typed_matches, strict=True)]
    )
    token_list_columns = frozenset(
        column for column, match in zip(columns, typed_matches, strict=True) if match and match[3]
    )
    min_field_count = max(index for index, cell in enumerate(cells, 1) if cell)
    notes = (
        [f"The header is on line {header_index + 1}; the preceding lines were skipped."]
        if any(filled_counts[:header_index])
        else []
    )
    return TableHeader(columns, header_index + 1, min_field_count, token_list_columns, notes)


def deduplicate_column_names(cells: Sequence[str]) -> list[str]:
    """Return unique names. An unnamed column is named by its position, and a second `price` becomes `price_2`."""
    names: dict[str, None] = {}
    for position, cell in enumerate(cells, 1):
        # Polars would interpret `*` and `^...$` as column selectors.
        name = base = cell.strip(TRIMMED_CHARACTERS).lstrip("^*") or f"column_{position}"
        occurrence = 1
        while name in names:
            occurrence += 1
            name = f"{base}_{occurrence}"
        names[name] = None
    return list(names)


def count_expected_names(row: Sequence[str], expected_keys: Set[str]) -> int:
    return len(
        {normalize_column_name(TYPED_HEADER_PATTERN.sub(r"\1", cell[:100])) for cell in row[:MAX_COLUMNS]}
        & expected_keys
    )
