"""Neural models: accuracy against simple baselines, speed against peers, and GPU against CPU.

Training uses the GPU if there is one. Otherwise each library gets one thread, and CPU time is measured.
published.py reproduces the published results.
"""

import json
import os
import resource
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from unittest.mock import patch

import harness
import numpy as np
import published
import torch

from graphrec.data.splits.holdouts import Holdout
from graphrec.evaluate.ranking import evaluate_ranking
from graphrec.models import registry
from graphrec.models.base import Queries, Run
from graphrec.models.fitted import FittedModel
from graphrec.recommend.rules import ListRules

NEURAL_MODELS = [name for name, entry in registry.MODELS.items() if entry.path.startswith("neural.")]
KNOWLEDGE_MODEL_EPOCHS = {"ripplenet": 3, "mkr": 20, "dkn": 4}
OTHER_MODEL_EPOCHS = {
    name: 5 if name in ("sr-gnn", "din", "dien") else 10
    for name in NEURAL_MODELS
    if name not in KNOWLEDGE_MODEL_EPOCHS
}
BASELINES = ["popular", "item-cf", "session-knn"]

RECTOOLS = ("rectools-torch", "rectools_transformer.py", "rectools[torch]==0.19.0")
RECBOLE = ("recbole", "recbole_neural.py", "recbole==1.2.1", "pandas<3")
CORNAC = ("cornac-torch", "cornac_gru4rec.py", "cornac==3.0.1", "torch")
LENSKIT = ("lenskit-graphs", "lenskit_lightgcn.py", "lenskit==2025.8.1", "torch-geometric", "torch<2.12")

SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
read_clock = time.perf_counter if torch.cuda.is_available() else time.process_time

TARGET_NDCG_FRACTION = 0.99  # of the best nDCG that any peer reaches within its time limit
EPOCH_COUNTS = [1, 2, 3, 5, 8, 12, 18, 27, 40, 60, 90, 135, 200]


class NeuralComparison(NamedTuple):
    split: str
    target_speedup: float
    time_limit_seconds: float  # for each peer's training
    peer_model_name: str
    peers: list[tuple[tuple[str, ...], dict[str, Any]]]


# The peers use graphrec's dimensions, and higher learning rates than their defaults, which suit long runs.
RECTOOLS_TRANSFORMER = {"n_factors": 64, "n_heads": 2, "session_max_len": 100, "batch_size": 32, "lr": 0.004}
RECBOLE_GRU = {
    "hidden_size": 96,
    # RecBole encodes each prefix separately, so epoch time grows with this length.
    "MAX_ITEM_LIST_LENGTH": 10,
    "train_neg_sample_args": None,
    "learning_rate": 0.004,
    "train_batch_size": 512,
}
CORNAC_GRU = {"layers": [96], "batch_size": 128, "n_sample": 512, "logq": 1, "dropout_p_embed": 0.3}
RECBOLE_GCN = {"n_layers": 3, "learning_rate": 0.02, "train_batch_size": 8192}
LENSKIT_GCN = {"embedding_size": 64, "layer_count": 3, "batch_size": 8192}
LEAVE_LAST_OUT_SPLIT = "networks.ml_100k"
RANDOM_SPLIT = "networks.ml_100k_random"
COMPARISONS = {
    "sasrec": NeuralComparison(LEAVE_LAST_OUT_SPLIT, 2, 150, "SASRec", [(RECTOOLS, RECTOOLS_TRANSFORMER)]),
    "bert4rec": NeuralComparison(
        LEAVE_LAST_OUT_SPLIT,
        2,
        150,
        "BERT4Rec",
        [(RECTOOLS, RECTOOLS_TRANSFORMER | {"dropout_rate": 0.1, "mask_prob": 0.3})],
    ),
    "gru4rec": NeuralComparison(
        LEAVE_LAST_OUT_SPLIT, 2, 50, "GRU4Rec", [(CORNAC, CORNAC_GRU), (RECBOLE, RECBOLE_GRU)]
    ),
    "lightgcn": NeuralComparison(
        RANDOM_SPLIT, 3, 30, "LightGCN", [(LENSKIT, LENSKIT_GCN), (RECBOLE, RECBOLE_GCN)]
    ),
}


