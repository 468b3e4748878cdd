"""Decide from a source's sample which values of its id columns are placeholders."""

from collections import Counter
from collections.abc import Mapping

import polars as pl

from graphrec.readers.batches import SAMPLE_ROWS, CellParser
from graphrec.readers.column_names import split_name
from graphrec.readers.parsers.placeholders import (
    AMBIGUOUS_WORDS,
    MIN_OTHER_ID_COUNT,
    PlaceholderFilter,
    find_placeholders,
)
from graphrec.readers.source_reader import SourceReader

MIN_ZERO_SESSION_RATIO = 10  # of the sessions of user 0 to those of any other user


def create_placeholder_filters(
    reader: SourceReader, parsers: Mapping[str, CellParser]
) -> dict[str, PlaceholderFilter]:
    """Return a filter for each role in `parsers`, or none with `--literal-ids`."""
    if reader.options.literal_ids:
        return {}
    sample_ids = {
        role: parse_ids(reader.roles[role](reader.sample)[0])[0] for role, parse_ids in parsers.items()
    }
    placeholders = {
        role: find_placeholders(ids, is_whole_source=len(reader.sample) < SAMPLE_ROWS)
        for role, ids in sample_ids.items()
    }
    users, sessions = sample_ids.get("user"), sample_ids.get("session", sample_ids.get("guest"))
    if users is not None and sessions is not None and pl.List not in (users.dtype, sessions.dtype):
        pairs = pl.DataFrame({"user": users, "session": sessions}).drop_nulls().unique()
        session_counts = Counter(pairs["user"])
        placeholders["user"] += _find_shared_words(session_counts)
        placeholders["user"] += ["0"] if _is_zero_a_guest(reader, users, session_counts) else []
    return {role: PlaceholderFilter(reader.roles[role].text, values) for role, values in placeholders.items()}


def _find_shared_words(session_counts: Counter[str]) -> list[str]:
    """Return the users such as `NA` that have several sessions, if all other users are integers."""
    words = [user for user in session_counts if user.lower() in AMBIGUOUS_WORDS]
    other_users = session_counts.keys() - words
    are_integers = other_users and all(user.isdigit() for user in other_users)
    return [word for word in words if are_integers and session_counts[word] > 1]


def _is_zero_a_guest(reader: SourceReader, users: pl.Series, session_counts: Counter[str]) -> bool:
    """Return whether user `0` stands for all guests, as in shops' exports. In a re-indexed data set it is a user."""
    if reader.source.record_prefix:  # the nested records of a shop's API
        return True
    if not (users == "0").any():
        return False
    emails = (
        cells for cells in reader.sample if cells.dtype == pl.String and "email" in split_name(cells.name)
    )
    if any(cells.filter(users == "0").drop_nulls().n_unique() > 1 for cells in emails):
        return True
    other_counts = [count for user, count in session_counts.items() if user != "0"]
    return len(other_counts) >= MIN_OTHER_ID_COUNT and session_counts["0"] >= MIN_ZERO_SESSION_RATIO * max(
        other_counts
    )
