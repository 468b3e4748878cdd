"""`content` on text, supplied vectors and items that are added after training."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.sparse import csr_array

from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.data.item_content import ItemProperties
from graphrec.data.vocabulary import Vocabulary
from graphrec.errors import GraphRecError
from graphrec.models import registry
from graphrec.models.base import Queries, Run
from graphrec.models.content import collaborative_space, content_map
from graphrec.models.content.features import ContentFeatures
from graphrec.models.fitted import FittedModel
from graphrec.recommend.catalog import Catalog
from graphrec.recommend.catalog_source import InMemoryCatalogSource, Popularity
from graphrec.recommend.recommender import Recommender
from graphrec.recommend.rules import ListRules

RUN = Run(threads=1)
GROUP_COUNT, GROUP_SIZE = 8, 30
GROCERIES = {
    "en": ["Hamburger Buns", "Sesame Buns", "Whole Milk", "Skim Milk", "Bananas", "Hot Dog Bun"],
    "zh": ["汉堡面包", "芝麻面包", "全脂牛奶", "脱脂牛奶", "进口香蕉", "热狗面包"],
}


def fit_model(kind, data, **settings):
    """Return the model after a round trip through its saved form."""
    fitted = FittedModel.fit(kind, registry.create_model(kind, settings), data, RUN)
    return FittedModel.from_bytes(fitted.to_bytes())


def create_recommender(fitted, text_rows=(), vector_rows=()):
    """Return a recommender whose catalog also has the items of `text_rows` and `vector_rows`."""
    items = Vocabulary.from_keys([*fitted.items, *(row[0] for row in (*text_rows, *vector_rows))])
    properties = ItemProperties([], list(text_rows), list(vector_rows))
    source = InMemoryCatalogSource(
        Popularity(np.zeros(len(items))), attributes=[], item_properties=properties
    )
    return Recommender(fitted, Catalog(items, np.zeros(len(items), bool), source))


def find_similar(recommender, item, n):
    catalog = recommender.catalog
    lists = recommender.find_similar(catalog.items.get_indices([item]), n, catalog.visible_mask)
    return [catalog.items[index] for index in lists.items[0, : lists.scored_counts[0]]]


def build_queries(histories, item_count):
    rows = [row for row, history in enumerate(histories) for _ in history]
    return Queries(Events.from_columns(rows, np.concatenate(histories), (len(histories), item_count)))


@cache
def create_paired_groups():
    """Simulate groups of items with one title word each. A user chooses from the groups 2k and 2k + 1.

    The vector column "image" also identifies the pair of groups, and "noise" is random.
    """
    rng = np.random.default_rng(0)
    items = [f"{group}-{k:02}" for group in range(GROUP_COUNT) for k in range(GROUP_SIZE)]
    histories = [2 * GROUP_SIZE * (user % 4) + rng.permutation(2 * GROUP_SIZE)[:6] for user in range(400)]
    data = Dataset.from_columns(
        [str(user) for user, history in enumerate(histories) for _ in history],
        [items[index] for history in histories for index in history],
        items=items,
    )
    vector_rows = [(item, "image", np.eye(4)[int(item[0]) // 2] + rng.normal(0, 0.1, 4)) for item in items]
    vector_rows += [(item, "noise", rng.normal(size=4)) for item in items]
    return data.with_titles({item: item[0] * 4 for item in items}).with_vector_columns(vector_rows)


@pytest.mark.parametrize("language", GROCERIES)
def test_new_item_is_a_seed_and_a_result(language):
    *titles, new_title = GROCERIES[language]
    data = Dataset.from_columns(items="abcde").with_titles(dict(zip("abcde", titles, strict=True)))
    recommender = create_recommender(fit_model("content", data), [("0", new_title, "")])
    assert sorted(find_similar(recommender, "0", 5)) == ["a", "b"]
    assert sorted(find_similar(recommender, "a", 5)) == ["0", "b"]


def test_new_items_match_on_words_that_training_did_not_see():
    data = Dataset.from_columns(items="abc").with_titles({"a": "red cup", "b": "red mug", "c": "plate"})
    recommender = create_recommender(
        fit_model("content", data), [("x", "kombucha", ""), ("y", "", "Kombucha")]
    )
    assert find_similar(recommender, "x", 4) == ["y"]


def test_new_item_scores_as_an_identical_trained_item_and_changes_no_other_score():
    data = create_paired_groups()
    fitted = fit_model("content", data)
    vector_rows = [("new", name, vectors[7]) for name, vectors in data.item_vector_columns.items()]
    extended = create_recommender(fitted, [("new", data.titles[7], "")], vector_rows).model
    histories = [[3, 40, 41], [100, 5]]
    scores = extended.score(build_queries(histories, len(data.items) + 1))
    assert scores[:, :-1] == pytest.approx(fitted.score(build_queries(histories, len(data.items))), abs=1e-6)
    assert scores[:, -1] == pytest.approx(scores[:, 7], abs=1e-5)


def test_learned_map_relates_a_new_item_to_complements_with_no_shared_word():
    data = replace(create_paired_groups(), item_vector_columns={})
    new_rows = [(f"new{group}", str(group) * 4, "") for group in range(1, GROUP_COUNT)]
    for dim, expected in ((0, []), (4, ["new1"])):
        recommender = create_recommender(fit_model("content", data, dim=dim), new_rows)
        items = recommender.catalog.items
        is_new = np.array([item.startswith("new") for item in items])
        lists = recommender.recommend(build_queries([[0, 1, 2]], len(items)), 1, ListRules(), is_new)
        assert [items[index] for index in lists.items[0, : lists.scored_counts[0]]] == expected


def test_uninformative_vector_column_gets_the_lowest_weight():
    arrays = fit_model("content", create_paired_groups(), dim=0).model.content_arrays
    _, _, image_weight, noise_weight = arrays["block_weights"]
    assert image_weight == 1
    assert noise_weight < 0.2


@pytest.mark.parametrize("kind", ["content", "ges", "eges"])
@pytest.mark.parametrize("content", ["title", "image"])
def test_new_item_is_nearest_to_its_group(kind, content):
    data = create_paired_groups()
    if content == "title":
        data, rows = replace(data, item_vector_columns={}), ([("new", "2222", "")], [])
    else:
        data, rows = data.with_titles({}), ([], [("new", "image", [0, 1, 0, 0])])
    settings = {} if kind == "content" else {"walks": 10, "dim": 16}
    similar_items = find_similar(create_recommender(fit_model(kind, data, **settings), *rows), "new", 10)
    assert len(similar_items) == 10
    assert {item[0] for item in similar_items} <= {"2", "3"}


def test_vector_of_another_dimension_is_ignored():
    fitted = fit_model("content", create_paired_groups(), dim=0)
    assert find_similar(create_recommender(fitted, vector_rows=[("new", "image", [1.0, 0])]), "new", 3) == []


def test_every_scoring_path_matches_a_dense_reference():
    data = create_paired_groups()
    model = fit_model("content", data, recency=1).model
    arrays, history, items = model.content_arrays, np.array([3, 40, 200]), np.arange(0, len(data.items), 7)
    features = np.hstack((model.profiles.toarray(), arrays["vectors"]))
    assert np.linalg.norm(features, axis=1) == pytest.approx(1, abs=1e-5)
    weighted = model.profiles.toarray() * arrays["feature_weights"]
    weighted *= np.sqrt(model.profiles.power(2).sum(axis=1) / np.square(weighted).sum(axis=1))[:, None]
    weighted = np.hstack((weighted, arrays["vectors"]))
    embedding_terms = arrays["predicted_embeddings"] @ arrays["seed_embeddings"][history].T
    contributions = (weighted @ weighted[history].T + embedding_terms) * 2 / 3 * [1 / 3, 1 / 2, 1]
    expected, query = contributions.sum(axis=1), build_queries([history], len(data.items))
    masked = pytest.approx(np.where(expected > 0, expected, -np.inf), abs=1e-5)

    assert model.score(query)[0] == masked
    assert model.score(build_queries([[1], history], len(data.items)))[1] == masked
    candidates = model.create_candidate_generator(10, data.popularity)(query)
    assert candidates.score_pairs(np.zeros(len(expected), int), np.arange(len(expected))) == masked
    assert model.compute_contributions(query, items) == pytest.approx(contributions[items], abs=1e-5)
    weights = csr_array((np.float32([1 / 3, 1 / 2, 1]), history, [0, 3]), shape=(1, len(data.items)))
    assert model.create_subset_scorer(items)(weights)[0] == pytest.approx(expected[items], abs=1e-5)


@pytest.mark.parametrize("content", ["title", "image"])
def test_candidates_include_the_best_item(content):
    data = create_paired_groups()
    data = replace(data, item_vector_columns={}) if content == "title" else data.with_titles({})
    model, queries = (
        fit_model("content", data, dim=0).model,
        build_queries([[3], [200, 201]], len(data.items)),
    )
    candidates = model.create_candidate_generator(5, data.popularity)(queries)
    for row, scores in enumerate(model.score(queries)):
        assert scores[candidates.item[candidates.row == row]].max() == scores.max()


def test_feature_weight_grows_with_cooccurrence_lift():
    cooccurrences = csr_array(np.kron(np.eye(2), 1 - np.eye(2)) * 50)  # the pairs (0, 1) and (2, 3)
    profiles = csr_array([[1.0, 1, 0], [1, 0, 0], [0, 1, 0], [0, 0, 0]])
    lifts = np.array(
        [101 / 50.01, 1 / 50.01, 100]
    )  # shared within a pair, shared across pairs, and unobserved
    weights = collaborative_space.compute_feature_weights(cooccurrences, profiles)
    assert weights == pytest.approx(np.sqrt(np.log1p(lifts) / np.log(101)))


def test_content_map_converges_to_ridge_regression():
    rng = np.random.default_rng(0)
    inputs, targets = rng.random((30, 5), np.float32), rng.normal(size=(30, 2)).astype(np.float32)
    features = ContentFeatures(csr_array(inputs[:, :2]), inputs[:, 2:3].copy())
    inputs = inputs[:, :3]
    weights = np.linalg.solve(inputs.T @ inputs + content_map.RIDGE_PENALTY * np.eye(3), inputs.T @ targets)
    predictions = content_map.ContentMap.fit(features, targets).predict_vectors(features)
    assert predictions == pytest.approx(inputs @ weights, abs=2e-3)


def test_titles_with_no_shared_word_are_rejected():
    data = Dataset.from_columns(items="ab").with_titles({"a": "cup", "b": "plate"})
    with pytest.raises(GraphRecError, match="shared words or item vectors"):
        fit_model("content", data)
