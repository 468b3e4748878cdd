"""Sessionization of event histories."""

import numpy as np

from graphrec.data.arrays import ragged
from graphrec.data.events import Events

DEFAULT_SESSION_GAP = "1h"


def split_sessions(events: Events, session_gap_ms: int) -> tuple[Events, np.ndarray]:
    """Return the events with one row per session, and the row of `events` that each session belongs to.

    Logged session ids are used as they are. Events without one are split at a gap longer than `session_gap_ms`, so
    a history with neither ids nor times is one session.
    """
    # A single key that is already sorted by row sorts in about linear time.
    sort_order = ((events.row.astype(np.int64) << 32) + events.session).argsort(kind="stable")
    row, session, time = events.row[sort_order], events.session[sort_order], events.time[sort_order]
    gap_counts = np.cumsum((np.diff(time, prepend=time[:1]) > session_gap_ms) & (session < 0))
    session_starts = ragged.find_run_starts(row, session, gap_counts)
    return events.take_indices(sort_order, np.append(session_starts, len(sort_order))), row[session_starts]
