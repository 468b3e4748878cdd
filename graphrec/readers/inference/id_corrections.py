"""Correct the user and item columns of events where the values show that the usual name is misleading."""

import re
import shlex

import polars as pl

from graphrec.readers.column_names import (
    normalize_column_name,
    split_name,
)
from graphrec.readers.inference.id_columns import (
    MIN_RELATIVE_FILL,
    assign_column,
    create_ambiguous_role_error,
    find_id_candidates,
    get_detected_cells,
    get_role_column,
    get_unassigned_columns,
    is_open_role,
    quote_identifier,
)
from graphrec.readers.role_names import (
    LAST_RESORT_TIER,
    is_id_name,
    match_names,
)
from graphrec.readers.source_reader import SourceReader

# With one value in every row, such a column names the shop or the application.
TENANT_NAME_PATTERN = r"(app|business|account|client|content)(id|key|code)?"
MAX_PARTIAL_FILL = 0.9  # relative to another candidate; a fuller id column is only missing a few values
LIST_SEPARATOR = "|"


def replace_unusable_ids(reader: SourceReader, role: str) -> None:
    """Give `role` to another candidate if its column is mostly blank, or is a constant such as `app_id`."""
    cells, record_prefix = get_detected_cells(reader, role), reader.source.record_prefix
    if cells is None or (record_prefix and cells.name.startswith(record_prefix)):
        return
    candidates = [
        reader.sample[match.column]
        for match in find_id_candidates(reader, role)
        if role == "user" or match.tier < LAST_RESORT_TIER
    ]
    if re.fullmatch(TENANT_NAME_PATTERN, normalize_column_name(cells.name)) and cells.n_unique() == 1:
        candidates, reason = [other for other in candidates if other.n_unique() > 1], "is constant"
    elif cells.count() and _are_blanks_expected(reader, role, cells):
        return
    else:
        fuller_columns = [other for other in candidates if cells.count() < MAX_PARTIAL_FILL * other.count()]
        candidates = [other for other in fuller_columns if cells.count() < MIN_RELATIVE_FILL * other.count()]
        reason = "is mostly blank"
        alternatives = [
            other.name
            for other in fuller_columns
            if role == "item" and other.n_unique() > 1 and _is_function_of(other, cells)
        ]
        if alternatives and not candidates:
            raise create_ambiguous_role_error(reader, role, [cells.name, *alternatives])
    if candidates:
        assign_column(reader, role, candidates[0].name, f"{cells.name!r} {reason}")


def _are_blanks_expected(reader: SourceReader, role: str, cells: pl.Series) -> bool:
    """Return whether the rows with blank `cells` are those of guests, of types with no item, or filtered."""
    if reader.options.keep:
        return True
    if role == "user":
        return "session" in reader.roles or bool(find_id_candidates(reader, "guest"))
    if (types := get_detected_cells(reader, "type")) is None or types.dtype.is_nested():
        return False
    return set(types.filter(cells.is_null())).isdisjoint(types.filter(cells.is_not_null()))


def replace_per_order_users(reader: SourceReader) -> None:
    """Replace a `customer_id` that is new in every session with the `customer_unique_id` that groups its values."""
    users, session_column = get_detected_cells(reader, "user"), get_role_column(reader, "session")
    if users is None or session_column is None:
        return
    sessions = reader.sample[session_column]
    priorities = [match.priority for match in match_names("user", [users.name])]
    for match in find_id_candidates(reader, "user"):
        other = reader.sample[match.column]
        if match.tier or match.qualifier_count or match.priority not in priorities or other.has_nulls():
            continue
        is_per_session = _is_function_of(users, sessions) and _is_function_of(sessions, users)
        is_coarser = other.n_unique() < users.n_unique() or "unique" in split_name(other.name)
        if is_per_session and is_coarser and _is_function_of(other, users):
            assign_column(reader, "user", other.name, f"{users.name!r} has one value per {session_column!r}")
            return


def combine_numbered_items(reader: SourceReader) -> None:
    """Read columns such as `item1`, `item2` and `item3` as one list of items."""
    if not is_open_role(reader, "item") or not (
        matches := match_names("item", get_unassigned_columns(reader))
    ):
        return
    words = split_name(matches[0].column)
    columns = [match.column for match in matches if split_name(match.column) == words]
    if len(columns) < 2 or not all(re.search(r"\d", column) for column in columns):
        return
    columns.sort(key=reader.sample.columns.index)
    for cells in reader.sample.select(columns):
        if cells.dtype.is_nested() or cells.cast(pl.String).str.contains(LIST_SEPARATOR, literal=True).any():
            raise create_ambiguous_role_error(reader, "item", columns)
    arguments = ", ".join(map(quote_identifier, columns))
    reader.roles["item"] = reader.compile_sql(
        f"string_to_array(concat_ws('{LIST_SEPARATOR}', {arguments}), '{LIST_SEPARATOR}')"
    )


def get_item_name_warnings(reader: SourceReader) -> list[str]:
    """Return a warning if the items are names, which change, while a column such as `SKU` is unused."""
    items = get_detected_cells(reader, "item")
    if (
        items is None
        or items.dtype != pl.String
        or is_id_name(items.name)
        or items.str.contains(r"^\S*\d\S*$").all()
    ):
        return []
    return [
        f"The items are the names in column {items.name!r}, and column {match.column!r} is unused. If it has their "
        f"ids, pass --column {shlex.quote(f'item={match.column}')}."
        for match in find_id_candidates(reader, "item")
        if is_id_name(match.column)
    ][:1]


def _is_function_of(cells: pl.Series, keys: pl.Series) -> bool:
    pairs = pl.DataFrame({"key": keys, "value": cells}).drop_nulls()
    return pairs.n_unique() == pairs["key"].n_unique()
