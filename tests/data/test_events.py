import numpy as np
import pytest

from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.data.sessions import split_sessions
from graphrec.errors import GraphRecError, UsageError
from graphrec.models.fitted import apply_event_settings
from graphrec.models.settings import Settings

DAY = 86_400_000


def get_items_by_row(events):
    return [row_items.tolist() for row_items in np.split(events.item, events.indptr[1:-1])]


@pytest.mark.parametrize("seed", range(20))
def test_events_sort_by_row_then_time_then_order(seed):
    rng = np.random.default_rng(seed)
    row, order = rng.integers(5, size=50), rng.permutation(50) * rng.choice([1, 10**9])
    time = rng.choice([-(2**62), -5, 1_700_000_001_000, 1_700_000_002_000][rng.integers(3) :], 50)
    events = Events.from_columns(row, np.arange(50), (6, 50), time=time, order=order)
    assert events.item.tolist() == sorted(range(50), key=lambda k: (row[k], time[k], order[k]))
    assert events.row.tolist() == sorted(row)


def test_distinct_keeps_latest_event_and_max_weight():
    data = Dataset.from_columns(
        "uuuuu", "ABACD", type=["buy", "view", "view", "skip", "view"], passed=[0, 0, 0, 1, 0]
    )
    events = apply_event_settings(Settings.parse({"events.weights": "buy:5"}).events, data).events
    assert events.distinct.item.tolist() == [1, 0, 3]
    assert events.matrix.toarray().tolist() == [[5, 1, 0, 1]]
    assert events.distinct.take_latest(2).item.tolist() == [0, 3]


def test_sessions_use_logged_ids_or_split_at_gaps():
    session = ["a", "b", "a", "", "", "", ""]
    events = Events.from_columns(
        [0, 0, 0, 1, 1, 1, 2], range(7), (4, 7), time=[0, 1, 99, 0, 10, 21, 21], session=session
    )
    session_events, session_rows = split_sessions(events, session_gap_ms=10)
    assert get_items_by_row(session_events) == [[0, 2], [1], [3, 4], [5], [6]]
    assert session_rows.tolist() == [0, 0, 1, 1, 2]


def test_event_settings_filter_weight_and_group():
    data = Dataset.from_columns(
        "uuuv",
        "ABCA",
        time=[0, 9 * DAY, 10 * DAY, 8 * DAY],
        value=[5, 1, np.nan, 4],
        type=["a", "b", "b", "b"],
    )

    def build_matrix(**settings):
        return (
            apply_event_settings(Settings.parse({"events": settings}).events, data).matrix.toarray().tolist()
        )

    assert build_matrix(min_value=4) == [[1, 0, 1], [1, 0, 0]]
    assert (
        build_matrix(types="B")
        == build_matrix(since="2d")
        == build_matrix(since="1970-01-02")
        == [[0, 1, 1], [1, 0, 0]]
    )
    assert build_matrix(half_life="1d") == [[2**-10, 0.5, 1], [0.25, 0, 0]]
    assert build_matrix(group="session", gap="2d") == [[1, 0, 0], [0, 1, 1], [1, 0, 0]]
    with pytest.raises(UsageError, match="Unknown event type 'c'"):
        build_matrix(types="c")
    with pytest.raises(UsageError, match="not a duration"):
        build_matrix(half_life="soon")
    with pytest.raises(GraphRecError, match="leave no event"):
        build_matrix(since="2000-01-01")
