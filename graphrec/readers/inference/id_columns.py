"""Select the column of an id role, such as the user or the item, from the candidates that its names suggest."""

import shlex
from collections.abc import Sequence

import polars as pl

from graphrec.errors import UsageError
from graphrec.readers.expressions import ColumnExpression
from graphrec.readers.parsers.ids import IdParser
from graphrec.readers.role_names import NameMatch, match_names
from graphrec.readers.source_reader import SourceReader

MIN_RELATIVE_FILL = 0.5  # of a candidate's filled cells to those of the fullest candidate
MAX_LISTED_OPTIONS = 4


def is_fixed_role(reader: SourceReader, role: str) -> bool:
    """Return whether `--column` decides `role`, so that it must not be inferred."""
    return role in reader.options.column


def get_role_column(reader: SourceReader, role: str) -> str | None:
    """Return the column of `role`, or None if the role is empty or is an expression."""
    expression = reader.roles.get(role)
    return expression.text if expression and expression.expr is None else None


def is_open_role(reader: SourceReader, role: str) -> bool:
    return role not in reader.roles and not is_fixed_role(reader, role)


def get_detected_cells(reader: SourceReader, role: str) -> pl.Series | None:
    column = get_role_column(reader, role)
    return None if column is None or is_fixed_role(reader, role) else reader.sample[column]


def quote_identifier(column: str) -> str:
    """Return `column` as an SQL identifier."""
    return '"' + column.replace('"', '""') + '"'


def get_unassigned_columns(reader: SourceReader) -> list[str]:
    assigned_columns = {get_role_column(reader, role) for role in reader.roles}
    return [column for column in reader.sample.columns if column not in assigned_columns]


def assign_column(reader: SourceReader, role: str, column: str, reason: str = "") -> None:
    """Give `role` to `column`. If that replaces another column, add a note that states `reason`."""
    if (old_column := get_role_column(reader, role)) == column:
        return
    if old_column:
        reader.notes.append(f"The {role} is column {column!r}, not {old_column!r}, because {reason}.")
    reader.roles[role] = ColumnExpression.from_column(column)


def create_ambiguous_role_error(reader: SourceReader, role: str, columns: Sequence[str]) -> UsageError:
    columns = columns[:MAX_LISTED_OPTIONS]
    options = " or ".join(f"--column {shlex.quote(f'{role}={column}')}" for column in columns)
    empty_option = f", or neither with --column {role}=" if role in ("time", "value") else "."
    return UsageError(
        f"In {reader.source.name}, the {role} could be column {' or '.join(map(repr, columns))}.",
        code="ambiguous_role",
        field="column",
        hint=f"Select one with {options}{empty_option}",
    )


def can_hold_ids(cells: pl.Series) -> bool:
    return cells.dtype.is_numeric() or cells.dtype in (pl.String, pl.List)


def parse_distinct_ids(cells: pl.Series) -> pl.Series:
    """Return the distinct valid ids in `cells`, in order of first occurrence."""
    ids, invalid_mask = IdParser()(cells)
    ids = ids.filter(~invalid_mask.fill_null(False))
    return (ids.explode() if ids.dtype == pl.List else ids).drop_nulls().unique(maintain_order=True)


def find_id_candidates(reader: SourceReader, role: str) -> list[NameMatch]:
    """Return the unassigned columns that have a name of `role` and at least one value, best first."""
    return [
        match
        for match in match_names(role, get_unassigned_columns(reader))
        if _holds_ids(reader.sample[match.column])
    ]


def select_id_column(reader: SourceReader, role: str) -> str | None:
    """Return the best unassigned column for `role`, or None. Raise if two different columns fit equally."""
    sample, matches = reader.sample, find_id_candidates(reader, role)
    if not matches:
        return None
    max_count = max(sample[match.column].count() for match in matches)
    best, *others = (
        match for match in matches if sample[match.column].count() >= MIN_RELATIVE_FILL * max_count
    )
    is_settled_by_order = best.tier == 0 and not best.qualifier_count
    alternatives = [
        match.column
        for match in others
        if match.tier == best.tier
        and match.qualifier_count == best.qualifier_count
        and not is_settled_by_order
        and not _are_equivalent(sample, best.column, match.column)
    ]
    if alternatives and role in ("user", "item"):
        raise create_ambiguous_role_error(reader, role, [best.column, *alternatives])
    return best.column


def _holds_ids(cells: pl.Series) -> bool:
    if not can_hold_ids(cells) or not cells.count():
        return False
    return cells.dtype != pl.String or not cells.str.to_lowercase().is_in(["true", "false"]).all()


def _are_equivalent(sample: pl.DataFrame, first: str, second: str) -> bool:
    """Return whether two columns identify the same entities: their values repeat, and correspond one to one."""
    pairs = sample.select(first, second).drop_nulls()
    return pairs.n_unique() == pairs[first].n_unique() == pairs[second].n_unique() < len(pairs)
