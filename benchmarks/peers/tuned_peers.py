"""Tune ALS, BM25, cosine, EASE and recent popularity on a validation split, and rank items for a test split.

Arguments: a directory with both splits, and a journal file. Everything runs on one thread, and times are CPU
seconds.
"""

import json
import os
import sys
import time
import warnings
from itertools import product
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from implicit.nearest_neighbours import BM25Recommender, CosineRecommender
from scipy.linalg import lapack
from scipy.sparse import csr_matrix, load_npz

K = 10
BATCH_SIZE = 1000
warnings.simplefilter("ignore")


class SavedSplit:
    def __init__(self, directory: Path) -> None:
        self.train, self.histories, self.blocked, self.targets = (
            csr_matrix(load_npz(directory / f"{name}.npz")) for name in ("train", "known", "blocked", "truth")
        )
        self.recent_items = np.load(
            directory / "latest.npy"
        )  # the items of the training events, newest first
        self.users = np.load(directory / "users.npy")

    def rank_items(self, score) -> np.ndarray:
        """Return each query's top `K` items. `score` takes a slice of queries. Popularity breaks ties and pads
        short lists.
        """
        tie_breakers = (1e-12 * self.train.getnnz(axis=0)).astype(np.float32)
        ranked_lists = []
        for start in range(0, len(self.users), BATCH_SIZE):
            queries = slice(start, start + BATCH_SIZE)
            scores = score(queries) + tie_breakers
            scores[self.blocked[queries].nonzero()] = -np.inf
            top_items = np.argpartition(scores, -K)[:, -K:]
            ranked_lists.append(
                np.take_along_axis(top_items, np.argsort(-np.take_along_axis(scores, top_items, 1)), 1)
            )
        return np.vstack(ranked_lists)

    def compute_ndcg(self, ranked_lists: np.ndarray) -> float:
        discounts = 1 / np.log2(np.arange(2, K + 2))
        hits = self.targets[np.arange(len(ranked_lists))[:, None], ranked_lists].toarray()
        return float(
            np.mean(hits @ discounts / discounts.cumsum()[np.minimum(self.targets.getnnz(axis=1), K) - 1])
        )


def fit_als(split, factors, regularization, alpha):
    model = AlternatingLeastSquares(factors, regularization, alpha, num_threads=1, random_state=0)
    model.fit(split.train, show_progress=False)
    user_vectors = model.user_factors[split.users]
    if len(cold_queries := np.flatnonzero(split.train.getnnz(axis=1)[split.users] == 0)):
        user_vectors[cold_queries] = model.recalculate_user(cold_queries, split.histories[cold_queries])
    return lambda queries: user_vectors[queries] @ model.item_factors.T


def create_knn_fitter(model_class):
    def fit(split, **settings):
        model = model_class(**settings, num_threads=1)
        model.fit(split.train.astype(float), show_progress=False)
        weights = model.similarity.astype(np.float32)
        return lambda queries: (split.histories[queries] @ weights).toarray()

    return fit


def fit_ease(split, l2):
    """Steck (2019), with a Cholesky inverse in single precision."""
    if split.train.shape[1] > split.train.shape[0]:
        return fit_ease_dual(split, l2)
    gram = (split.train.T @ split.train).toarray(order="F")
    gram[np.diag_indices_from(gram)] += l2
    lower = lapack.spotri(lapack.spotrf(gram, overwrite_a=True)[0], overwrite_c=True)[0].T
    weights = lower + lower.T
    weights /= -lower.diagonal()
    np.fill_diagonal(weights, 0)
    weights = np.ascontiguousarray(weights)
    return lambda queries: split.histories[queries] @ weights


def fit_ease_dual(split, l2):
    """Give EASE's scores by the Woodbury identity, which is faster when there are more items than users."""
    user_items = split.train
    gram = (user_items @ user_items.T).toarray() + l2 * np.eye(user_items.shape[0], dtype=np.float32)
    solved = np.linalg.inv(gram) @ user_items
    diagonal = 1 - np.asarray(user_items.multiply(solved).sum(axis=0)).ravel()

    def score(queries):
        histories = split.histories[queries]
        return (
            (histories @ user_items.T).toarray() @ solved + histories.toarray() * (diagonal - 1)
        ) / diagonal

    return score


def fit_popularity(split, share):
    counts = np.bincount(
        split.recent_items[: int(share * len(split.recent_items))], minlength=split.train.shape[1]
    )
    return lambda queries: np.tile(counts.astype(np.float32), (len(split.users[queries]), 1))


def expand_grid(**values):
    return [dict(zip(values, combination, strict=True)) for combination in product(*values.values())]


PEERS = {
    "ALS": (fit_als, expand_grid(factors=(32, 128), regularization=(1, 50), alpha=(2, 20))),
    "BM25": (create_knn_fitter(BM25Recommender), expand_grid(K=(20, 100, 500), B=(0.3, 0.75))),
    "cosine": (create_knn_fitter(CosineRecommender), expand_grid(K=(20, 100, 500))),
    "EASE": (fit_ease, expand_grid(l2=(20, 100, 500, 2500))),
    "recent popularity": (fit_popularity, expand_grid(share=(0.01, 0.03, 0.1, 0.3, 1))),
}

validation, test = (SavedSplit(Path(sys.argv[1]) / name) for name in ("validation", "test"))
journal_path = Path(sys.argv[2])
completed_trials = json.loads(journal_path.read_text()) if journal_path.exists() else {}


def run_trial(name, fit, settings, split):
    """Return the result of one fit. Results are saved in the journal, so an interrupted run can resume."""
    if (key := f"{name} {settings} {split is test}") not in completed_trials:
        start = time.process_time()
        ranked_lists = split.rank_items(fit(split, **settings))
        completed_trials[key] = (
            {"lists": ranked_lists.tolist()} if split is test else {"ndcg": split.compute_ndcg(ranked_lists)}
        )
        completed_trials[key]["seconds"] = time.process_time() - start
        journal_path.write_text(json.dumps(completed_trials))
    return completed_trials[key]


results = {}
for name, (fit, configurations) in PEERS.items():
    trials = [run_trial(name, fit, settings, validation) for settings in configurations]
    scores = [trial["ndcg"] for trial in trials]
    settings = configurations[np.argmax(scores)]
    results[name] = {
        "settings": settings,
        "validation": max(scores),
        "tuning": sum(trial["seconds"] for trial in trials),
        "lists": run_trial(name, fit, settings, test)["lists"],
    }
print(json.dumps(results))
