"""The tuned peers that `auto` is compared with, and evaluation with ranx. Peer results are cached per log."""

import hashlib
import json
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import harness
import numpy as np
from scipy.sparse import save_npz
from threadpoolctl import threadpool_limits

from graphrec.data.arrays import ragged, top_k
from graphrec.data.dataset import Dataset
from graphrec.data.splits.holdouts import Holdout, create_holdout
from graphrec.evaluate import metrics
from graphrec.jobs.training.fit import fit_trainable
from graphrec.models import registry
from graphrec.models.base import Run
from graphrec.models.fitted import FittedModel

PEER_DIRECTORY = harness.BENCHMARK_DIRECTORY / "peers"
CACHE_DIRECTORY = (
    harness.BENCHMARK_DIRECTORY / ".peers" / "tuned-results"
)  # delete it to tune the peers again
MAX_VALIDATION_QUERY_COUNT = 5000


def split_dataset(data: Dataset) -> Holdout:
    """Split as `evaluate` does by default: a global time cut at 90% of events. Without timestamps it is
    leave-last-out or, if the histories are sorted by item id, a random 10% of the pairs.
    """
    return create_holdout(data)


def evaluate_with_ranx(ranked_lists: list[list[int]], holdout: Holdout, k: int) -> dict[str, float]:
    targets = [items.tolist() for items in np.split(holdout.targets.indices, holdout.targets.indptr[1:-1])]
    with TemporaryDirectory() as temporary_directory:
        (path := Path(temporary_directory) / "lists.json").write_text(
            json.dumps({"lists": ranked_lists, "truth": targets})
        )
        return harness.run_script(
            harness.install_peer_python("ranx", "ranx"), PEER_DIRECTORY / "ranx_metrics.py", path, k
        ).result


def format_target_status(value: float, target: float) -> str:
    return f"(target {target:g}: {'met' if value >= target else 'MISSED'})"


def fit_default_model(
    kind: str, data: Dataset, settings: dict[str, Any] | None = None, threads: int = 1
) -> tuple[FittedModel, float]:
    """Return `kind` fitted with its defaults and `settings`, and the CPU seconds that the fit took."""
    with threadpool_limits(1):
        start = time.process_time()
        fit_result = fit_trainable(
            kind, registry.create_trainable(kind, settings), data, Run(threads=threads)
        )
        cpu_seconds = time.process_time() - start
    if fit_result.selection_reason:
        print(fit_result.selection_reason)
    return fit_result.fitted_model, cpu_seconds


def compute_ndcg(ranked_lists: np.ndarray, holdout: Holdout) -> float:
    hit_mask = metrics.mask_hits(ranked_lists, holdout.targets)
    return float(metrics.compute_accuracy(hit_mask, np.diff(holdout.targets.indptr))["ndcg"].mean())


def select_top_items(scores: np.ndarray, holdout: Holdout, queries: slice) -> np.ndarray:
    """Return the 10 best items that the rules allow for each of `queries`. This overwrites `scores`."""
    blocked = holdout.get_blocking_events(holdout.users[queries])
    scores[blocked.row, blocked.item] = -np.inf
    return top_k.select_top_k(scores, 10)


def tune_peers(name: str, test: Holdout) -> dict[str, dict[str, Any]]:
    """Return each peer's best settings, tuning seconds and nDCG@10 on `test`. Tuning uses a split of `test.train`."""
    results = run_peers(name, sample_queries(split_dataset(test.train)), test)
    for result in results.values():
        result["ndcg@10"] = compute_ndcg(np.array(result.pop("lists")), test)
    return results


def run_peers(name: str, validation: Holdout, test: Holdout) -> dict[str, dict[str, Any]]:
    """Return each peer's best settings and nDCG@10 on `validation`, its tuning seconds, and its lists for `test`."""
    split_bytes = test.histories.item.tobytes() + test.targets.indices.tobytes()
    journal_path = CACHE_DIRECTORY / f"{name}-{hashlib.sha256(split_bytes).hexdigest()[:12]}.journal"
    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as temporary_directory:
        _save_holdout(validation, Path(temporary_directory) / "validation")
        _save_holdout(test, Path(temporary_directory) / "test")
        python = harness.install_peer_python("item-knn", "similaripy==0.7.0", "implicit==0.7.3")
        script = PEER_DIRECTORY / "tuned_peers.py"
        return harness.run_script(python, script, temporary_directory, journal_path).result


def sample_queries(holdout: Holdout, max_query_count: int = MAX_VALIDATION_QUERY_COUNT) -> Holdout:
    query_indices = np.sort(np.random.default_rng(0).permutation(len(holdout.users))[:max_query_count])
    return replace(holdout, users=holdout.users[query_indices], targets=holdout.targets[query_indices])


def _save_holdout(holdout: Holdout, directory: Path) -> None:
    directory.mkdir()
    histories, events = holdout.histories.select_rows(holdout.users), holdout.train.events.distinct
    blocked = holdout.get_blocking_events(holdout.users)
    matrices = {
        "train": holdout.train.matrix,
        "known": histories.matrix,
        "blocked": ragged.build_incidence_matrix(blocked.row, blocked.item, holdout.targets.shape),
        "truth": holdout.targets,
    }
    for name, matrix in matrices.items():
        save_npz(directory / name, matrix, compressed=False)
    np.save(directory / "users", holdout.users)
    # Without timestamps, events are ordered by their distance from the end of their history.
    np.save(directory / "latest", events.item[np.lexsort((events.recency_rank, -events.time))])
