"""The contract of every registered model. A new registry entry is tested here automatically."""

import hashlib
import json
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from graphrec import progress
from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.data.splits.holdouts import create_holdout
from graphrec.data.vocabulary import Vocabulary
from graphrec.errors import GraphRecError, UsageError
from graphrec.evaluate.ranking import build_user_batch, evaluate_ranking
from graphrec.models import registry
from graphrec.models.base import Queries, Run
from graphrec.models.capabilities import HasItemVectors, SupportsColdStart
from graphrec.models.fitted import FittedModel
from graphrec.recommend.catalog import Catalog
from graphrec.recommend.catalog_source import InMemoryCatalogSource, Popularity
from graphrec.recommend.recommender import Recommender
from graphrec.recommend.rules import ListRules
from tests import datasets

parametrize_all_models = pytest.mark.parametrize("kind", registry.MODELS)
HOLDOUT = create_holdout(datasets.PlantedClusters().to_dataset(), "last")
DATA = HOLDOUT.train
ALL_USERS = np.arange(len(DATA.users))


REPEAT_ONLY_KINDS = ("frequency",)  # they score no item outside the history; see tests/models/basket


def parametrize_models_where(predicate):
    kinds = [kind for kind in registry.MODELS if predicate(registry.get_model_class(kind))]
    return pytest.mark.parametrize("kind", [kind for kind in kinds if kind not in REPEAT_ONLY_KINDS])


parametrize_personalized_models = parametrize_models_where(lambda model: model.is_personalized)
parametrize_history_only_models = parametrize_models_where(lambda model: not model.required_inputs)
parametrize_vector_models = parametrize_models_where(lambda model: issubclass(model, HasItemVectors))


def fit_model(kind, data=DATA, settings=None, **run_options):
    return FittedModel.fit(kind, registry.create_model(kind, settings), data, Run(**run_options))


get_cached_model = cache(fit_model)


def recommend_for_users(fitted_model, rows=ALL_USERS, n=10, rules=ListRules(), catalog=None):  # noqa: B008
    recommender = Recommender(fitted_model, catalog or Catalog.from_dataset(DATA))
    queries = build_user_batch(get_cached_model(fitted_model.kind), HOLDOUT).to_queries(
        np.asarray(rows), fitted_model.reference_time
    )
    return recommender.recommend(queries, n, rules, rules.get_allowed_mask(recommender.catalog))


def recommend_for_items(fitted_model, data, items, n=10):
    recommender = Recommender(fitted_model, Catalog.from_dataset(data))
    events = Events.from_items(data.items.get_indices(items), len(data.items))
    return recommender.recommend(
        Queries(events, fitted_model.reference_time),
        n,
        ListRules(),
        ListRules().get_allowed_mask(recommender.catalog),
    )


@parametrize_personalized_models
def test_model_recovers_planted_clusters(kind):
    # The held-out item is one of 7 unseen items in the user's cluster, out of 43 unseen items in total.
    assert evaluate_ranking(get_cached_model(kind), HOLDOUT)["hit@10"] > 0.8


@parametrize_all_models
def test_batch_matches_single_queries(kind):
    batch = recommend_for_users(get_cached_model(kind))
    for row in (0, 37, 119):
        single = recommend_for_users(get_cached_model(kind), [row])
        np.testing.assert_allclose(single.scores[0], batch.scores[row], rtol=1e-4, atol=1e-6)
        assert single.scored_counts[0] == batch.scored_counts[row]


@parametrize_all_models
def test_lists_are_complete_sorted_unseen_and_finite(kind):
    result = recommend_for_users(get_cached_model(kind), n=100)
    seen = DATA.matrix.toarray() > 0
    for row, (items, scores, scored_count) in enumerate(
        zip(result.items, result.scores, result.scored_counts, strict=True)
    ):
        assert sorted(items[items >= 0]) == np.flatnonzero(~seen[row]).tolist()
        ranked = list(zip(-scores[:scored_count], items[:scored_count], strict=True))
        assert ranked == sorted(ranked)
    assert np.isfinite(result.scores).all()


@parametrize_all_models
def test_filters_apply_before_top_n(kind):
    unfiltered_items = recommend_for_users(get_cached_model(kind), [0], n=20).items[0]
    rules = ListRules(exclude=tuple(DATA.items[item] for item in unfiltered_items[:5]))
    hidden = np.isin(np.arange(len(DATA.items)), unfiltered_items[5:10])
    catalog = replace(Catalog.from_dataset(DATA), hidden=hidden)
    assert (
        recommend_for_users(get_cached_model(kind), [0], 10, rules, catalog).items[0].tolist()
        == unfiltered_items[10:].tolist()
    )


@parametrize_history_only_models
def test_item_list_scores_like_user_with_same_history(kind):
    data = datasets.build_history_dataset(
        {
            user: [DATA.items[i] for i in DATA.events.select_rows(np.array([k])).item]
            for k, user in enumerate(DATA.users)
        }
    )
    history = data.events.select_rows(np.array([5]))
    recommender = Recommender(get_cached_model(kind), Catalog.from_dataset(data))
    user_result = recommender.recommend(
        Queries(history, get_cached_model(kind).reference_time), 10, ListRules(), ~recommender.catalog.hidden
    )
    item_list_result = recommend_for_items(
        get_cached_model(kind), data, [data.items[item] for item in history.item]
    )
    assert item_list_result.items.tolist() == user_result.items.tolist()
    assert item_list_result.scored_counts[0] > 0


