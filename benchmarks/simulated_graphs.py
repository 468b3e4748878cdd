"""Large simulated inputs for the scaling and GPU benchmarks, generated in memory with numpy."""

import time
from dataclasses import replace
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

from graphrec.data.arrays import ragged
from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.data.links import Links
from graphrec.data.vocabulary import Vocabulary
from graphrec.evaluate.embeddings import compute_label_f1
from graphrec.models import registry
from graphrec.models.base import Run

GROUP_SIZE = 100
LABEL_COUNT = 20
LABELED_NODE_COUNT = 20_000


class EmbeddingResult(NamedTuple):
    training_seconds: float  # walks and skip-gram, from a CSR graph to node vectors in host memory
    fit_seconds: float  # also builds that graph and normalizes the vectors
    vectors: np.ndarray


def create_ids(count: int) -> Vocabulary[str]:
    return Vocabulary([f"{index:08}" for index in range(count)])


def draw_neighbors(
    rng: np.random.Generator,
    anchors: np.ndarray,
    weights: np.ndarray,
    probabilities: tuple[float, float, float],
) -> np.ndarray:
    """Draw a node by `weights` from each anchor's group, label or the whole graph, with these `probabilities`."""
    sizes = rng.choice([GROUP_SIZE, len(weights) // LABEL_COUNT, len(weights)], len(anchors), p=probabilities)
    starts, cumulative = anchors - anchors % sizes, np.concatenate(([0], weights.cumsum()))
    low, high = cumulative[starts], cumulative[starts + sizes]
    return cumulative.searchsorted(low + rng.random(len(anchors)) * (high - low), "right") - 1


def create_graph(node_count: int) -> tuple[Dataset, csr_array]:
    """Return a degree-corrected block model with mean degree 20 and power-law degrees, and sampled nodes' labels.

    30% of edges stay in a group of 100 nodes, and 15% in the label. Each node has two attributes: one that
    matches its label 30% of the time, and a random one of 10,000.
    """
    rng = np.random.default_rng(0)
    weights, node_ids = 1 + rng.pareto(1.5, node_count), rng.permutation(node_count)
    sources = np.repeat(np.arange(node_count), 1 + rng.poisson(9 * weights / weights.mean()))
    targets = draw_neighbors(rng, sources, weights, (0.3, 0.15, 0.55))
    labels = np.arange(node_count) * LABEL_COUNT // node_count
    categories = np.where(rng.random(node_count) < 0.3, labels, rng.integers(LABEL_COUNT, size=node_count))
    columns = np.concatenate((10_000 + categories, rng.integers(10_000, size=node_count)))
    attributes = [("brand", f"{k:05}") for k in range(10_000)] + [
        ("category", f"{k:02}") for k in range(LABEL_COUNT)
    ]
    edges = ragged.build_incidence_matrix(
        node_ids[sources], node_ids[targets], (node_count, node_count)
    ).tocoo()
    data = Dataset.from_events(
        create_ids(0),
        create_ids(node_count),
        Events.from_columns([], [], (0, node_count)),
        (),
        (),
        (),
        attributes,
    )
    ones = np.ones(edges.nnz, np.float32)
    links = Links(
        edges.row, edges.col, np.zeros(edges.nnz, np.int32), ones, ones == 0, ("",), data.links.n_nodes
    )
    item_attributes = ragged.build_incidence_matrix(
        np.tile(node_ids, 2), columns, (node_count, len(attributes))
    )
    labeled = rng.choice(node_count, min(LABELED_NODE_COUNT, node_count), replace=False)
    label_matrix = ragged.build_incidence_matrix(
        node_ids[labeled], labels[labeled], (node_count, LABEL_COUNT)
    )
    return replace(data, links=links, item_attributes=item_attributes), label_matrix


def create_log(event_count: int) -> Dataset:
    """Return a log with 50 events per user and 100 per item on average, and power-law item popularity."""
    rng = np.random.default_rng(0)
    user_count, item_count = event_count // 50, event_count // 100
    activity = rng.lognormal(sigma=0.8, size=user_count)
    users = np.repeat(np.arange(user_count), rng.multinomial(event_count, activity / activity.sum()))
    anchors = rng.integers(item_count, size=user_count)[users]
    items = draw_neighbors(rng, anchors, 1 + rng.pareto(1.5, item_count), (0.5, 0.3, 0.2))
    times = 1_735_689_600_000 + rng.integers(180 * 86_400_000, size=event_count)
    events = Events.from_columns(
        users, rng.permutation(item_count)[items], (user_count, item_count), time=times
    )
    return Dataset.from_events(create_ids(user_count), create_ids(item_count), events, (), (), (), ())


def fit_embedding(name: str, settings: dict[str, Any], data: Dataset, run: Run) -> EmbeddingResult:
    model, durations = registry.create_model(name, settings), []
    train = model.train_node_vectors

    def time_training(*args: Any) -> np.ndarray:
        start = time.perf_counter()
        vectors = train(*args)
        durations.append(time.perf_counter() - start)
        return vectors

    start = time.perf_counter()
    with patch.object(model, "train_node_vectors", time_training):
        model.fit(data, run)
    return EmbeddingResult(durations[0], time.perf_counter() - start, model.vectors)


def format_f1(vectors: np.ndarray, labels: csr_array, repeats: int = 1) -> str:
    with threadpool_limits(1):
        scores = compute_label_f1(vectors, labels, repeat_count=repeats)
    return f"micro-F1 {scores['micro_f1']:.4f}, macro-F1 {scores['macro_f1']:.4f}"
