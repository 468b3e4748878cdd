"""Walks and skip-gram against gensim, PecanPy and the node2vec package, and default settings against `popular`."""

import json
import os
import pickle
import sys
import time
from dataclasses import replace
from itertools import pairwise, product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import harness
import logs
import numpy as np
import polars as pl
from harness import (
    BENCHMARK_DIRECTORY,
    THREAD_COUNT,
    ScriptResult,
    install_peer_python,
    measure_seconds,
    report_speedup,
    run_script,
)
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

from graphrec.data import walk_graphs
from graphrec.data.dataset import Dataset
from graphrec.data.links import Links
from graphrec.data.splits.holdouts import create_holdout
from graphrec.data.synthetic.shop import SyntheticShop
from graphrec.data.travel import Travel
from graphrec.evaluate.embeddings import compute_label_f1
from graphrec.evaluate.ranking import evaluate_ranking
from graphrec.kernels.walks import RandomWalker
from graphrec.models import registry
from graphrec.models.base import Run
from graphrec.models.embedding.corpus import WalkCorpus, split_epoch
from graphrec.models.embedding.gensim_process import install_gensim_python
from graphrec.models.fitted import FittedModel

# Walk settings and dimensions from each paper, with word2vec's negative sampling.
WORD2VEC_SETTINGS = {"focus": 0, "negatives": 5, "negative_exponent": 0.75}
NODE2VEC_SETTINGS = WORD2VEC_SETTINGS | {
    "p": 0.25,
    "q": 0.25,
    "walks": 10,
    "length": 80,
    "dim": 128,
    "window": 10,
}
EGES_SETTINGS = WORD2VEC_SETTINGS | {"walks": 20, "length": 10, "dim": 160, "window": 5}
PACKAGE_TIMEOUT_SECONDS = 150  # for the node2vec package


def load_labeled_graph(graph_directory: Path) -> tuple[Dataset, csr_array]:
    edges = pl.read_csv(graph_directory / "edges.tsv.gz", separator="\t", infer_schema=False)
    data = Dataset.from_columns(
        links=[(a, b, "", float(*weight or [1]), False) for a, b, *weight in edges.rows()]
    )
    nodes, labels = pl.read_csv(graph_directory / "labels.tsv.gz", separator="\t")
    coordinates = data.items.get_indices(map(str, nodes)), labels.to_numpy()
    return data, csr_array((np.ones(len(labels)), coordinates), shape=(len(data.items), labels.max() + 1))


def load_jd_graph(data_directory: Path) -> Dataset:
    def read_rows(name: str, separator: str) -> list[tuple[str, ...]]:
        return pl.read_csv(
            data_directory / name, separator=separator, has_header=False, infer_schema=False
        ).rows()

    attributes = [
        (item, kind, value)
        for item, *values in read_rows("jd-eges/sku_side_info.tsv.gz", "\t")
        for kind, value in zip(("brand", "shop", "category"), values, strict=True)
        if value != "0"
    ]
    links = [(a, b, "", float(count), True) for a, b, count in read_rows("jd-eges/graph.txt.gz", " ")]
    return Dataset.from_columns(links=links, item_attributes=attributes)


def run_graphrec(data: Dataset, name: str, settings: dict[str, Any]) -> tuple[ScriptResult, np.ndarray]:
    """Fit model `name` with a fixed seed in a subprocess. Return the script's result and the item vectors."""
    with TemporaryDirectory() as temporary_directory:
        data_path, vectors_path = (
            Path(temporary_directory) / "data",
            Path(temporary_directory) / "vectors.npy",
        )
        data_path.write_bytes(pickle.dumps(data))
        script = BENCHMARK_DIRECTORY / "peers/graphrec_fit.py"
        return run_script(
            sys.executable, script, data_path, vectors_path, name, json.dumps(settings)
        ), np.load(vectors_path)


