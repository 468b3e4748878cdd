"""Simulated grocery baskets, in which each household buys its own staples again."""

import numpy as np

from graphrec.data.dataset import Dataset
from tests.datasets import START_TIME

DAY_MS = 86_400_000


def generate_baskets(user_count, seed=0, item_count=40, max_basket_count=12):
    """Return each user's baskets, oldest first. A basket is a list of item ids, which may hold one twice."""
    rng = np.random.default_rng(seed)
    baskets = {}
    for user in range(user_count):
        staples = rng.choice(item_count, 4, replace=False)
        baskets[f"u{user:03}"] = [
            [f"i{item:02}" for item in (*rng.choice(staples, 3), rng.integers(item_count))]
            for _ in range(rng.integers(1, max_basket_count + 1))
        ]
    return baskets


def build_basket_rows(baskets, has_times=True, has_sessions=True):
    """Return event rows. A user's baskets are a day apart and end on the same day. Session ids sort out of order."""
    return [
        {"user": user, "item": item}
        | (
            {"time": START_TIME + (index - len(user_baskets)) * DAY_MS + 1000 * row + position}
            if has_times
            else {}
        )
        | ({"session": f"{user}-{index * 7 % 13}"} if has_sessions else {})
        for row, (user, user_baskets) in enumerate(baskets.items())
        for index, basket in enumerate(user_baskets)
        for position, item in enumerate(basket)
    ]


def build_dataset(rows):
    return Dataset.from_columns(**{name: [row[name] for row in rows] for name in rows[0]})
