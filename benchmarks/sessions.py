"""session-knn against item-cf and popular, predicting each next item of the test sessions."""

import gzip
import time
from functools import partial
from itertools import pairwise
from pathlib import Path

import harness
import logs
import numpy as np

from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.data.splits.holdouts import Holdout, build_holdout
from graphrec.evaluate.ranking import evaluate_ranking
from graphrec.models import registry
from graphrec.models.base import Run
from graphrec.models.fitted import FittedModel

MODELS = ("popular", "item-cf", "session-knn")


def create_next_item_holdout(train: Dataset, sequences: list[list[str]]) -> Holdout:
    """Hold out the last item of each of `sequences`. A sequence is evaluated only if that item is new to it."""

    def create_events(rows: list[list[str]]) -> Events:
        row = np.repeat(np.arange(len(rows)), [len(items) for items in rows])
        item = train.items.get_indices(item for items in rows for item in items)
        return Events.from_columns(row[item >= 0], item[item >= 0], (len(rows), len(train.items)))

    histories, test_events = (
        create_events([sequence[:-1] for sequence in sequences]),
        create_events([sequence[-1:] for sequence in sequences]),
    )
    return build_holdout(train, histories, test_events, "the next new item")


def get_session_prefixes(test: Dataset) -> list[list[str]]:
    items = [test.items[item] for item in test.events.item]
    bounds = pairwise(test.events.indptr.tolist())
    return [items[start:end] for start, stop in bounds for end in range(start + 2, stop + 1)]


def load_yoochoose(data_directory: Path) -> Holdout:
    test = logs.build_dataset(logs.load_events(data_directory / "yoochoose/clicks_test.tsv.gz"))
    return create_next_item_holdout(
        logs.load_dataset(data_directory, "yoochoose"), get_session_prefixes(test)
    )


def load_session_files(name: str, data_directory: Path) -> Holdout:
    with gzip.open(data_directory / name / "train_sessions.txt.gz", "rt") as file:
        pairs = [(str(session), item) for session, line in enumerate(file) for item in line.split()]
    with gzip.open(data_directory / name / "test_cases.tsv.gz", "rt") as file:
        sequences = [line.split() for line in file][1:]
    return create_next_item_holdout(Dataset.from_columns(*zip(*pairs, strict=True)), sequences)


def compare_models(load_holdout, data_directory: Path) -> None:
    holdout = load_holdout(data_directory)
    for model_name in MODELS:
        start = time.perf_counter()
        fitted_model = FittedModel.fit(model_name, registry.create_model(model_name), holdout.train, Run())
        fit_end = time.perf_counter()
        metrics = evaluate_ranking(fitted_model, holdout, 20)
        print(
            f"{model_name}: hit@20 {metrics['hit@20']:.4f}, mrr@20 {metrics['mrr@20']:.4f}, "
            f"{metrics['users']:,} queries; "
            f"fit {fit_end - start:.2f} s, lists {time.perf_counter() - fit_end:.1f} s",
            flush=True,
        )


if __name__ == "__main__":
    splits = {name: partial(load_session_files, name) for name in ("diginetica", "retailrocket-sessions")}
    splits = {"yoochoose": load_yoochoose, **splits}
    harness.main(__doc__, {name: partial(compare_models, split) for name, split in splits.items()})
