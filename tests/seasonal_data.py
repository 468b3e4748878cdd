"""Simulated events in which each item is popular for a few weeks, mostly with the users of its cluster."""

from functools import cache

import numpy as np
import polars as pl

from graphrec.data.dataset import Dataset
from tests.datasets import START_TIME

DAY_MILLISECONDS = 86_400_000
ITEM_COUNT, CLUSTER_COUNT, DAY_COUNT = 240, 4, 120


@cache
def generate_events(event_count=9000, user_count=600):
    rng = np.random.default_rng(0)
    user, day = rng.integers(user_count, size=event_count), np.sort(rng.random(event_count) * DAY_COUNT)
    season = (
        (day / DAY_COUNT * ITEM_COUNT / CLUSTER_COUNT - rng.exponential(5, event_count)).astype(int).clip(0)
    )
    item = (
        season * CLUSTER_COUNT
        + np.where(rng.random(event_count) < 0.9, user, rng.integers(CLUSTER_COUNT, size=event_count))
        % CLUSTER_COUNT
    )
    return pl.DataFrame(
        {
            "user": [f"u{index}" for index in user],
            "item": [f"i{index}" for index in item],
            "time": START_TIME + (day * DAY_MILLISECONDS).astype(np.int64),
        }
    )


def build_seasonal_dataset(event_frame=None, **graph_arguments):
    event_frame = generate_events() if event_frame is None else event_frame
    time = event_frame["time"].to_numpy() if "time" in event_frame.columns else None
    return Dataset.from_columns(
        event_frame["user"].to_list(), event_frame["item"].to_list(), time=time, **graph_arguments
    )