def time_fit(name: str, settings: dict[str, Any], holdout: Holdout) -> tuple[FittedModel, float]:
    model, start = registry.create_model(name, settings), read_clock()
    return FittedModel.fit(
        name, model, holdout.train, Run(threads=1, is_deterministic=False, device=DEVICE)
    ), read_clock() - start


def warm_up(name: str, holdout: Holdout) -> None:
    """Load PyTorch's optimizer and kernels, which the peers also do before they are timed."""
    registry.create_model(name, {"epochs": 1}).fit(
        holdout.train.with_events(holdout.histories.take_latest(3)), Run(device=DEVICE)
    )


def benchmark_accuracy(split: str, epochs: dict[str, int], data_directory: Path) -> None:
    """Evaluate the baselines, and each model in `epochs` with default settings and at most that many epochs."""
    [holdout] = published.load_folds(split, data_directory)
    for name in (*BASELINES, *epochs):
        fitted_model, seconds = time_fit(name, {"epochs": epochs[name]} if name in epochs else {}, holdout)
        result = evaluate_ranking(fitted_model, holdout)
        print(
            f"{name}: {result['hit@10']:.4f} / {result['ndcg@10']:.4f}, fitted in {seconds:.0f} s", flush=True
        )


def measure_peer_curve(
    peer: tuple[str, ...], peer_model_name: str, settings: dict, holdout: Holdout, time_limit_seconds: float
) -> list[list]:
    """Return (cumulative training seconds, nDCG@10) after each epoch of `peer`."""
    name, script, *requirements = peer
    events = holdout.train.events.positive
    blocked = ListRules().get_blocking_events(holdout.histories)
    targets = holdout.targets.tocoo()
    with TemporaryDirectory() as temporary_directory, patch.dict(os.environ, SINGLE_THREAD_ENVIRONMENT):
        split_path = Path(temporary_directory) / "split.npz"
        np.savez(
            split_path,
            shape=(events.n_rows, events.n_items),
            **{"user": events.row, "item": events.item},
            **{"blocked_user": blocked.row, "blocked_item": blocked.item},
            **{"true_user": holdout.users[targets.row], "true_item": targets.col},
        )
        python, script_path = (
            harness.install_peer_python(name, *requirements),
            harness.BENCHMARK_DIRECTORY / "peers" / script,
        )
        return harness.run_script(
            python, script_path, split_path, peer_model_name, json.dumps(settings), time_limit_seconds
        ).result["curve"]


def benchmark_time_to_accuracy(name: str, data_directory: Path) -> None:
    """Time complete fits with increasing epochs, until one reaches `TARGET_NDCG_FRACTION` of the best peer nDCG@10."""
    split, target_speedup, time_limit_seconds, peer_model_name, peers = COMPARISONS[name]
    [holdout] = published.load_folds(split, data_directory)
    curves = {
        peer[0]: measure_peer_curve(peer, peer_model_name, peer_settings, holdout, time_limit_seconds)
        for peer, peer_settings in peers
    }
    target_ndcg = TARGET_NDCG_FRACTION * max(ndcg for curve in curves.values() for _, ndcg in curve)
    for peer, curve in curves.items():
        print(
            f"{peer}: {len(curve)} epochs in {curve[-1][0]:.1f} s, best nDCG@10 {max(n for _, n in curve):.4f}"
        )
    peer_seconds, peer = min(
        (seconds, peer) for peer in curves for seconds, ndcg in curves[peer] if ndcg >= target_ndcg
    )
    print(f"{peer} is first to {target_ndcg:.4f}, after {peer_seconds:.1f} s", flush=True)
    warm_up(name, holdout)
    for epochs in EPOCH_COUNTS:
        fitted_model, graphrec_seconds = time_fit(name, {"epochs": epochs, "validation": 0}, holdout)
        ndcg = evaluate_ranking(fitted_model, holdout)["ndcg@10"]
        print(f"graphrec: {epochs} epochs in {graphrec_seconds:.1f} s, nDCG@10 {ndcg:.4f}", flush=True)
        if ndcg >= target_ndcg:
            return harness.report_speedup(
                f"{name} to nDCG@10 {target_ndcg:.4f}", peer, graphrec_seconds, peer_seconds, target_speedup
            )
        if graphrec_seconds > peer_seconds:
            break
    return print(f"{name} did not reach {target_ndcg:.4f}, which took {peer} {peer_seconds:.3g} s (MISSED)")


