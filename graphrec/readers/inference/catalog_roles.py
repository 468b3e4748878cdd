"""Complete and correct the key and the title of an item or user source from a sample of its rows."""

import polars as pl

from graphrec.readers.column_names import split_name
from graphrec.readers.inference.id_columns import (
    MIN_RELATIVE_FILL,
    assign_column,
    find_id_candidates,
    get_role_column,
    is_fixed_role,
    select_id_column,
)
from graphrec.readers.source_reader import SourceReader


def correct_catalog_key(reader: SourceReader, role: str) -> None:
    """Replace a key that is mostly blank, or a code that repeats, with a candidate whose values are distinct."""
    if is_fixed_role(reader, role) or not (column := get_role_column(reader, role)):
        return
    cells = reader.sample[column]
    is_repeated_code = split_name(column)[-1] in ("code", "no", "number") and not _is_distinct(cells)
    for match in find_id_candidates(reader, role):
        other = reader.sample[match.column]
        if not _is_distinct(other):
            continue
        if cells.count() < MIN_RELATIVE_FILL * other.count():
            assign_column(reader, role, other.name, f"{column!r} is mostly blank")
            return
        if is_repeated_code and not other.has_nulls() and split_name(other.name)[-1] == "id":
            assign_column(reader, role, other.name, f"{column!r} has repeated values")
            return


def complete_catalog_roles(reader: SourceReader, role: str) -> None:
    """Assign the key and an item's title, if no option, exact name or join has."""
    for open_role in (role, "title") if role == "item" else (role,):
        if open_role in reader.roles or is_fixed_role(reader, open_role):
            continue
        # A handle groups the variant rows of one product, each of which has its own SKU.
        handles = [
            match.column
            for match in find_id_candidates(reader, open_role)
            if match.column.lower() == "handle"
        ]
        if column := handles[0] if handles else select_id_column(reader, open_role):
            assign_column(reader, open_role, column)


def _is_distinct(cells: pl.Series) -> bool:
    return cells.dtype != pl.List and cells.drop_nulls().n_unique() == cells.count()
