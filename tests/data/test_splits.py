import numpy as np
import pytest

from graphrec.data.events import Events
from graphrec.data.splits import leave_out, primitives


def build_events(histories):
    rows = np.repeat(np.arange(len(histories)), [len(history) for history in histories])
    return Events.from_columns(rows, np.concatenate(histories), (len(histories), 10))


def get_histories(events):
    return [history.tolist() for history in np.split(events.item, events.indptr[1:-1])]


def test_first_positions_ignore_repeats_and_masked_events():
    events = build_events([[3, 1, 3, 1], [3]])
    mask = np.array([True, False, True, True, True])
    assert sorted(primitives.find_first_positions(events, mask)) == [0, 3, 4]


def test_last_event_is_held_out_only_if_its_item_is_new_to_the_user():
    events = build_events([[1, 2, 3], [4, 5, 4], [6]])
    train_events, is_sampled = leave_out.hold_out_last_event(events, 1.0, np.random.default_rng(0))
    assert is_sampled.tolist() == [True, False, False]
    assert get_histories(train_events) == [[1, 2], [4, 5, 4], [6]]


@pytest.mark.parametrize("seed", range(3))
def test_held_out_items_are_limited_and_removed_from_training(seed):
    histories = [list(range(10)), [7], [2, 4, 6]]
    train_events, users, held_out_items = leave_out.hold_out_items(
        build_events(histories), max_user_count=5, max_item_count=3, rng=np.random.default_rng(seed)
    )
    assert users.tolist() == [0, 2]
    assert (held_out_items >= 0).sum(axis=1).tolist() == [3, 1]
    for user, items in zip(users, held_out_items, strict=True):
        assert sorted([*get_histories(train_events)[user], *items[items >= 0]]) == histories[user]
