"""Published splits that are distributed as files."""

import gzip
from pathlib import Path

import logs

from graphrec.data.dataset import Dataset
from graphrec.data.splits.holdouts import Holdout, create_holdout_from_test_set
from graphrec.evaluate.negatives import add_negatives_from_dataset


def ncf(data_directory: Path) -> Holdout:
    """MovieLens 1M as split by He et al. (2017): each user's last movie is ranked against 99 fixed negatives."""
    train, test = (
        logs.build_dataset(
            logs.load_events(data_directory / "ml-1m-ncf" / name, names=logs.RATING_COLUMN_NAMES)
        )
        for name in ("ml-1m.train.rating.xz", "ml-1m.test.rating.gz")
    )
    with gzip.open(data_directory / "ml-1m-ncf/ml-1m.test.negative.gz", "rt") as file:
        pairs = [(case[1:].split(",")[0], item) for case, *items in map(str.split, file) for item in items]
    negatives = Dataset.from_columns(*zip(*pairs, strict=True))
    return add_negatives_from_dataset(
        create_holdout_from_test_set(train, test, "the NCF split", negatives.items), negatives
    )


def gowalla(data_directory: Path) -> Holdout:
    """Gowalla as split by Wang et al. (2019), ranking all unseen items."""
    test = logs.build_dataset(logs.load_events(data_directory / "gowalla/test.txt.gz", names="user,item*"))
    return create_holdout_from_test_set(
        logs.load_dataset(data_directory, "gowalla"), test, "the LightGCN split"
    )
