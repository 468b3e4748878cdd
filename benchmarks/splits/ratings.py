"""Rating logs, split at random into five folds."""

from pathlib import Path

import logs
import numpy as np
import polars as pl

from graphrec.data.dataset import Dataset
from graphrec.data.splits.holdouts import Holdout, build_holdout

FOLD_COUNT = 5
# Name -> (ratings file, its source options, trust file, its separator, its header line count).
SOCIAL_LOGS = {
    "filmtrust": ("ratings.txt.gz", {"names": "user,item,value"}, "trust.txt.gz", " ", 0),
    "ciao": ("ratings.tsv.gz", {"column": {"value": "rating"}}, "trust.tsv.gz", "\t", 1),
}


def load_dataset(data_directory: Path, name: str) -> Dataset:
    if name not in SOCIAL_LOGS:
        return logs.load_dataset(data_directory, name, keep_ratings=True)
    ratings_file, options, trust_file, separator, header_line_count = SOCIAL_LOGS[name]
    links = pl.read_csv(
        data_directory / name / trust_file,
        has_header=False,
        skip_rows=header_line_count,
        separator=separator,
        infer_schema=False,
    )
    follows = [(source, target, 1.0) for source, target, *_ in links.rows()]
    return logs.build_dataset(
        logs.load_events(data_directory / name / ratings_file, **options), keep_ratings=True, follows=follows
    )


def create_folds(data: Dataset, count: int = FOLD_COUNT) -> list[Holdout]:
    """Return the first `count` folds. All ratings of a (user, item) pair are in the same fold."""
    events = data.events
    pairs, pair_indices = np.unique(
        events.row.astype(np.int64) * events.n_items + events.item, return_inverse=True
    )
    event_folds = (np.random.default_rng(0).permutation(len(pairs)) % FOLD_COUNT)[pair_indices]
    train_sets = [
        data.with_events(events.filter_by_mask(event_folds != test_fold)) for test_fold in range(count)
    ]
    return [
        build_holdout(
            train,
            train.events,
            events.filter_by_mask(event_folds == test_fold),
            f"fold {test_fold + 1} of {FOLD_COUNT}",
        )
        for test_fold, train in enumerate(train_sets)
    ]


def ml_100k(data_directory: Path) -> list[Holdout]:
    return create_folds(load_dataset(data_directory, "ml-100k"))


def ml_1m(data_directory: Path) -> list[Holdout]:
    return create_folds(load_dataset(data_directory, "ml-1m"))


def filmtrust(data_directory: Path) -> list[Holdout]:
    return create_folds(load_dataset(data_directory, "filmtrust"))