def run_peer(
    python: Path | str,
    script: str,
    node_sequences: Any,
    node_count: int,
    settings: dict[str, Any],
    timeout_seconds: float | None = None,
) -> tuple[ScriptResult, dict[str, np.ndarray]]:
    """Run a peer `script` on a file with one line per node sequence.

    Return the script's result and its embedding matrices by name, each of shape (`node_count`, dim).
    """
    with TemporaryDirectory() as temporary_directory:
        input_path, vectors_path = (
            Path(temporary_directory) / "nodes.txt",
            Path(temporary_directory) / "vectors.npz",
        )
        with input_path.open("w") as file:
            file.writelines(" ".join(map(str, sequence.tolist())) + "\n" for sequence in node_sequences)
        arguments = input_path, vectors_path, THREAD_COUNT, json.dumps(settings)
        script_result = run_script(
            python, BENCHMARK_DIRECTORY / "peers" / script, *arguments, timeout_seconds=timeout_seconds
        )
        arrays = dict(np.load(vectors_path)) if script_result.result else {"nodes": None}
    nodes = arrays.pop("nodes")
    embeddings = {name: np.zeros((node_count, settings["dim"]), np.float32) for name in arrays}
    for name, matrix in embeddings.items():
        matrix[nodes] = arrays[name]
    return script_result, embeddings


def run_gensim(data: Dataset, settings: dict[str, Any]) -> tuple[ScriptResult, dict[str, np.ndarray]]:
    """Run gensim on the same walks that graphrec trains on."""
    model = registry.create_model("node2vec", settings)
    walks = WalkCorpus(model.build_graph(data), model.settings, Run().seed)
    chunks = (walks.generate_sentences(0, *span) for span in split_epoch(walks))
    node_sequences = (chunk.tokens[start:stop] for chunk in chunks for start, stop in pairwise(chunk.indptr))
    return run_peer(
        install_gensim_python(), "gensim_skipgram.py", node_sequences, len(walks.counts), settings
    )


def report_f1(name: str, vectors: np.ndarray, labels: csr_array) -> float:
    """Print the micro-F1 and macro-F1 of node classification from `vectors`, and return the macro-F1."""
    with threadpool_limits(1):  # the regressions are too small to gain from threads
        scores = compute_label_f1(vectors, labels)
    print(f"{name}: micro-F1 {scores['micro_f1']:.4f}, macro-F1 {scores['macro_f1']:.4f}", flush=True)
    return scores["macro_f1"]


def benchmark_node2vec(data_directory: Path) -> None:
    data, labels = load_labeled_graph(data_directory / "blogcatalog")
    _, input_vectors = run_graphrec(data, "node2vec", NODE2VEC_SETTINGS | {"context": 0})
    graphrec_run, vectors = run_graphrec(data, "node2vec", NODE2VEC_SETTINGS)
    gensim_run, gensim_embeddings = run_gensim(data, NODE2VEC_SETTINGS)
    report_speedup(
        "blogcatalog",
        "gensim, walks not counted",
        graphrec_run.result["seconds"],
        gensim_run.result["seconds"],
        12,
    )
    print(
        f"Peak memory: graphrec {graphrec_run.peak_mb:.0f} MB (target 400), gensim {gensim_run.peak_mb:.0f} MB"
    )
    for name, graphrec_vectors, gensim_vectors in (
        ("input vectors", input_vectors, gensim_embeddings["inputs"]),
        (
            "input and output vectors summed",
            vectors,
            gensim_embeddings["inputs"] + gensim_embeddings["outputs"],
        ),
    ):
        f1_difference = report_f1(f"graphrec, {name}", graphrec_vectors, labels) - report_f1(
            f"gensim, {name}", gensim_vectors, labels
        )
        print(
            f"Macro-F1 against gensim's: {f1_difference:+.4f} "
            f"(target -0.005: {'met' if f1_difference >= -0.005 else 'MISSED'})"
        )


