"""ALS, SLIM, EASE and top-20 retrieval from vectors, each against its fastest peers, on a dense and a sparse log."""

import json
import pickle
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import harness
import logs
import numpy as np
from scipy.sparse import load_npz, save_npz
from splits import fixed

from graphrec.data.splits.holdouts import Holdout, create_holdout
from graphrec.evaluate import metrics, ranking
from graphrec.models import registry
from graphrec.models.base import Run
from graphrec.models.fitted import FittedModel

K = 20
EVALUATED_USER_COUNT = 2000
TARGET_NDCG_FRACTION = 0.99  # each library is timed to this fraction of the peer's best nDCG
PEER_DIRECTORY = harness.BENCHMARK_DIRECTORY / "peers"
IMPLICIT_ENVIRONMENT = ("item-knn", "similaripy==0.7.0", "implicit==0.7.3")
SLIM_SETTINGS = {
    "ml-1m": {"l1": 0.1, "l2": 300, "neighbors": 200},
    "gowalla": {"l1": 0.1, "l2": 50, "neighbors": 200},
}
SLIM_PASS_COUNTS = {"ml-1m": (3, 5, 8, 11, 15, 30), "gowalla": (1, 2, 3, 8)}
EASE_L2 = {"ml-1m": 1000, "beauty": 100}


@cache
def load_holdout(data_directory: Path, name: str, user_count: int | None = EVALUATED_USER_COUNT) -> Holdout:
    full_holdout = (
        fixed.gowalla(data_directory)
        if name == "gowalla"
        else create_holdout(logs.load_dataset(data_directory, name), "random", 0.8)
    )
    query_indices = np.sort(np.random.default_rng(0).permutation(len(full_holdout.users))[:user_count])
    return replace(
        full_holdout, users=full_holdout.users[query_indices], targets=full_holdout.targets[query_indices]
    )


@contextmanager
def export_holdout(holdout: Holdout) -> Iterator[Path]:
    """Yield a temporary directory with the training matrix and the test users, for a peer script."""
    with TemporaryDirectory() as directory:
        save_npz(Path(directory) / "train", holdout.train.matrix, compressed=False)
        np.save(Path(directory) / "users", holdout.users)
        yield Path(directory)


def fit_model(model_name: str, holdout: Holdout, **settings: object) -> FittedModel:
    return FittedModel.fit(model_name, registry.create_model(model_name, settings), holdout.train, Run())


def compute_ndcg(ranked_lists: np.ndarray | FittedModel, holdout: Holdout) -> float:
    if isinstance(ranked_lists, FittedModel):
        ranked_lists = ranking.generate_ranked_lists(ranked_lists, holdout, K)
    return metrics.compute_accuracy(
        metrics.mask_hits(ranked_lists, holdout.targets), np.diff(holdout.targets.indptr)
    )["ndcg"].mean()


def time_to_accuracy(
    model_name: str, holdout: Holdout, settings: dict, peer_curve: dict[int, tuple[float, float]]
) -> tuple[float, int]:
    """Return graphrec's seconds to reach the target nDCG, and the epochs that the peer needs for it.

    `peer_curve` maps an epoch count to the peer's (seconds, nDCG).
    """
    target_ndcg = TARGET_NDCG_FRACTION * max(accuracy for _, accuracy in peer_curve.values())
    peer_epochs = min(epochs for epochs, (_, accuracy) in peer_curve.items() if accuracy >= target_ndcg)
    for epochs in range(1, 31):
        run_fit = partial(fit_model, model_name, holdout, epochs=epochs, **settings)
        if (ndcg := compute_ndcg(run_fit(), holdout)) >= target_ndcg:
            print(
                f"Goal {target_ndcg:.4f}: graphrec {ndcg:.4f} in {epochs} epochs, "
                f"peer {peer_curve[peer_epochs][1]:.4f} in {peer_epochs}"
            )
            return harness.measure_seconds(run_fit, 3), peer_epochs
    raise SystemExit(f"{model_name} never reached an nDCG of {target_ndcg:.4f}.")


def benchmark_als(name: str, data_directory: Path) -> None:
    holdout = load_holdout(data_directory, name)
    model = fit_model("als", holdout, epochs=1).model
    settings = {"factors": 64, "regularization": model.l2, "alpha": 1 + model.alpha, "iterations": 15}
    with export_holdout(holdout) as directory:
        arguments = directory, "fit", harness.THREAD_COUNT, json.dumps(settings)
        peer_result = harness.run_script(
            harness.install_peer_python(*IMPLICIT_ENVIRONMENT), PEER_DIRECTORY / "implicit_als.py", *arguments
        ).result
        peer_ndcgs = [
            compute_ndcg(ranked_lists, holdout) for ranked_lists in np.load(directory / "lists.npy")
        ]
    peer_curve = dict(enumerate(zip(peer_result["seconds"], peer_ndcgs, strict=True), 1))
    graphrec_seconds, epochs = time_to_accuracy("als", holdout, {}, peer_curve)
    harness.report_speedup(f"ALS on {name}", "implicit", graphrec_seconds, peer_curve[epochs][0], 2)
    harness.report_speedup(
        "  15 sweeps",
        "implicit",
        harness.measure_seconds(partial(fit_model, "als", holdout, epochs=15)),
        peer_curve[15][0],
    )


