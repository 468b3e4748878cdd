"""item2vec against gensim and its SVD baseline, and the default settings of the related models."""

import gzip
import time
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import harness
import logs
import numpy as np
from embeddings import run_peer

from graphrec.data.dataset import Dataset
from graphrec.data.splits.holdouts import Holdout, create_holdout
from graphrec.evaluate import labels
from graphrec.evaluate.ranking import evaluate_ranking
from graphrec.models import registry
from graphrec.models.base import Run
from graphrec.models.embedding.basket_corpus import BasketCorpus
from graphrec.models.embedding.gensim_process import install_gensim_python
from graphrec.models.embedding.item2vec import center_vectors
from graphrec.models.fitted import FittedModel

# Both libraries train with these. prior=0 evaluates the vectors alone.
SHARED_SETTINGS = {"epochs": 5, "window": 5, "negatives": 5, "subsample": 0, "ordered": True, "prior": 0}
EPOCH_COUNTS = 3, 4, 5, 6, 8, 12, 20
QUERY_COUNT = 6040


def load_diginetica(data_directory: Path) -> Dataset:
    with gzip.open(data_directory / "diginetica/train_sessions.txt.gz", "rt") as file:
        pairs = [(str(session), item) for session, line in enumerate(file) for item in line.split()]
    return Dataset.from_columns(*zip(*pairs, strict=True))


def sample_queries(holdout: Holdout, query_count: int = QUERY_COUNT) -> Holdout:
    query_indices = np.sort(np.random.default_rng(0).permutation(len(holdout.users))[:query_count])
    return replace(holdout, users=holdout.users[query_indices], targets=holdout.targets[query_indices])


def time_fit(name: str, settings: dict, data: Dataset) -> tuple[FittedModel, float]:
    start = time.perf_counter()
    return FittedModel.fit(
        name, registry.create_model(name, settings), data, Run(is_deterministic=False)
    ), time.perf_counter() - start


def benchmark_speed(data_directory: Path) -> None:
    """Train on the same sentences, increasing graphrec's epochs until its nDCG@10 is at least gensim's.

    gensim's vectors are the sum of its input and output matrices. Both libraries' vectors are evaluated unchanged,
    with graphrec's centering, and with the unweighted mean subtracted.
    """
    for log_name, data in (
        ("ml-1m", logs.load_dataset(data_directory, "ml-1m")),
        ("diginetica", load_diginetica(data_directory)),
    ):
        holdout = sample_queries(create_holdout(data, "last"))
        # This also loads the kernels.
        scoring_model, _ = time_fit("item2vec", SHARED_SETTINGS | {"epochs": 1, "dim": 16}, holdout.train)
        settings = scoring_model.model.settings
        gensim_settings = {"ns_exponent": settings.negative_exponent, "alpha": settings.learning_rate}
        baskets = BasketCorpus(holdout.train.events, is_ordered=True, seed=0)
        sentences = [baskets.tokens[start:stop] for start, stop in pairwise(baskets.indptr)]
        for dim in (32, 64, 128):
            peer_settings = SHARED_SETTINGS | {"dim": dim, "gensim": gensim_settings}
            gensim_run, gensim_embeddings = run_peer(
                install_gensim_python(), "gensim_skipgram.py", sentences, len(data.items), peer_settings
            )
            target_ndcgs = evaluate_centerings(
                gensim_embeddings["inputs"] + gensim_embeddings["outputs"], scoring_model, holdout
            )
            print(f"gensim: {target_ndcgs} in {gensim_run.result['seconds']:.3g} s")
            for epochs in EPOCH_COUNTS:
                fitted_model, graphrec_seconds = time_fit(
                    "item2vec", SHARED_SETTINGS | {"dim": dim, "epochs": epochs}, holdout.train
                )
                ndcgs = evaluate_centerings(fitted_model.model.vectors, scoring_model, holdout)
                print(f"graphrec, {epochs} epochs: {ndcgs} in {graphrec_seconds:.2f} s")
                for centering in [
                    centering
                    for centering, target_ndcg in target_ndcgs.items()
                    if ndcgs[centering] >= target_ndcg
                ]:
                    harness.report_speedup(
                        f"{log_name}, {dim} dimensions, {centering}",
                        "gensim",
                        graphrec_seconds,
                        gensim_run.result["seconds"],
                        8,
                    )
                    del target_ndcgs[centering]
                if not target_ndcgs:
                    break
            for centering in target_ndcgs:
                print(f"{log_name}, {dim} dimensions, {centering}: gensim stays better (MISSED)")


def evaluate_centerings(
    vectors: np.ndarray, scoring_model: FittedModel, holdout: Holdout
) -> dict[str, float]:
    """Return nDCG@10 for each centering method. Overwrites the vectors of `scoring_model`."""
    has_vector = vectors.any(axis=1)
    ndcgs = {}
    for centering, centered_vectors in (
        ("as they come", vectors),
        ("centred alike", center_vectors(vectors, holdout.train.item_degrees * has_vector)),
        ("less the plain mean", vectors - vectors[has_vector].mean(axis=0)),
    ):
        scoring_model.model.set_vectors(centered_vectors * has_vector[:, None], holdout.train)
        ndcgs[centering] = round(evaluate_ranking(scoring_model, holdout)["ndcg@10"], 4)
    return ndcgs


def benchmark_consistency(data_directory: Path) -> None:
    data = logs.load_dataset(data_directory, "ml-1m")
    genres = data.get_label_matrix("genres")
    for name, settings in (("item2vec", {}), ("item2vec", {"ordered": False}), ("item-svd", {"shrink": 0})):
        model = time_fit(name, settings, data)[0].model
        items = np.flatnonzero(model.get_embedded_mask() & (np.diff(genres.indptr) > 0))
        groups = labels.compute_consistency(
            model.get_item_vectors()[items], genres[items], data.item_degrees[items]
        )
        results = (f"{row['group']} ({row['items']}) {row['consistency']:.1%}" for row in groups)
        print(f"{name} {settings}: {', '.join(results)}", flush=True)


def benchmark_defaults(data_directory: Path) -> None:
    """Print nDCG@10 on a time split."""
    for log_name in ("online-retail", "yoochoose", "ml-1m"):
        holdout = create_holdout(logs.load_dataset(data_directory, log_name))
        results = []
        for name in ("popular", "item2vec", "item-svd", "line", "metapath2vec"):
            fitted_model, elapsed_seconds = time_fit(name, {}, holdout.train)
            results.append(
                f"{name} {evaluate_ranking(fitted_model, holdout)['ndcg@10']:.4f} ({elapsed_seconds:.1f} s)"
            )
        print(f"{log_name}: {', '.join(results)}", flush=True)


if __name__ == "__main__":
    harness.main(
        __doc__,
        {"speed": benchmark_speed, "consistency": benchmark_consistency, "defaults": benchmark_defaults},
    )
