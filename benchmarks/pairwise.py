"""BPR, FM and SBPR against implicit, LightFM and Cornac, as time to the peer's accuracy; and fold-in accuracy."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import harness
import logs
import numpy as np
import polars as pl
from scipy.sparse import save_npz
from splits import fixed, recbole

from graphrec.data.splits.holdouts import Holdout, create_holdout
from graphrec.evaluate import metrics
from graphrec.evaluate.ranking import evaluate_ranking
from graphrec.models import registry
from graphrec.models.base import Run
from graphrec.models.fitted import FittedModel

K = 20
QUERY_COUNT = 3000
TARGET_NDCG_FRACTION = (
    0.98  # The peer is timed to its first checkpoint that reaches this fraction of its best nDCG.
)
EPOCH_COUNTS = (1, 2, 3, 4, 6, 8, 10, 12, 16, 20, 24, 32, 48)
PEER_ENVIRONMENTS = {
    "implicit": ("implicit-bpr", "implicit==0.7.3"),
    "LightFM": ("lightfm", "lightfm-next==1.19.0"),
    "Cornac": ("cornac", "cornac==3.0.1"),
}


class PairwiseComparison(NamedTuple):
    model: str
    log: str
    peer: str
    settings: dict[str, Any]  # the peer's, chosen on a validation split of the training set
    epochs: tuple[int, ...]  # checkpoints at which the peer is evaluated


SBPR_SETTINGS = {"learning_rate": 0.06, "lambda_u": 0.03, "lambda_v": 0.03, "lambda_b": 0.03}
WARP_SETTINGS = {"loss": "warp", "attributes": 0.3}
L2_SETTINGS = {"item_alpha": 1e-4, "user_alpha": 1e-4}
COMPARISONS = [
    PairwiseComparison(
        "bpr", "ml-1m", "implicit", {"learning_rate": 0.01, "regularization": 0.01}, (20, 30, 40, 60)
    ),
    PairwiseComparison(
        "bpr", "gowalla", "implicit", {"learning_rate": 0.03, "regularization": 0.003}, (18, 25, 35, 50)
    ),
    PairwiseComparison("fm", "ml-100k", "LightFM", WARP_SETTINGS | L2_SETTINGS, (5, 8, 12, 16, 24)),
    PairwiseComparison("fm", "hin-yelp", "LightFM", WARP_SETTINGS, (3, 5, 6, 8, 11)),
    PairwiseComparison("sbpr", "lastfm-2k", "Cornac", SBPR_SETTINGS, (40, 60, 80, 120, 160)),
    PairwiseComparison("sbpr", "hin-yelp", "Cornac", SBPR_SETTINGS, (60, 80, 120, 160)),
]
FOLD_IN_LOGS = {
    "cml": ("ml-100k", "lastfm-2k"),
    "fm": ("ml-100k",),
    "sbpr": ("lastfm-2k",),
    "bpr": ("ml-100k", "lastfm-2k", "gowalla"),
}


def load_movielens(data_directory: Path) -> Holdout:
    """Split MovieLens 100K, with user age, gender and occupation, and movie genres and decade."""
    users, items = (
        pl.read_csv(
            data_directory / f"ml-100k/ml-100k.{side}.gz", separator="\t", quote_char=None, infer_schema=False
        )
        for side in ("user", "item")
    )
    user_attributes = [
        (user, *attribute)
        for user, age, gender, occupation, _ in users.rows()
        for attribute in (("age", age[:-1]), ("gender", gender), ("job", occupation))
    ]
    item_attributes = [
        (item, "genre", genre) for item, _, _, genres in items.rows() for genre in genres.split()
    ]
    item_attributes += [(item, "decade", year[:3]) for item, _, year, _ in items.rows()]
    events = logs.load_events(data_directory / logs.EVENT_FILES["ml-100k"][0])
    return create_holdout(
        logs.build_dataset(events, item_attributes=item_attributes, user_attributes=user_attributes),
        "random",
        0.8,
    )


SPLITS: dict[str, Callable[[Path], Holdout]] = {
    "ml-1m": recbole.general,
    "gowalla": fixed.gowalla,
    "ml-100k": load_movielens,
    "lastfm-2k": lambda data_directory: create_holdout(
        logs.load_with_side_data(data_directory, "lastfm-2k"), "random", 0.8
    ),
    "hin-yelp": lambda data_directory: create_holdout(
        logs.load_with_side_data(data_directory, "hin-yelp"), "random", 0.8
    ),
}


@cache
def load_sampled_holdout(log_name: str, data_directory: Path) -> Holdout:
    return subsample_queries(SPLITS[log_name](data_directory), QUERY_COUNT)


def subsample_queries(holdout: Holdout, query_count: int) -> Holdout:
    query_indices = np.arange(len(holdout.users))[:: max(len(holdout.users) // query_count, 1)]
    return replace(holdout, users=holdout.users[query_indices], targets=holdout.targets[query_indices])


def compute_ndcg(holdout: Holdout, user_vectors: np.ndarray, item_vectors: np.ndarray) -> float:
    """Return nDCG@K from either library's vectors. Items with no training events are excluded."""
    scores = user_vectors[holdout.users] @ item_vectors.T
    scores[:, holdout.train.item_degrees == 0] = -np.inf
    histories = holdout.histories.select_rows(holdout.users)
    scores[histories.row, histories.item] = -np.inf
    top_items = np.argpartition(scores, -K)[:, -K:]
    ranked_lists = np.take_along_axis(top_items, np.argsort(-np.take_along_axis(scores, top_items, 1)), 1)
    return metrics.compute_accuracy(
        metrics.mask_hits(ranked_lists, holdout.targets), np.diff(holdout.targets.indptr)
    )["ndcg"].mean()