@parametrize_all_models
def test_empty_history_returns_labeled_fallback(kind):
    result = recommend_for_items(get_cached_model(kind), DATA, [], n=3)
    assert result.scored_counts.tolist() == [0]
    assert (result.items >= 0).all()
    if get_cached_model(kind).model.is_personalized:
        assert result.items[0].tolist() == np.argsort(-DATA.item_degrees, kind="stable")[:3].tolist()


@parametrize_all_models
def test_passed_event_is_excluded_and_produces_no_scores(kind):
    events = replace(Events.from_items(np.array([0]), len(DATA.items)), passed=np.array([True]))
    recommender = Recommender(get_cached_model(kind), Catalog.from_dataset(DATA))
    result = recommender.recommend(Queries(events), 100, ListRules(), ~recommender.catalog.hidden)
    assert result.scored_counts.tolist() == [0]
    assert 0 not in result.items


@parametrize_all_models
def test_similar_items_exclude_query_item(kind):
    recommender = Recommender(get_cached_model(kind), Catalog.from_dataset(DATA))
    items = np.arange(len(DATA.items))
    result = recommender.find_similar(items, 100, ~recommender.catalog.hidden)
    assert not (result.items == items[:, None]).any()
    assert ((result.items >= 0).sum(axis=1) == len(items) - 1).all()


@parametrize_all_models
def test_new_items_do_not_change_existing_rankings(kind):
    extended_data = DATA.expand_vocabularies(
        DATA.users, Vocabulary.from_keys([*DATA.items, "a new", "i1-new"])
    )
    recommender = Recommender(get_cached_model(kind), Catalog.from_dataset(extended_data))
    user_batch = replace(build_user_batch(get_cached_model(kind), HOLDOUT), events=extended_data.events)
    after = recommender.recommend(
        user_batch.to_queries(ALL_USERS, get_cached_model(kind).reference_time),
        3,
        ListRules(),
        ~recommender.catalog.hidden,
    )
    before = recommend_for_users(get_cached_model(kind), n=3)
    assert (
        np.array(extended_data.items.keys)[after.items].tolist()
        == np.array(DATA.items.keys)[before.items].tolist()
    )


@parametrize_all_models
def test_serialization_round_trip_preserves_lists(kind):
    before, after = (
        recommend_for_users(get_cached_model(kind)),
        recommend_for_users(FittedModel.from_bytes(get_cached_model(kind).to_bytes())),
    )
    np.testing.assert_array_equal(before.items, after.items)
    np.testing.assert_array_equal(before.scores, after.scores)


@parametrize_all_models
def test_serialized_model_contains_no_user_id(kind):
    assert b"u0-17" not in get_cached_model(kind).to_bytes()


@parametrize_all_models
def test_seeded_fit_is_independent_of_thread_count(kind):
    assert fit_model(kind, threads=1).to_bytes() == fit_model(kind, threads=3).to_bytes()


def compute_model_digests():
    return {kind: hashlib.sha256(get_cached_model(kind).to_bytes()).hexdigest() for kind in registry.MODELS}


def test_subprocess_fits_identical_bytes_without_compiling(monkeypatch):
    expected = compute_model_digests()
    monkeypatch.setenv("PYTHONHASHSEED", "123")
    code = f"""
import json, logging, {__name__} as suite
logging.basicConfig(level="INFO")
print(json.dumps(suite.compute_model_digests()))
"""
    process = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True, cwd=datasets.REPOSITORY_ROOT
    )
    assert json.loads(process.stdout) == expected
    assert "Compiling" not in process.stderr


