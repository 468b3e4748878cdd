"""Read events directly into a `Dataset`, for test sets that must not be stored in the graph."""

from pathlib import Path
from typing import Any

import polars as pl

from graphrec.data.dataset import Dataset
from graphrec.data.ids import NO_TIME
from graphrec.errors import GraphRecError
from graphrec.readers.events import read_events
from graphrec.readers.options import SourceOptions


def read_event_dataset(source: Any, options: SourceOptions, scratch_directory: Path) -> Dataset:
    """Read `source`, and raise if any row is rejected: a metric from a partial test set would be misleading."""
    tables = read_events([source], options, scratch_directory)
    for table in tables:
        if table.read_summary.rejected_count:
            name, line, reason, _ = table.read_summary.rejects.head(1).collect().row(0)
            raise GraphRecError(f"{name}, line {line}: {reason}.", hint="Correct or remove that row.")
    return build_dataset(pl.concat(table.rows for table in tables).collect())


def build_dataset(events: pl.DataFrame, **graph_arguments: Any) -> Dataset:
    """Build a `Dataset` from `events` in `EVENT_SCHEMA`. `graph_arguments` supplies attributes, links and follows."""
    return Dataset.from_columns(
        events["user"].to_list(),
        events["item"].to_list(),
        time=events["time"].fill_null(NO_TIME).to_numpy(),
        type=events["type"].fill_null("").to_list(),
        value=events["value"].to_numpy(),
        session=events["session"].fill_null("").to_list(),
        dwell=events["dwell"].to_numpy(),
        passed=events["passed"].to_numpy(),
        **graph_arguments,
    )
