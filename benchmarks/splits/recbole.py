"""MovieLens 1M as RecBole's benchmarks preprocess it: ratings of 3 or more, then 10-core filtering.

Each split holds out both validation and test events, and trains on neither.
"""

from dataclasses import replace
from pathlib import Path

import logs
import numpy as np
import polars as pl
from scipy.sparse import csr_array

from graphrec.data.splits.holdouts import Holdout, build_holdout

MIN_DEGREE = 10


def load_filtered_events(data_directory: Path) -> pl.DataFrame:
    file, options = logs.EVENT_FILES["ml-1m"]
    events = logs.load_events(data_directory / file, **options).filter(pl.col("value") >= 3)
    has_min_degree = (pl.len().over("user") >= MIN_DEGREE) & (pl.len().over("item") >= MIN_DEGREE)
    while len(filtered := events.filter(has_min_degree)) < len(events):
        events = filtered
    return events


def general(data_directory: Path, validation: bool = False) -> Holdout:
    """Split each user's movies 80/10/10 at random, and rank the movies that are not in the user's history."""
    data = logs.build_dataset(load_filtered_events(data_directory))
    events = data.events
    shuffled_order = np.lexsort((np.random.default_rng(0).random(len(events)), events.row))
    bucket_sizes = np.maximum(np.diff(events.indptr) // 10, 1)[events.row]
    buckets = (
        events.recency_rank[np.argsort(shuffled_order)] // bucket_sizes
    )  # bucket 0 is test, bucket 1 is validation
    train = events.filter_by_mask(buckets > 1)
    # Mark validation events as `passed`, which excludes their items from test rankings without using them as input.
    histories = train if validation else replace(events, passed=buckets == 1).filter_by_mask(buckets > 0)
    test_events = events.filter_by_mask(buckets == int(validation))
    return build_holdout(data.with_events(histories), histories, test_events, "RecBole's random 80/10/10")


def sequential(data_directory: Path, validation: bool = False) -> Holdout:
    """Predict each user's last movie from all earlier ones. As in RecBole, seen movies are also ranked.

    RecBole sorts by float32 seconds, so ratings within the same 64 seconds keep their file order.
    """
    seconds = (pl.col("time") // 1000).cast(pl.Float32).cast(pl.Int64)
    data = logs.build_dataset(load_filtered_events(data_directory).with_columns(time=1000 * seconds))
    events = data.events
    target_age = int(validation)
    holdout = build_holdout(
        data.with_events(events.filter_by_mask(events.recency_rank > 1)),
        events.filter_by_mask(events.recency_rank > target_age),
        events.filter_by_mask(events.recency_rank == target_age),
        "RecBole's leave-one-out",
    )
    return replace(holdout, candidates=csr_array(np.ones(holdout.targets.shape, bool)))
