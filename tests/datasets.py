"""Small hand-written and simulated datasets that several test modules share."""

from pathlib import Path

import numpy as np
import polars as pl

from graphrec.data.dataset import Dataset
from graphrec.readers.datasets import build_dataset

REPOSITORY_ROOT = Path(__file__).parents[1]
NESTED_HISTORIES = {"u1": "AB", "u2": "ABC", "u3": "ABCD"}
EXAMPLE_HISTORIES = {"u1": "ABC", "u2": "AB", "u3": "ABCD", "u4": "CDE", "u5": "BE"}
START_TIME = 1_700_000_000_000
CLUSTER_COUNT, ITEMS_PER_CLUSTER, USERS_PER_CLUSTER = 4, 12, 30


def build_event_rows(histories, **columns):
    """Return event rows, one minute apart, for `histories`, which maps each user to their items."""
    pairs = [(user, item) for user, items in histories.items() for item in items]
    return [
        {"user": u, "item": i, "time": START_TIME + 60_000 * k, **columns} for k, (u, i) in enumerate(pairs)
    ]


def build_history_dataset(histories, **graph_arguments):
    events = build_event_rows(histories)
    return Dataset.from_columns(
        *([row[name] for row in events] for name in ("user", "item")),
        time=[row["time"] for row in events],
        **graph_arguments,
    )


class PlantedClusters:
    """Planted clusters: each user interacts with one cluster's items, which share a city, and follows its other
    users.
    """

    def __init__(self, seed=0):
        rng = np.random.default_rng(seed)
        events, self.follows = [], []
        for cluster in range(CLUSTER_COUNT):
            for member in range(USERS_PER_CLUSTER):
                user, start = f"u{cluster}-{member}", START_TIME + int(rng.integers(10**9))
                for step, item in enumerate(rng.permutation(ITEMS_PER_CLUSTER)[:6]):
                    event_type = "buy" if step == 5 else "view"
                    value = float(rng.integers(1, 6))
                    events.append(
                        (
                            user,
                            f"i{cluster}-{item}",
                            start + 60_000 * step,
                            event_type,
                            value,
                            user,
                            45.0,
                            False,
                        )
                    )
                self.follows += [
                    (user, f"u{cluster}-{(member + k) % USERS_PER_CLUSTER}", 1.0) for k in (1, 2, 3)
                ]
        names = ["user", "item", "time", "type", "value", "session", "dwell", "passed"]
        self.events = pl.DataFrame(events, schema=names, orient="row")
        self.items = pl.DataFrame(
            {"item": f"i{cluster}-{item}", "city": f"city{cluster}", "size": "small" if item % 2 else "large"}
            for cluster in range(CLUSTER_COUNT)
            for item in range(ITEMS_PER_CLUSTER)
        )

    def to_dataset(self):
        attributes = [
            (row["item"], kind, row[kind]) for row in self.items.to_dicts() for kind in ("city", "size")
        ]
        return build_dataset(self.events, item_attributes=attributes, follows=self.follows)

    def ingest_into(self, g):
        g.ingest(self.events.drop("passed"), items=self.items)
        g.ingest(
            links=pl.DataFrame(self.follows, ["from", "to", "weight"], orient="row"),
            ends="user,user",
            directed=True,
        )


def get_item_ids(result):
    return [row.item for row in result]
