"""LINE and metapath2vec, and the handling of degenerate graphs by all node embedding models."""

from itertools import pairwise

import numpy as np
import pytest
from scipy.sparse import csr_array

from graphrec.data.dataset import Dataset
from graphrec.errors import GraphRecError, UsageError
from graphrec.models import registry
from graphrec.models.embedding import metapath2vec, trainer
from graphrec.models.embedding.edge_corpus import EdgeCorpus
from graphrec.models.embedding.vectors import normalize_rows
from tests.models.embedding.test_embeddings import (
    CLUSTER_COUNT,
    CLUSTER_SIZE,
    assert_clusters_are_separated,
    create_clustered_dataset,
    fit_model,
)

BRANDS = [
    (f"{group}{item}", "brand", str(group)) for group in range(CLUSTER_COUNT) for item in range(CLUSTER_SIZE)
]


def create_link_dataset(*links, **dataset_options):
    return Dataset.from_columns(
        links=[(a, b, "", weight, directed) for a, b, weight, directed in links], **dataset_options
    )


@pytest.mark.parametrize("order", ["first", "second", "both"])
@pytest.mark.parametrize("graph", ["user-item", "histories"])
def test_line_recovers_planted_clusters(order, graph):
    assert_clusters_are_separated(fit_model("line", create_clustered_dataset(), order=order, graph=graph))


def test_first_order_embeds_links_and_second_order_shared_neighbors():
    bipartite_links = [
        (f"{g}a{a}", f"{g}b{b}", 1, False) for g in range(8) for a in range(5) for b in range(5)
    ]
    first, second = (
        normalize_rows(
            fit_model("line", create_link_dataset(*bipartite_links), order=order, context=0).vectors
        )
        for order in ("first", "second")
    )
    assert first[0] @ first[5] > 0.8
    assert second[0] @ second[1] > 0.95 > second[0] @ second[5]


def test_both_orders_are_concatenated_unit_vectors():
    vectors = fit_model("line", create_clustered_dataset(), dim=9).vectors
    for half in np.split(vectors, [4], axis=1):
        assert np.linalg.norm(half, axis=1) == pytest.approx(1, abs=1e-5)
    with pytest.raises(UsageError, match="dim must be 2 or more"):
        registry.create_model("line", {"dim": 1})


def test_edges_are_sampled_by_weight():
    corpus = EdgeCorpus(csr_array(np.array([[0, 6, 3], [0, 0, 1], [0, 0, 0]], np.float32)), 50_000, seed=0)
    pairs, counts = np.unique(
        corpus.generate_sentences(0, 0, 50_000).tokens.reshape(-1, 2), axis=0, return_counts=True
    )
    assert pairs.tolist() == [[0, 1], [0, 2], [1, 2]]
    assert counts / 50_000 == pytest.approx([0.6, 0.3, 0.1], abs=0.01)


@pytest.mark.parametrize("name", ["deepwalk", "node2vec", "eges", "line"])
def test_degenerate_edges_never_produce_nan_vectors(name):
    links = ("A", "B", 1, False), ("B", "end", 1, True), ("A", "faint", 1e-20, True), ("A", "zero", 0, False)
    model = fit_model(name, create_link_dataset(*links, items=["isolated"]))
    assert model.get_embedded_mask().tolist() == [True, True, True, True, False, False]
    assert np.isfinite(model.vectors).all()


@pytest.mark.parametrize("name", ["deepwalk", "eges", "line"])
@pytest.mark.parametrize("weight", [-1, np.nan, np.inf])
def test_negative_or_non_finite_edge_weight_is_rejected(name, weight):
    with pytest.raises(GraphRecError, match="finite, non-negative edge weights"):
        fit_model(name, create_link_dataset(("A", "B", 1, False), ("B", "C", weight, False)))


@pytest.mark.parametrize("typed", [False, True])
@pytest.mark.parametrize("paths", [None, "item-brand-item", "user-item-brand-item-user"])
def test_metapath2vec_recovers_planted_clusters(paths, typed):
    model = fit_model(
        "metapath2vec", create_clustered_dataset(item_attributes=BRANDS), paths=paths, typed_negatives=typed
    )
    assert_clusters_are_separated(model)
    assert (model.get_user_vectors() is None) == (paths == "item-brand-item")


def capture_training_inputs(monkeypatch, data, **settings):
    """Fit metapath2vec, and return its walks as strings of node types, and its sampling parameters."""
    calls = []
    train_vectors = trainer.train_vectors
    monkeypatch.setattr(trainer, "train_vectors", lambda *args: calls.append(args) or train_vectors(*args))
    fit_model("metapath2vec", data, **settings)
    [(walks, sampling, _, _)] = calls
    sentences = walks.generate_sentences(0, 0, len(walks))
    types = np.array(list("iub"))[metapath2vec._get_node_types(data)]
    return [
        "".join(types[sentences.tokens[start:stop]]) for start, stop in pairwise(sentences.indptr)
    ], sampling


def test_walks_repeat_paths_in_proportion_to_weights(monkeypatch):
    settings = {
        "paths": "item-user-item,item-brand-item-user-item",
        "weights": "3,1",
        "length": 7,
        "focus": 0,
    }
    walks, _ = capture_training_inputs(
        monkeypatch, create_clustered_dataset(item_attributes=BRANDS), walks=8, **settings
    )
    assert sorted(walks) == ["ibiuibi"] * 2 * 40 + ["iuiuiui"] * 6 * 40


def test_walk_stops_without_neighbor_of_next_type(monkeypatch):
    data = create_clustered_dataset(item_attributes=BRANDS[:1])
    walks, _ = capture_training_inputs(monkeypatch, data, paths="item-user-item-brand-item", length=5)
    assert set(walks) == {"iui", "iuibi"}


@pytest.mark.parametrize("typed", [False, True])
def test_typed_negatives_use_one_pool_per_node_type(monkeypatch, typed):
    _, sampling = capture_training_inputs(
        monkeypatch, create_clustered_dataset(item_attributes=BRANDS), typed_negatives=typed
    )
    assert np.diff(sampling.negative_distribution.indptr).tolist() == ([40, 200, 4] if typed else [244])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"paths": "item-colour-item"}, "does not match the graph schema"),
        ({"paths": "user-follows-user-item"}, "must end as it starts"),
        ({"weights": "1,2"}, "one number for each"),
    ],
)
def test_invalid_path_settings_are_rejected(settings, message):
    with pytest.raises(UsageError, match=message):
        fit_model("metapath2vec", create_clustered_dataset(follows=[("u0", "u1", 1)]), **settings)
