"""Complete and correct the roles of an event source from a sample of its rows."""

import re
import shlex
from collections.abc import Callable

import polars as pl

from graphrec.readers.column_names import (
    EVENT_COLUMN_ALIASES,
    find_column,
    normalize_column_name,
    split_name,
)
from graphrec.readers.impressions import has_labeled_impressions
from graphrec.readers.inference.feedback_roles import infer_label, infer_type, infer_value
from graphrec.readers.inference.id_columns import (
    MIN_RELATIVE_FILL,
    assign_column,
    can_hold_ids,
    find_id_candidates,
    get_detected_cells,
    get_role_column,
    get_unassigned_columns,
    is_fixed_role,
    is_open_role,
    select_id_column,
)
from graphrec.readers.inference.id_corrections import (
    combine_numbered_items,
    get_item_name_warnings,
    replace_per_order_users,
    replace_unusable_ids,
)
from graphrec.readers.inference.time_columns import has_event_time_name, infer_time_role
from graphrec.readers.parsers import event_rules
from graphrec.readers.parsers.ids import IdParser
from graphrec.readers.parsers.placeholders import find_placeholders
from graphrec.readers.role_names import USER_NOUNS
from graphrec.readers.source_reader import SourceReader

USER_NAME_PATTERN = rf"({USER_NOUNS.replace(' ', '|')})( \w+)?"
ORDER_NAME_PATTERN = r"^#\w*\d+$"


def infer_event_roles(reader: SourceReader, join_ids: Callable[[SourceReader], None] | None = None) -> None:
    """Edit `reader.roles`, which holds the roles given by options and exact names. Raise if a role is ambiguous.

    `join_ids` may select the user and item columns by comparing their values with known ids.
    """
    _infer_labeled_impressions(reader)
    _remove_mismatched_roles(reader)
    has_named_ids = {"user", "item"} <= reader.roles.keys()
    for role in ("user", "item"):
        replace_unusable_ids(reader, role)
    replace_per_order_users(reader)
    combine_numbered_items(reader)
    if join_ids:
        join_ids(reader)
    for role in ("user", "item"):
        if is_open_role(reader, role) and (column := select_id_column(reader, role)):
            assign_column(reader, role, column)
    if is_open_role(reader, "session"):
        _infer_guest(reader)
        # A plain table keeps the sessions that its exact names give it, so a loose match only identifies guests.
        is_plain_table = has_named_ids and "guest" not in reader.roles and not reader.source.record_prefix
        session_role = "guest" if is_plain_table else "session"
        if is_open_role(reader, session_role) and (column := _select_session_column(reader)):
            assign_column(reader, session_role, column)
    elif _has_unidentified_rows(reader):
        _infer_guest(reader)
    for role, infer_role in (
        ("type", infer_type),
        ("value", infer_value),
        ("time", infer_time_role),
        ("label", infer_label),
    ):
        if not is_fixed_role(reader, role):
            infer_role(reader)
    reader.roles = {role: reader.roles[role] for role in EVENT_COLUMN_ALIASES if role in reader.roles}


def get_inferred_fields(reader: SourceReader) -> tuple[str, ...]:
    """Return the optional event fields that inference filled, and that options and exact names would leave empty."""
    filled_roles = {"type" if role == "label" else role for role in reader.roles}
    return tuple(
        role
        for role in ("time", "type", "value", "session")
        if role in filled_roles
        and not is_fixed_role(reader, role)
        and not find_column(EVENT_COLUMN_ALIASES[role], reader.sample.columns)
    )


def get_role_warnings(reader: SourceReader) -> list[str]:
    """Return a warning for each unused column that may be a better item, or a user or time that the events lack."""
    unused_columns = [column for column in reader.get_unused_columns() if reader.sample[column].count()]
    columns_by_role = {
        "user": [
            column
            for column in unused_columns
            if re.fullmatch(USER_NAME_PATTERN, " ".join(split_name(column)))
        ],
        "time": [column for column in unused_columns if has_event_time_name(column)],
    }
    return get_item_name_warnings(reader) + [
        f"The events have no {role}, and column {columns[0]!r} is unused. If it is the {role}, pass --column "
        f"{shlex.quote(f'{role}={columns[0]}')}; --column {role}= confirms that there is none."
        for role, columns in columns_by_role.items()
        if columns and is_open_role(reader, role)
    ]


def _infer_labeled_impressions(reader: SourceReader) -> None:
    """Give a column of cells such as `N3-1 N4-0` the roles of both the item and the impressions."""
    if "item" in reader.roles:
        column = None if "impressions" in reader.roles else get_role_column(reader, "item")
    else:
        column = get_role_column(reader, "impressions")
    if column and has_labeled_impressions(reader.sample[column]):
        assign_column(reader, "item", column)
        assign_column(reader, "impressions", column)


def _remove_mismatched_roles(reader: SourceReader) -> None:
    impressions = get_detected_cells(reader, "impressions")
    if (
        impressions is not None
        and impressions.dtype != pl.List
        and impressions.name != get_role_column(reader, "item")
    ):
        text = impressions.cast(pl.String)
        if text.count() and not text.str.contains(event_rules.IMPRESSION_SEPARATOR, literal=True).any():
            del reader.roles["impressions"]  # a count of impressions
    event_ids = get_detected_cells(reader, "event_id")
    if event_ids is not None and (event_ids.dtype == pl.List or not can_hold_ids(event_ids)):
        del reader.roles["event_id"]


def _has_unidentified_rows(reader: SourceReader) -> bool:
    """Return whether a sampled row has neither a user nor a session, other than a placeholder."""
    masks = []
    for role in {"user", "session"} & reader.roles.keys():
        ids = IdParser()(reader.roles[role](reader.sample)[0])[0]
        if ids.dtype == pl.List:
            return False
        masks.append(ids.is_null() | ids.is_in(find_placeholders(ids, is_whole_source=False)))
    return not masks or pl.select(pl.all_horizontal(masks).any()).item()


def _infer_guest(reader: SourceReader) -> None:
    """Use an anonymous id, such as `user_pseudo_id`, for the rows with no user, or as the user if there is none."""
    if is_open_role(reader, "guest") and (column := select_id_column(reader, "guest")):
        assign_column(reader, "user" if is_open_role(reader, "user") else "guest", column)


def _select_session_column(reader: SourceReader) -> str | None:
    sample = reader.sample
    order_names = [
        column
        for column in get_unassigned_columns(reader)
        if normalize_column_name(column) in ("name", "order", "ordername")
        and sample[column].dtype == pl.String
        and 2 * sample[column].str.contains(ORDER_NAME_PATTERN).sum() > sample[column].count()
    ]
    for column in (*(match.column for match in find_id_candidates(reader, "session")), *order_names):
        if sample[column].dtype != pl.List and sample[column].count() > MIN_RELATIVE_FILL * len(sample):
            return column
    return None
