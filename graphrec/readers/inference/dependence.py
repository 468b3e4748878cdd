"""Test whether a column of an event log describes the event's item or user instead of the event."""

import polars as pl

from graphrec.readers.source_reader import SourceReader

MIN_REPEATED_KEY_COUNT = 10
MIN_DISTINCT_VALUE_COUNT = 5


def is_determined_by(reader: SourceReader, column: str, role: str) -> bool:
    """Return whether `column` varies in the sample, but never between two rows with the same id in `role`."""
    if role not in reader.roles:
        return False
    pairs = pl.DataFrame({"key": reader.roles[role](reader.sample)[0], "value": reader.sample[column]})
    repeated_pairs = pairs.drop_nulls().filter(pl.len().over("key") > 1)
    return (
        repeated_pairs.n_unique() == repeated_pairs["key"].n_unique() >= MIN_REPEATED_KEY_COUNT
        and repeated_pairs["value"].n_unique() >= MIN_DISTINCT_VALUE_COUNT
    )