def benchmark_packages(data_directory: Path) -> None:
    data, labels = load_labeled_graph(data_directory / "blogcatalog")
    graphrec_seconds = run_graphrec(data, "node2vec", NODE2VEC_SETTINGS)[0].result["seconds"]
    edges = np.column_stack((data.links.source, data.links.target))
    for name, requirements, script, timeout_seconds in (
        ("pecanpy", ("pecanpy", "numpy<2", "setuptools<80"), "pecanpy_node2vec.py", None),
        ("node2vec", ("node2vec==0.5.0",), "node2vec_package.py", PACKAGE_TIMEOUT_SECONDS),
    ):
        peer_run, peer_embeddings = run_peer(
            install_peer_python(name, *requirements),
            script,
            edges,
            len(data.items),
            NODE2VEC_SETTINGS,
            timeout_seconds,
        )
        if peer_run.result:
            report_speedup(
                "blogcatalog",
                f"{name} ({peer_run.peak_mb:.0f} MB)",
                graphrec_seconds,
                peer_run.result["seconds"],
            )
            report_f1(name, peer_embeddings["inputs"], labels)
        else:
            print(
                f"{name} was stopped after {timeout_seconds} s at {peer_run.peak_mb:.0f} MB: "
                f"over {timeout_seconds / graphrec_seconds:.0f}x"
            )


def benchmark_eges(data_directory: Path) -> None:
    data = load_jd_graph(data_directory)
    graphrec_seconds = min(run_graphrec(data, "eges", EGES_SETTINGS)[0].result["seconds"] for _ in range(3))
    gensim_seconds = min(run_gensim(data, EGES_SETTINGS)[0].result["seconds"] for _ in range(3))
    report_speedup(
        "jd-eges, EGES", "gensim's plain skip-gram, walks not counted", graphrec_seconds, gensim_seconds, 2
    )


def benchmark_walks(data_directory: Path) -> None:
    """Time 10 walks of length 80 from each node, on one thread."""
    graph = walk_graphs.build_link_graph(load_labeled_graph(data_directory / "blogcatalog")[0])
    start_nodes, values = np.tile(np.arange(len(graph)), 10), (0.25, 1, 4)
    durations = {
        (p, q): measure_seconds(
            lambda p=p, q=q: RandomWalker.from_graph(graph.edges, p, q).generate_walks(
                start_nodes, 80, seed=0
            ),
            3,
        )
        for p, q in product(values, values)
    }
    for (p, q), elapsed_seconds in durations.items():
        print(
            f"p={p} q={q}: {elapsed_seconds:.3f} s, "
            f"{elapsed_seconds / durations[1, 1]:.2f}x uniform walks (target at most 3)"
        )
    for leaf_count in (5_000, 50_000):
        star_graph = walk_graphs.build_link_graph(
            Dataset.from_columns(links=[("hub", str(k), "", 1, False) for k in range(leaf_count)])
        ).edges
        byte_count = sum(
            getattr(field, "nbytes", 0) for field in RandomWalker.from_graph(star_graph, 0.25, 4)
        )
        uniform_seconds, biased_seconds = (
            measure_seconds(
                lambda star_graph=star_graph, p=p, q=q: RandomWalker.from_graph(
                    star_graph, p, q
                ).generate_walks(np.arange(star_graph.shape[0]), 80, 0),
                3,
            )
            for p, q in ((1, 1), (0.25, 4))
        )
        print(
            f"A star of {leaf_count:,}, p=0.25 q=4: {byte_count / star_graph.nnz:.0f} bytes per edge, "
            f"{biased_seconds / uniform_seconds:.2f}x uniform"
        )


def benchmark_large_graph(data_directory: Path) -> None:
    """Train on a random graph of 1,000,000 nodes, whose embedding matrices far exceed the CPU caches."""
    node_count = 1_000_000
    settings = NODE2VEC_SETTINGS | {"p": 1, "q": 1, "walks": 1, "length": 8, "window": 5}
    endpoints = np.random.default_rng(0).integers(node_count, size=(2, 3 * node_count), dtype=np.int32)
    data = Dataset.from_columns(items=map(str, range(node_count)))
    columns = (
        np.zeros(3 * node_count, np.int32),
        np.ones(3 * node_count, np.float32),
        np.zeros(3 * node_count, bool),
    )
    data = replace(data, links=Links(*endpoints, *columns, kinds=("",), n_nodes=node_count))
    gensim_seconds = run_gensim(data, settings)[0].result["seconds"]
    for label, run in (("lock-free", Run(is_deterministic=False)), ("seeded", Run())):
        graphrec_seconds = measure_seconds(
            lambda run=run: registry.create_model("node2vec", settings).fit(data, run)
        )
        report_speedup(f"1M nodes, {label}", "gensim, walks not counted", graphrec_seconds, gensim_seconds, 4)