def test_scoring_imports_no_training_library(tmp_path):
    for kind in registry.MODELS:
        (tmp_path / kind).write_bytes(get_cached_model(kind).to_bytes())
    code = """
import pathlib, sys, numpy as np, graphrec.client.core
from graphrec.data.events import Events
from graphrec.models.base import Queries
from graphrec.models.fitted import FittedModel
for path in pathlib.Path(sys.argv[1]).iterdir():
    fitted_model = FittedModel.from_bytes(path.read_bytes())
    fitted_model.model.score(Queries(Events.from_items(np.array([0]), len(fitted_model.items))))
print([name for name in ("numba", "polars", "gensim", "sklearn") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True).strip() == "[]"


@parametrize_models_where(lambda model: "learning_rate" in model.settings_class.model_fields)
def test_different_seed_changes_model(kind):
    assert fit_model(kind, seed=1).to_bytes() != get_cached_model(kind).to_bytes()


@parametrize_models_where(lambda model: "learning_rate" in model.settings_class.model_fields)
def test_divergence_error_names_epoch(kind):
    with pytest.raises(GraphRecError, match=r"epoch \d"):
        fit_model(kind, settings={"learning_rate": 1e6})


@parametrize_vector_models
def test_item_without_events_or_attributes_has_no_vector(kind):
    data = DATA.expand_vocabularies(DATA.users, Vocabulary.from_keys([*DATA.items, "zz"]))
    model = fit_model(kind, data).model
    assert model.get_embedded_mask().tolist() == [True] * len(DATA.items) + [False]
    assert (np.linalg.norm(model.get_item_vectors()[:-1], axis=1) > 0).all()


@parametrize_vector_models
def test_item_similarity_is_cosine(kind):
    vectors = get_cached_model(kind).model.get_item_vectors().astype(float)
    unit_vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    np.testing.assert_allclose(
        get_cached_model(kind).model.score_similar_items(np.array([3]))[0, 4:],
        unit_vectors[4:] @ unit_vectors[3],
        atol=1e-6,
    )


@parametrize_models_where(lambda model: issubclass(model, SupportsColdStart))
def test_cold_item_is_nearest_to_items_with_same_attributes(kind):
    extended_data = DATA.expand_vocabularies(DATA.users, Vocabulary.from_keys([*DATA.items, "new", "odd"]))
    item_attributes = [
        ("new", "city", "city2"),
        ("new", "size", "small"),
        ("new", "brand", "unseen"),
        ("odd", "brand", "unseen"),
    ]
    source = InMemoryCatalogSource(Popularity(extended_data.popularity), attributes=item_attributes)
    recommender = Recommender(
        get_cached_model(kind), replace(Catalog.from_dataset(extended_data), source=source)
    )
    new_item, unknown_item = extended_data.items.get_indices(["new", "odd"])
    assert recommender.is_attribute_only(np.array([new_item, unknown_item, 0])).tolist() == [
        True,
        False,
        False,
    ]
    assert recommender.lacks_vector(np.array([new_item, unknown_item, 0])).tolist() == [False, True, False]
    nearest = recommender.find_similar(np.array([new_item]), 3, ~recommender.catalog.hidden).items[0]
    assert all(extended_data.items[item].startswith("i2-") for item in nearest)


@parametrize_all_models
def test_minimal_datasets_fit_or_raise_one_line_error(kind):
    minimal_datasets = [
        datasets.build_history_dataset(datasets.NESTED_HISTORIES),
        Dataset.from_columns(["1"], ["1"]),
        Dataset.from_columns(links=[("A", "B", "link", 1.0, False)]),
    ]
    for data in minimal_datasets:
        try:
            fitted_model = fit_model(kind, data)
        except GraphRecError as error:
            assert "\n" not in str(error)  # noqa: PT017
            continue
        result = recommend_for_items(fitted_model, data, [data.items[0]])
        assert sorted(result.items[result.items >= 0]) == list(range(1, len(data.items)))


@parametrize_all_models
def test_every_progress_phase_reaches_its_total(kind):
    phases = []

    @contextmanager
    def record_phase(label, total, unit):
        counts = []
        yield counts.append
        phases.append((label, total, sum(counts)))

    token = progress.progress_display_factory.set(record_phase)
    try:
        fit_model(kind)
    finally:
        progress.progress_display_factory.reset(token)
    assert [phase for phase in phases if phase[1] not in (None, phase[2])] == []


@parametrize_all_models
def test_settings_are_strict_and_described(kind):
    with pytest.raises(UsageError, match="Unknown setting 'dimm'"):
        registry.create_model(kind, {"dimm": 3})
    assert all(row["description"] for row in registry.describe_models(kind))
    json.dumps(registry.describe_models(kind))


# Item pair -> Adamic/Adar, Swing with w = 1, and Swing with w = 1 / sqrt(items). 0 means unscored.
WORKED_EXAMPLE_SCORES = {
    "AB": (3.074282, 11 / 12, 0.326103),
    "AC": (1.631587, 1 / 4, 0.072169),
    "AD": (0.721348, 0, 0),
    "AE": (0, 0, 0),
    "BC": (1.631587, 1 / 4, 0.072169),
    "BD": (0.721348, 0, 0),
    "BE": (1.442695, 0, 0),
    "CD": (1.631587, 1 / 3, 0.096225),
    "CE": (0.910239, 0, 0),
    "DE": (0.910239, 0, 0),
}


@pytest.mark.parametrize(
    ("column", "kind", "settings"), [(0, "adamic-adar", {}), (1, "swing", {"beta": 0}), (2, "swing", {})]
)
def test_worked_example_scores_ignore_repeated_events(column, kind, settings):
    for histories in (datasets.EXAMPLE_HISTORIES, datasets.EXAMPLE_HISTORIES | {"u1": "ABCAAAAA"}):
        scores = (
            fit_model(kind, datasets.build_history_dataset(histories), settings)
            .model.score_similar_items(np.arange(5))
            .toarray()
        )
        for pair, expected in WORKED_EXAMPLE_SCORES.items():
            first, second = ("ABCDE".index(item) for item in pair)
            assert scores[first, second] == pytest.approx(expected[column], abs=1e-6)
            assert scores[second, first] == pytest.approx(expected[column], abs=1e-6)
        assert not scores.diagonal().any()