def benchmark_nais(data_directory: Path) -> None:
    """Time one epoch on untruncated histories, with 16 dimensions and 4 negatives."""
    [holdout] = published.load_folds(RANDOM_SPLIT, data_directory)
    peer_settings = {"embedding_size": 16, "weight_size": 16, "train_neg_sample_args": {"sample_num": 4}}
    [(peer_seconds, _)] = measure_peer_curve(
        RECBOLE, "NAIS", peer_settings | {"train_batch_size": 256}, holdout, 0
    )
    settings = {"length": 5000, "pretrain": False, "validation": 0, "epochs": 1}
    warm_up("gru4rec", holdout)
    harness.report_speedup(
        "nais, one epoch", "recbole", time_fit("nais", settings, holdout)[1], peer_seconds, 5
    )
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    print(f"Peak process memory so far: {peak_bytes / 2**30:.2f} GB (target: under 2)")
    if torch.cuda.is_available():
        print(f"Peak GPU tensor memory: {torch.cuda.max_memory_allocated() / 2**30:.2f} GB")


def compare_devices(data_directory: Path, names: list[str] = NEURAL_MODELS) -> None:
    """Train each model for one epoch, once on the CPU and twice on the GPU, with the same seed and random numbers."""
    if not torch.cuda.is_available():
        print("There is no GPU to compare with the CPU.")
        return
    [holdout] = published.load_folds("networks.ml_100k", data_directory)
    data = holdout.train.with_events(holdout.train.events.take_latest(10))

    def fit_and_score(name: str, device: str) -> np.ndarray:
        fields = registry.get_model_class(name).settings_class.model_fields
        model = registry.create_model(name, {"epochs": 1} | ({"dropout": 0} if "dropout" in fields else {}))
        with CpuRandomMode():
            model.fit(data, Run(seed=1, device=device))
        return np.nan_to_num(model.score(Queries(data.events.select_rows(np.arange(50)))), neginf=0)

    for name in names:
        cpu_scores, gpu_scores, repeated_gpu_scores = (
            fit_and_score(name, device) for device in ("cpu", "cuda", "cuda")
        )
        relative_error = np.linalg.norm(gpu_scores - cpu_scores) / np.linalg.norm(
            cpu_scores - cpu_scores.mean()
        )
        print(
            f"{name}: scores differ by {relative_error:.1e}; "
            f"GPU runs identical: {(gpu_scores == repeated_gpu_scores).all()}",
            flush=True,
        )


class CpuRandomMode(torch.overrides.TorchFunctionMode):
    """Draws all random tensors from the CPU generator, because each device otherwise has its own sequence."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function in (torch.randn_like, torch.randint_like):
            return function(args[0].cpu(), *args[1:]).to(args[0].device)
        if function in (torch.rand, torch.randint) and "device" in kwargs:
            return function(*args).to(kwargs["device"])
        return function(*args, **kwargs)


PARTS = {
    "nais": benchmark_nais,  # first, so that no other part raises the peak memory
    "sessions": partial(benchmark_accuracy, "networks.yoochoose", OTHER_MODEL_EPOCHS),
    "knowledge": partial(benchmark_accuracy, "networks.ml_100k", KNOWLEDGE_MODEL_EPOCHS),
    **{name: partial(benchmark_time_to_accuracy, name) for name in COMPARISONS},
    "devices": compare_devices,
}

if __name__ == "__main__":
    harness.main(__doc__, PARTS)
