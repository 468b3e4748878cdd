"""Full-ranking evaluation on Gowalla: its speed against implicit's, and its metrics against ranx's."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import harness
import numpy as np
from scipy.sparse import save_npz
from splits import fixed

from graphrec.data.splits.holdouts import Holdout
from graphrec.evaluate import ranking
from graphrec.models import registry
from graphrec.models.base import Run
from graphrec.models.fitted import FittedModel

K = 20
PEER_DIRECTORY = harness.BENCHMARK_DIRECTORY / "peers"


def fit_item_knn(data_directory: Path) -> tuple[FittedModel, Holdout]:
    holdout = fixed.gowalla(data_directory)
    settings = {"neighbors": 100, "shrink": 0, "weighting": None, "history": None}
    return FittedModel.fit(
        "item-cf", registry.create_model("item-cf", settings), holdout.train, Run()
    ), holdout


def benchmark_speed(data_directory: Path) -> None:
    """Time both libraries on the same neighbor matrix. Fitting is not timed."""
    fitted_model, holdout = fit_item_knn(data_directory)
    graphrec_seconds = harness.measure_seconds(
        lambda: ranking.evaluate_ranking(fitted_model, holdout, K), repeats=3
    )
    with TemporaryDirectory() as temporary_directory:
        matrices = {
            "train": holdout.train.matrix,
            "test": holdout.test_events.matrix,
            "model": fitted_model.model.neighbors,
        }
        for name, matrix in matrices.items():
            save_npz(Path(temporary_directory) / name, matrix, compressed=False)
        python = harness.install_peer_python("item-knn", "similaripy==0.7.0", "implicit==0.7.3")
        peer_result = harness.run_script(
            python, PEER_DIRECTORY / "implicit_metrics.py", temporary_directory, K, harness.THREAD_COUNT
        ).result
    harness.report_speedup("ItemKNN on gowalla", "implicit", graphrec_seconds, peer_result["seconds"], 3)
    print(
        f"nDCG@{K}: graphrec {ranking.evaluate_ranking(fitted_model, holdout, K)[f'ndcg@{K}']:.4f}, "
        f"implicit {peer_result['ndcg']:.4f}"
    )


def compare_metrics(data_directory: Path) -> None:
    fitted_model, holdout = fit_item_knn(data_directory)
    ranked_lists = ranking.generate_ranked_lists(fitted_model, holdout, K)
    graphrec_metrics = ranking.summarize_metrics(ranked_lists, holdout)
    targets = [items.tolist() for items in np.split(holdout.targets.indices, holdout.targets.indptr[1:-1])]
    with TemporaryDirectory() as temporary_directory:
        (path := Path(temporary_directory) / "lists.json").write_text(
            json.dumps({"lists": ranked_lists.tolist(), "truth": targets})
        )
        ranx_metrics = harness.run_script(
            harness.install_peer_python("ranx", "ranx"), PEER_DIRECTORY / "ranx_metrics.py", path, K
        ).result
    for name, value in ranx_metrics.items():
        status = "equal" if abs(graphrec_metrics[name] - value) < 1e-9 else "DIFFERENT"
        print(f"{name}: graphrec {graphrec_metrics[name]:.9f}, ranx {value:.9f}, {status}")


if __name__ == "__main__":
    harness.main(__doc__, {"speed": benchmark_speed, "metrics": compare_metrics})