def benchmark_defaults(data_directory: Path) -> None:
    """Print nDCG@10 on a time split. The `prior` configuration ranks almost entirely by the prior, not by cosine."""
    with TemporaryDirectory() as temporary_directory:
        events, items = SyntheticShop().write(temporary_directory)
        shop = logs.build_dataset(logs.load_events(events), item_attributes=logs.load_item_attributes(items))
    configurations = {name: (name, {}) for name in ("popular", "deepwalk", "node2vec", "bge", "ges", "eges")}
    configurations["prior"] = ("deepwalk", {"prior": 1e4, "walks": 1})
    for log_name in ("online-retail", "yoochoose", "ml-1m", "ml-latest-small", "simulated shop"):
        holdout = create_holdout(
            logs.load_dataset(data_directory, log_name) if log_name in logs.EVENT_FILES else shop
        )
        results = []
        for label, (name, settings) in configurations.items():
            start = time.perf_counter()
            fitted_model = FittedModel.fit(name, registry.create_model(name, settings), holdout.train, Run())
            elapsed_seconds = time.perf_counter() - start
            results.append(
                f"{label} {evaluate_ranking(fitted_model, holdout)['ndcg@10']:.4f} ({elapsed_seconds:.1f} s)"
            )
        print(f"{log_name}, {len(holdout.users)} users: {', '.join(results)}", flush=True)


def benchmark_dwell(data_directory: Path) -> None:
    """Print `bge`'s validation nDCG@10. On YOOCHOOSE, dwell is the time until the session's next click."""
    clicks = logs.load_events(data_directory / logs.EVENT_FILES["yoochoose"][0]).sort(
        "time", maintain_order=True
    )
    dwell_seconds = (pl.col("time").shift(-1).over("session") - pl.col("time")) / 1000
    with TemporaryDirectory() as temporary_directory:
        shop = logs.load_events(SyntheticShop().write(temporary_directory)[0])
    travel = logs.load_events(Travel().generate_events()).filter(~pl.col("passed"))
    for log_name, events in (
        ("yoochoose", clicks.with_columns(dwell=dwell_seconds)),
        ("shop", shop),
        ("travel", travel),
    ):
        holdout = create_holdout(create_holdout(logs.build_dataset(events)).train, cut=0.8)
        for use_dwell in (False, True):
            models = (registry.create_model("bge", {"dwell": use_dwell}) for _ in range(3))
            fitted_models = (
                FittedModel.fit("bge", model, holdout.train, Run(seed)) for seed, model in enumerate(models)
            )
            ndcgs = [evaluate_ranking(fitted_model, holdout)["ndcg@10"] for fitted_model in fitted_models]
            print(
                f"{log_name}, {len(holdout.users)} users, dwell={use_dwell}: {np.mean(ndcgs):.4f}, "
                f"seeds {min(ndcgs):.4f} to {max(ndcgs):.4f}"
            )


def benchmark_compilation(data_directory: Path) -> None:
    """Measure startup with an empty numba cache, then with a warm one. The log is tiny, so training time is
    negligible.
    """
    data = Dataset.from_columns(list("112223333"), list("ABABCABCD"))
    with TemporaryDirectory() as cache_directory, patch.dict(os.environ, NUMBA_CACHE_DIR=cache_directory):
        for label in ("first training, compiling", "any later one"):
            settings = {"graph": "histories", "q": 2}
            print(f"{label}: {run_graphrec(data, 'node2vec', settings)[0].result['startup']:.1f} s")


if __name__ == "__main__":
    parts = {
        "node2vec": benchmark_node2vec,
        "packages": benchmark_packages,
        "eges": benchmark_eges,
        "walks": benchmark_walks,
        "large": benchmark_large_graph,
        "defaults": benchmark_defaults,
        "dwell": benchmark_dwell,
        "compilation": benchmark_compilation,
    }
    harness.main(__doc__, parts)
