"""The latest signal of a user and an item decides whether the item seeds lists and whether it is banned."""

import numpy as np
import pytest

from graphrec.data.event_types import is_passed_event
from graphrec.data.events import Events
from graphrec.data.ids import NO_TIME
from graphrec.data.splits.primitives import mask_bans
from graphrec.recommend.rules import ListRules


def build_events(types, times=None):
    """Return the events of one user on one item, loaded in the order of the words in `types`."""
    names = types.split()
    zeros, passed = [0] * len(names), [is_passed_event(name, None) for name in names]
    return Events.from_columns(zeros, zeros, (1, 1), type=names, time=times, passed=passed)


@pytest.mark.parametrize(
    ("types", "times", "is_seed", "is_banned"),
    [
        ("buy return", None, False, True),
        ("buy return buy", None, True, False),
        ("view impression", None, True, False),
        ("view dislike impression", None, False, True),
        ("cart remove_from_cart", None, False, False),
        ("cart remove_from_cart buy", None, True, False),
        ("cart dislike remove_from_cart", None, False, True),
        ("dislike cart remove_from_cart", None, False, False),
        ("buy return", [2, 1], True, False),
        ("buy return", [1, 1], False, True),
        ("return buy", [1, 1], True, False),
        ("buy return", [1, NO_TIME], True, False),
    ],
)
def test_latest_signal_decides_seed_and_ban(types, times, is_seed, is_banned):
    events = build_events(types, times)
    assert bool(len(events.drop_retracted().positive)) == is_seed
    assert bool(len(ListRules(repeats=True).get_blocking_events(events))) == is_banned
    assert len(ListRules().get_blocking_events(events))


def test_repeat_types_still_exclude_item_with_other_positive_types():
    rules = ListRules(repeats=("view",))
    assert not len(rules.get_blocking_events(build_events("view dislike view")))
    assert len(rules.get_blocking_events(build_events("buy return view")))


def test_masks_match_reference_on_random_log():
    rng = np.random.default_rng(0)
    rows, items, times = rng.integers(20, size=(3, 1500))
    types = rng.choice(["view", "impression", "dislike", "remove_from_cart"], len(rows)).tolist()
    events = Events.from_columns(
        rows, items, (20, 20), time=times, type=types, passed=[name != "view" for name in types]
    )
    retracted_pairs, banned_pairs = set(), set()
    for index in np.argsort(times, kind="stable"):
        pair = rows[index], items[index]
        if types[index] == "view":
            retracted_pairs.discard(pair)
            banned_pairs.discard(pair)
        elif types[index] != "impression":
            retracted_pairs.add(pair)
            if types[index] == "dislike":
                banned_pairs.add(pair)

    def get_pairs(mask):
        return set(zip(events.row[mask], events.item[mask], strict=True))

    assert get_pairs(events.retracted) == retracted_pairs & get_pairs(~events.passed)
    assert get_pairs(mask_bans(events)) == banned_pairs