def benchmark_top_k(name: str, data_directory: Path) -> None:
    """Time both libraries on the same vectors."""
    holdout = load_holdout(data_directory, name, None)
    fitted_model = fit_model("als", holdout)
    graphrec_seconds = harness.measure_seconds(
        partial(ranking.generate_ranked_lists, fitted_model, holdout, K), 3
    )
    with export_holdout(holdout) as directory:
        np.save(directory / "tastes", np.nan_to_num(ranking.build_user_batch(fitted_model, holdout).state))
        np.save(directory / "factors", fitted_model.model.factors)
        arguments = directory, "top", harness.THREAD_COUNT, "{}"
        peer_result = harness.run_script(
            harness.install_peer_python(*IMPLICIT_ENVIRONMENT), PEER_DIRECTORY / "implicit_als.py", *arguments
        ).result
        agreement = (
            np.load(directory / "lists.npy") == ranking.generate_ranked_lists(fitted_model, holdout, K)
        ).mean()
    harness.report_speedup(
        f"Top {K} on {name}, {agreement:.2%} of ranks identical",
        "implicit",
        graphrec_seconds,
        peer_result["seconds"],
        2,
    )


def benchmark_slim(name: str, data_directory: Path) -> None:
    holdout = load_holdout(data_directory, name)
    settings = SLIM_SETTINGS[name]
    python = harness.install_peer_python(
        "lenskit", "lenskit==2026.4.0", "scikit-learn", python_version="3.13"
    )
    scoring_model = fit_model("slim", holdout, epochs=1)
    peer_curve = {}
    with export_holdout(holdout) as directory:

        def time_peer(library: str, passes: object) -> list[float] | float:
            arguments = directory, library, harness.THREAD_COUNT, json.dumps(settings | {"passes": passes})
            return harness.run_script(python, PEER_DIRECTORY / "elastic_net.py", *arguments).result["seconds"]

        for passes, peer_seconds in zip(
            SLIM_PASS_COUNTS[name], time_peer("lenskit", SLIM_PASS_COUNTS[name]), strict=True
        ):
            scoring_model.model.neighbors = load_npz(directory / f"weights-{passes}.npz")
            peer_curve[passes] = peer_seconds, compute_ndcg(scoring_model, holdout)
        print(
            "LensKit by passes:",
            ", ".join(f"{n}: {elapsed:.1f} s, {ndcg:.4f}" for n, (elapsed, ndcg) in peer_curve.items()),
        )
        graphrec_seconds, passes = time_to_accuracy("slim", holdout, settings, peer_curve)
        harness.report_speedup(f"SLIM on {name}", "LensKit", graphrec_seconds, peer_curve[passes][0], 5)
        harness.report_speedup(
            f"SLIM on {name}", "scikit-learn, scaled", graphrec_seconds, time_peer("scikit-learn", passes), 5
        )


def benchmark_ease(name: str, data_directory: Path) -> None:
    holdout = load_holdout(data_directory, name)
    python = harness.install_peer_python("rectools", "rectools==0.19.0")
    with export_holdout(holdout) as directory:
        (directory / "data.pickle").write_bytes(pickle.dumps(holdout.train))
        settings = json.dumps({"l2": EASE_L2[name], "activity": 0})
        graphrec_run = harness.run_script(
            sys.executable, PEER_DIRECTORY / "graphrec_ease.py", directory, settings
        )
        peer_run = harness.run_script(python, PEER_DIRECTORY / "rectools_ease.py", directory, EASE_L2[name])
        fitted_model = replace(
            FittedModel.from_bytes((directory / "ease").read_bytes()),
            training_data_ref=weakref.ref(holdout.train),
        )
        ndcgs = compute_ndcg(fitted_model, holdout), compute_ndcg(np.load(directory / "lists.npy"), holdout)
    harness.report_speedup(
        f"EASE on {name}", "RecTools", graphrec_run.result["seconds"], peer_run.result["seconds"], 2
    )
    print("  nDCG@20: graphrec {:.4f}, RecTools {:.4f}".format(*ndcgs))
    print(
        f"  Peak memory: graphrec {graphrec_run.peak_mb:.0f} MB, RecTools {peer_run.peak_mb:.0f} MB (target: half)"
    )


if __name__ == "__main__":
    jobs = [
        ("als", benchmark_als, SLIM_SETTINGS),
        ("top", benchmark_top_k, SLIM_SETTINGS),
        ("slim", benchmark_slim, SLIM_SETTINGS),
        ("ease", benchmark_ease, EASE_L2),
    ]
    harness.main(
        __doc__,
        {f"{prefix}-{name}": partial(job, name) for prefix, job, names in jobs for name in names},
    )
