import logging
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from graphrec.data.dataset import Dataset
from graphrec.errors import GraphRecError, UsageError
from graphrec.models.base import Run
from graphrec.models.embedding import gensim_worker
from graphrec.models.embedding.basket_corpus import BasketCorpus
from graphrec.models.embedding.vectors import normalize_rows
from tests import datasets
from tests.models.embedding.test_embeddings import (
    assert_clusters_are_separated,
    create_clustered_dataset,
    fit_model,
)


def list_sentences(baskets, epoch=0, start=0, stop=None):
    batch = baskets.generate_sentences(epoch, start, stop or len(baskets))
    return [batch.tokens[first:end].tolist() for first, end in pairwise(batch.indptr)]


@pytest.mark.parametrize("settings", [{}, {"ordered": True}, {"subsample": 1e-2}], ids=str)
def test_planted_clusters_are_recovered(settings):
    assert_clusters_are_separated(fit_model("item2vec", create_clustered_dataset(), **settings))


@pytest.mark.parametrize("cbow", [False, True])
@pytest.mark.parametrize("hierarchical", [False, True])
def test_gensim_trains_each_word2vec_variant(cbow, hierarchical):
    assert_clusters_are_separated(
        fit_model(
            "item2vec", create_clustered_dataset(), Run(engine="gensim"), cbow=cbow, hierarchical=hierarchical
        )
    )


@pytest.mark.parametrize("variant", ["cbow", "hierarchical"])
def test_native_engine_rejects_gensim_only_variants(variant):
    with pytest.raises(UsageError, match="--engine gensim"):
        fit_model("item2vec", create_clustered_dataset(), **{variant: True})


def test_unordered_basket_is_shuffled_uniformly_in_each_epoch():
    baskets = BasketCorpus(datasets.build_history_dataset({"u": "ABAC", "lone": "DD"}).events, False, seed=0)
    orders, counts = np.unique(
        [list_sentences(baskets, epoch)[0] for epoch in range(1200)], axis=0, return_counts=True
    )
    assert len(baskets) == 1
    assert (np.sort(orders) == [0, 1, 2]).all()
    assert counts == pytest.approx([200] * 6, abs=50)


def test_ordered_basket_collapses_only_consecutive_repeats():
    assert list_sentences(
        BasketCorpus(datasets.build_history_dataset({"u": "AABBAC"}).events, True, seed=0)
    ) == [[0, 1, 0, 2]]


def test_sentences_do_not_depend_on_span_boundaries():
    baskets = BasketCorpus(create_clustered_dataset().events, False, seed=0)
    assert list_sentences(baskets, 1, 0, 70) + list_sentences(baskets, 1, 70) == list_sentences(baskets, 1)


def test_event_keep_probability_is_proportional_to_weight():
    events = replace(
        datasets.build_history_dataset({"u": "ABCD"}).events, weight=np.array([4, 4, 1, 1e-9], np.float32)
    )
    baskets = BasketCorpus(events, True, seed=0)
    frequencies = (
        np.bincount([item for epoch in range(2000) for item in list_sentences(baskets, epoch)[0]]) / 2000
    )
    assert frequencies == pytest.approx([1, 1, 0.25, 0.05], abs=0.03)


def test_splitting_long_sentence_for_gensim_keeps_every_pair():
    size, window = 2 * gensim_worker.MAX_SENTENCE_LENGTH + 1, 3
    baskets = BasketCorpus(
        Dataset.from_columns(["u"] * size, [f"{item:05}" for item in range(size)]).events, True, seed=0
    )
    batch = baskets.generate_sentences(0, 0, len(baskets))
    segments = list(gensim_worker.split_sentences(batch.indptr, batch.tokens, window))
    assert max(map(len, segments)) == gensim_worker.MAX_SENTENCE_LENGTH
    assert {first for segment in segments for first in segment[:-window]} == set(range(size - window))


@pytest.mark.parametrize("engine", ["native", "gensim"])
def test_end_of_long_session_is_trained(engine):
    rng = np.random.default_rng(0)
    items = [f"{group}{item}" for group in range(4) for item in rng.integers(10, size=6000)]
    data = Dataset.from_columns(["u"] * len(items), items)
    assert_clusters_are_separated(
        fit_model("item2vec", data, Run(engine=engine), ordered=True, epochs=3, window=3, dim=16)
    )


@pytest.mark.parametrize("name", ["item2vec", "item-svd"])
def test_item_without_pairs_is_logged_and_data_without_pairs_is_rejected(name, caplog):
    caplog.set_level(logging.INFO)
    assert fit_model(
        name, datasets.build_history_dataset({"u": "AB", "v": "C"})
    ).get_embedded_mask().tolist() == [True, True, False]
    assert "No vector for 1 of the items" in caplog.text
    with pytest.raises(GraphRecError, match="No user has two items"):
        fit_model(name, datasets.build_history_dataset({"u": "AA", "v": "B"}))


def test_item_svd_matches_dense_svd():
    data = create_clustered_dataset()
    cooccurrences = (data.matrix.T @ data.matrix).toarray().astype(float)
    np.fill_diagonal(cooccurrences, 0)
    left, values, _ = np.linalg.svd(
        cooccurrences / np.sqrt(np.outer(cooccurrences.sum(axis=1), cooccurrences.sum(axis=0)))
    )
    expected, vectors = (
        left[:, :4] * np.sqrt(values[:4]),
        fit_model("item-svd", data, dim=4, shrink=0).vectors,
    )
    assert vectors @ vectors.T == pytest.approx(expected @ expected.T, abs=1e-6)


def test_item_svd_gives_exclusive_pair_the_same_direction():
    first, second = normalize_rows(fit_model("item-svd", datasets.build_history_dataset({"u": "AB"})).vectors)
    assert first @ second == pytest.approx(1)


def test_centering_subtracts_popularity_weighted_mean():
    uncentered, centered = (
        fit_model("item2vec", create_clustered_dataset(), **settings).vectors
        for settings in ({"center": False}, {})
    )
    mean = np.average(uncentered, axis=0, weights=create_clustered_dataset().item_degrees ** 0.75)
    np.testing.assert_allclose(centered, uncentered - mean, atol=1e-5)