def measure_peer_curve(
    comparison: PairwiseComparison, holdout: Holdout, threads: int
) -> list[tuple[int, float, float]]:
    """Return the peer's (epochs, seconds, nDCG) at each checkpoint in `comparison.epochs`."""
    data = holdout.train
    python = harness.install_peer_python(*PEER_ENVIRONMENTS[comparison.peer])
    matrices = data.matrix, data.follows, data.user_attributes, data.item_attributes
    with TemporaryDirectory() as temporary_directory:
        for name, matrix in zip(("log", "follows", "users", "items"), matrices, strict=True):
            save_npz(f"{temporary_directory}/{name}.npz", matrix, compressed=False)
        arguments = (
            temporary_directory,
            comparison.peer,
            json.dumps(comparison.settings),
            json.dumps(comparison.epochs),
            threads,
        )
        durations = harness.run_script(
            python, harness.BENCHMARK_DIRECTORY / "peers/pair_learners.py", *arguments
        ).result["seconds"]
        return [
            (epochs, seconds, compute_ndcg(holdout, *np.load(f"{temporary_directory}/{epochs}.npz").values()))
            for epochs, seconds in zip(comparison.epochs, durations, strict=True)
        ]


def time_graphrec(model_name: str, holdout: Holdout, epochs: int) -> tuple[float, float]:
    """Return the seconds and nDCG of a complete fit, with default settings except `epochs`."""
    model = registry.create_model(model_name, {"epochs": epochs})
    seconds = harness.measure_seconds(partial(model.fit, holdout.train, Run(is_deterministic=False)))
    user_indices, vectors = model.get_user_vectors()
    user_vectors = np.ones(
        (len(holdout.train.users), 65), np.float32
    )  # 64 factors, and a 1 for the item bias
    user_vectors[user_indices, :-1] = vectors
    return seconds, compute_ndcg(holdout, user_vectors, np.column_stack((model.factors, model.bias)))


def benchmark_time_to_accuracy(model: str, data_directory: Path) -> None:
    for comparison in (comparison for comparison in COMPARISONS if comparison.model == model):
        holdout = load_sampled_holdout(comparison.log, data_directory)
        curve = measure_peer_curve(comparison, holdout, harness.THREAD_COUNT)
        best_ndcg = max(point[2] for point in curve)
        peer_epochs, peer_seconds, target_ndcg = next(
            point for point in curve if point[2] >= TARGET_NDCG_FRACTION * best_ndcg
        )
        registry.create_model(model, {"epochs": 1}).fit(holdout.train, Run())  # loads the kernel
        for epochs in EPOCH_COUNTS:
            seconds, ndcg = time_graphrec(model, holdout, epochs)
            if ndcg >= target_ndcg:
                break
        else:
            seconds = np.inf
        job = (
            f"{model}, {comparison.log}: nDCG@{K} {ndcg:.4f} in {epochs} epochs "
            f"against {target_ndcg:.4f} in {peer_epochs}"
        )
        harness.report_speedup(job, comparison.peer, seconds, peer_seconds, 2 if model == "bpr" else 3)


def benchmark_fold_in(data_directory: Path) -> None:
    """Compare nDCG for a sample of users when they are in the training data and when they are folded in."""
    for model, names in FOLD_IN_LOGS.items():
        for name in names:
            holdout = load_sampled_holdout(name, data_directory)
            holdout = subsample_queries(holdout, len(holdout.train.users) // 10)
            events = holdout.train.events
            reduced_train = holdout.train.with_events(
                events.filter_by_mask(~np.isin(events.row, holdout.users))
            )
            trained_ndcg, fold_in_ndcg = (
                evaluate_ranking(
                    FittedModel.fit(model, registry.create_model(model), variant.train, Run()), variant, K
                )[f"ndcg@{K}"]
                for variant in (holdout, replace(holdout, train=reduced_train))
            )
            print(
                f"{model}, {name}: trained {trained_ndcg:.4f}, unseen {fold_in_ndcg:.4f}, "
                f"{fold_in_ndcg / trained_ndcg - 1:+.1%}",
                flush=True,
            )


if __name__ == "__main__":
    parts = {model: partial(benchmark_time_to_accuracy, model) for model in ("bpr", "fm", "sbpr")}
    harness.main(__doc__, parts | {"fold-in": benchmark_fold_in})
