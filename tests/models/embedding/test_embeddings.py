import logging

import numpy as np
import pytest
from scipy.sparse import csr_array

from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.errors import GraphRecError
from graphrec.models import checks, registry
from graphrec.models.base import ABSENT, Queries, Run
from graphrec.models.embedding.corpus import CHUNK_TOKENS, WalkCorpus
from graphrec.models.embedding.vectors import normalize_rows

MODELS = ("deepwalk", "node2vec", "bge", "ges", "eges")
CLUSTER_COUNT, CLUSTER_SIZE = 4, 10
DAY_MS = 86_400_000


def create_clustered_dataset(**dataset_options):
    """Return events in which each user interacts with one cluster of items. Item "23" is in cluster 2."""
    rng = np.random.default_rng(0)
    rows = [
        (f"u{u}", f"{u % CLUSTER_COUNT}{i}") for u in range(200) for i in rng.permutation(CLUSTER_SIZE)[:5]
    ]
    return Dataset.from_columns(*zip(*rows, strict=True), **dataset_options)


def fit_model(name, data, run=None, **settings):
    model = registry.create_model(name, settings)
    model.fit(data, run or Run())
    return model


def assert_clusters_are_separated(model):
    items = np.arange(CLUSTER_COUNT * CLUSTER_SIZE)
    nearest = np.argsort(-model.score_similar_items(items)[:, items], axis=1)[:, :CLUSTER_SIZE]
    assert (nearest // CLUSTER_SIZE == items[:, None] // CLUSTER_SIZE).all()


@pytest.mark.parametrize("name", MODELS)
def test_planted_clusters_are_recovered(name):
    assert_clusters_are_separated(fit_model(name, create_clustered_dataset()))


@pytest.mark.parametrize(
    "settings",
    [
        {"graph": "sessions", "directed": True},
        {"p": 0.25, "q": 4, "graph": "histories"},
        {"dim": 5},
        {"epochs": 3, "subsample": 1e-3, "negative_exponent": 0.75},
        {"window": 100, "length": 100, "negatives": 30, "walks": 2, "dim": 16},
        {"negative_exponent": -1, "context": 0, "focus": 0},
    ],
    ids=str,
)
def test_planted_clusters_are_recovered_with_nondefault_settings(settings):
    assert_clusters_are_separated(fit_model("node2vec", create_clustered_dataset(), **settings))


def test_gensim_engine_recovers_clusters_deterministically():
    first, second = (
        fit_model("node2vec", create_clustered_dataset(), Run(engine="gensim"), walks=10, epochs=2)
        for _ in range(2)
    )
    assert_clusters_are_separated(first)
    assert np.array_equal(first.vectors, second.vectors)


def test_links_only_graph_is_embedded():
    pairs = [
        (f"{g}{a}", f"{g}{b}") for g in range(CLUSTER_COUNT) for a in range(CLUSTER_SIZE) for b in range(a)
    ]
    data = Dataset.from_columns(links=[(a, b, "", 1, False) for a, b in pairs])
    for name in ("deepwalk", "eges"):
        assert_clusters_are_separated(fit_model(name, data))


def test_user_vectors_are_nearest_to_their_cluster():
    data = create_clustered_dataset()
    model = fit_model("deepwalk", data)
    users, vectors = model.get_user_vectors()
    nearest = (vectors @ normalize_rows(model.vectors).T).argmax(axis=1)
    assert (nearest // CLUSTER_SIZE).tolist() == [int(data.users[user][1:]) % CLUSTER_COUNT for user in users]
    assert len(users) == 200
    assert fit_model("bge", data).get_user_vectors() is None


@pytest.mark.parametrize("name", ["deepwalk", "eges"])
def test_seeded_two_copy_training_does_not_depend_on_threads(name):
    data = create_clustered_dataset(
        item_attributes=[
            (f"{g}{i}", "brand", str(g)) for g in range(CLUSTER_COUNT) for i in range(CLUSTER_SIZE)
        ]
    )
    single_threaded, multi_threaded = (
        fit_model(name, data, Run(seed=3, threads=n), walks=1500, dim=16) for n in (1, 3)
    )
    assert np.array_equal(single_threaded.vectors, multi_threaded.vectors)
    assert_clusters_are_separated(single_threaded)


def test_lock_free_training_is_logged_only_for_large_unseeded_runs(caplog):
    caplog.set_level(logging.INFO)
    fit_model("deepwalk", create_clustered_dataset(), Run(threads=4, is_deterministic=False), walks=10)
    assert "lock-free" not in caplog.text
    assert_clusters_are_separated(
        fit_model(
            "deepwalk", create_clustered_dataset(), Run(threads=4, is_deterministic=False), walks=300, dim=16
        )
    )
    assert caplog.text.count("lock-free") == 1


def test_walks_are_streamed(monkeypatch):
    sizes = []
    generate_sentences = WalkCorpus.generate_sentences

    def record_size(*args):
        sentences = generate_sentences(*args)
        sizes.append(len(sentences.tokens))
        return sentences

    monkeypatch.setattr(WalkCorpus, "generate_sentences", record_size)
    fit_model("deepwalk", create_clustered_dataset(), walks=400, dim=8)
    assert max(sizes) <= CHUNK_TOKENS < sum(sizes) / 5


@pytest.mark.parametrize(("name", "engine"), [("deepwalk", "native"), ("eges", "native"), ("bge", "gensim")])
def test_divergence_error_reports_epoch(name, engine):
    with pytest.raises(GraphRecError, match="diverged in epoch 1"):
        fit_model(name, create_clustered_dataset(), Run(engine=engine), learning_rate=1e6, epochs=2, walks=5)


def test_tables_exceeding_free_memory_are_rejected(monkeypatch):
    monkeypatch.setattr(checks, "get_free_memory", lambda: 1 << 20)
    with pytest.raises(GraphRecError, match="Lower dim"):
        fit_model("deepwalk", create_clustered_dataset(), dim=4096)


def test_graph_without_edges_is_rejected():
    with pytest.raises(GraphRecError, match="links graph has no edge"):
        fit_model("deepwalk", create_clustered_dataset(), graph="links")


def test_isolated_item_is_imputed_from_its_users_or_logged(caplog):
    caplog.set_level(logging.INFO)
    data = Dataset.from_columns(list("uuuvvw"), list("ABXCDY"), time=[0, 1, DAY_MS, 0, 1, 0], items=["Z"])
    model = fit_model("bge", data, graph="sessions")
    a, b, _, _, x, _, _ = normalize_rows(model.vectors)
    assert x == pytest.approx((a + b) / np.linalg.norm(a + b), abs=1e-5)
    assert model.get_embedded_mask().tolist() == [True] * 5 + [False] * 2
    assert "1 of the items" in caplog.text


def test_unvisited_sink_node_is_imputed_from_its_predecessors():
    data = Dataset.from_columns(links=[("A", "B", "", 1, False), ("A", "C", "", 1e-20, True)])
    a, _, c = normalize_rows(fit_model("deepwalk", data).vectors)
    assert c == pytest.approx(a, abs=1e-5)


@pytest.mark.parametrize(
    ("times", "items", "kind"),
    [
        ([0, 1, 2, DAY_MS], "ABCD", "sessions"),
        ([0, 1, DAY_MS, 2 * DAY_MS], "ABCD", "histories"),
        ([0] * 4, "AAAA", "user-item"),
    ],
)
def test_auto_graph_is_selected_from_events(times, items, kind):
    assert (
        registry.create_model("eges")
        .build_graph(Dataset.from_columns(["u"] * 4, list(items), time=times))
        .kind
        == kind
    )


def test_score_is_recency_weighted_mean_cosine_plus_prior():
    model = registry.create_model("deepwalk", {"recency": 1, "prior": 0.1})
    model.vectors = np.array([[2, 0], [0, 1], [3, 4], [0, 0]], np.float32)
    model.popularity = np.expm1(np.array([2, 2, 1, 0], np.float32))
    scores = model.score(Queries(Events.from_columns([0, 0, 0, 1], [0, 1, 3, 3], (2, 4))))
    assert scores[0] == pytest.approx([1 / 3, 2 / 3, 0.6 / 3 + 1.6 / 3 - 0.1 * 2 ** (1 / 3), ABSENT])
    assert (scores[1] == ABSENT).all()
    assert model.score_similar_items(np.array([2]))[0] == pytest.approx([0.6, 0.8, 1, ABSENT])


def test_prior_favors_recent_popularity():
    data = Dataset.from_columns(list("abcde"), list("AAABB"), time=[1, 2, 3, 4, 5])
    assert fit_model("deepwalk", data).popularity.argmax() == 1
    assert fit_model("deepwalk", data, trend=0).popularity.tolist() == [3, 2]


def test_cold_item_vector_is_mean_of_trained_attributes():
    attributes = [
        ("00", "brand", "x"),
        ("10", "genre", "a"),
        ("20", "genre", "b"),
        ("new", "brand", "unseen"),
    ]
    model = fit_model("eges", create_clustered_dataset(item_attributes=attributes))
    unseen, x, a, b = model.attribute_vectors
    assert not unseen.any()
    assert not model.get_embedded_mask()[-1]
    new_attributes = np.array([[0, 1, 1, 0], [1, 0, 1, 0], [0, 1, 1, 1], [1, 0, 0, 0]], np.float32)
    extended = model.with_catalog(csr_array(np.vstack((np.zeros((41, 4), np.float32), new_attributes))))
    assert extended.vectors[41:] == pytest.approx(
        np.array([(x + a) / 2, a, x / 2 + (a + b) / 4, 0 * a]), abs=1e-6
    )
    assert np.flatnonzero(extended.get_cold_mask()).tolist() == [41, 42, 43]
    assert np.array_equal(extended.vectors[:41], model.vectors)


@pytest.mark.parametrize("name", ["ges", "eges"])
def test_cold_item_is_nearest_to_items_of_its_brand(name):
    brands = [(f"{g}{i}", "brand", str(g)) for g in range(CLUSTER_COUNT) for i in range(CLUSTER_SIZE)]
    model = fit_model(name, create_clustered_dataset(item_attributes=[*brands, ("new", "brand", "2")]))
    assert model.get_cold_mask().tolist() == [False] * 40 + [True]
    assert (
        np.argsort(-model.score_similar_items(np.array([40]))[0, :40])[:CLUSTER_SIZE] // CLUSTER_SIZE == 2
    ).all()


def test_ges_weights_are_uniform_and_eges_weights_favor_informative_kinds():
    items = [f"{g}{i}" for g in range(CLUSTER_COUNT) for i in range(CLUSTER_SIZE)]
    data = create_clustered_dataset(
        item_attributes=[(i, k, v) for i in items for k, v in (("brand", i[0]), ("noise", i[1]))]
    )
    assert fit_model("ges", data).weights.data == pytest.approx(1 / 3)
    _, brand, noise = fit_model("eges", data).weights.data.reshape(-1, 3).T
    assert (brand > noise).all()


def test_ges_and_eges_equal_bge_without_attributes():
    bge, ges, eges = (
        fit_model(name, create_clustered_dataset(), walks=5).vectors for name in ("bge", "ges", "eges")
    )
    assert ges == pytest.approx(bge, abs=1e-4)
    assert eges == pytest.approx(bge, abs=1e-4)
