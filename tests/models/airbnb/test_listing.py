from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.errors import GraphRecError
from graphrec.models.airbnb.listing.cold_start import ListingFeatures, find_neighbor_listings
from graphrec.models.airbnb.listing.model import ListingEmbedding
from graphrec.models.airbnb.listing.sessions import build_session_corpus
from graphrec.models.airbnb.settings import ListingSettings
from graphrec.models.base import Queries, Run
from graphrec.models.embedding import trainer
from graphrec.models.embedding.vectors import normalize_rows
from graphrec.models.fitted import apply_event_settings
from tests import datasets

EVENT_TYPES_BY_PREFIX = {"?": "impression", "!": "book"}
DEGREES_PER_KM = 1 / 111.195  # of latitude


def parse_sessions(*sessions, **dataset_options):
    """Return one user's sessions. `?A` is an impression, `!A` a booking, and `A:3` a click with 3 seconds of dwell."""
    tokens = [(f"s{n}", token) for n, text in enumerate(sessions) for token in text.split()]
    return Dataset.from_columns(
        ["u"] * len(tokens),
        [token.lstrip("?!").partition(":")[0] for _, token in tokens],
        session=[session for session, _ in tokens],
        type=[EVENT_TYPES_BY_PREFIX.get(token[0], "click") for _, token in tokens],
        passed=[token[0] == "?" for _, token in tokens],
        dwell=[float(token.partition(":")[2] or "nan") for _, token in tokens],
        **dataset_options,
    )


def count_sentences(data, oversample=1, **settings):
    """Count an epoch's sentences, each as its items and the total weight of each extra item."""
    settings = ListingSettings.parse(settings | {"oversample": oversample})
    corpus, items = build_session_corpus(
        apply_event_settings(settings.events, data).events, ["book"], settings, 0
    )
    sentences = corpus.generate_sentences(0, 0, len(corpus))
    names = np.array(data.items.keys)[items]
    counts = Counter()
    for s in range(len(corpus)):
        extras = Counter()
        for entry in range(*sentences.extra_indptr[s : s + 2]) if len(sentences.extra_tokens) else ():
            extras[names[sentences.extra_tokens[entry]]] += sentences.extra_weights[entry]
        counts[
            "".join(names[sentences.tokens[slice(*sentences.indptr[s : s + 2])]]), *sorted(extras.items())
        ] += 1
    return counts


def fit_model(data, **settings):
    model = ListingEmbedding(ListingSettings.parse(settings))
    model.fit(data, Run())
    return model


def test_sentences_exclude_brief_clicks_repeats_and_single_click_sessions():
    data = parse_sessions("A A B:2 C:60 A", "D", "B !C:1", "D:1 E:1")
    assert count_sentences(data, min_dwell=30, booked_context=0) == {("ACA",): 1, ("BC",): 1}
    assert set(count_sentences(data, min_dwell=0, booked_context=0)) == {("ABCA",), ("BC",), ("DE",)}
    assert set(count_sentences(data, min_dwell=30, booked_context=0, sessions=False)) == {("ACADBC",)}


def test_booked_and_skipped_terms_are_weighted_and_optional():
    data = parse_sessions("?A ?B ?C A B !B", "C D")
    assert count_sentences(data, booked_context=2, skipped_negatives=0.5, oversample=5) == {
        ("AB", ("B", 2), ("C", -0.5)): 5,
        ("CD",): 1,
    }
    assert count_sentences(data, booked_context=0, skipped_negatives=0) == {("AB",): 1, ("CD",): 1}


def test_sessions_are_repeated_by_event_weight_at_least_once():
    data = parse_sessions("!A !B", "C D", "E F")
    counts = count_sentences(data, booked_context=0, **{"events.weights": "book:1000"})
    assert counts == {("AB",): 3, ("CD",): 1, ("EF",): 1}


def test_histories_replace_single_item_sessions():
    assert set(count_sentences(parse_sessions("A", "B", "C"))) == {("ABC",)}
    with pytest.raises(GraphRecError, match="No session has clicks on two items"):
        fit_model(parse_sessions("A", "B", "C"), sessions=True)


def test_long_session_has_bounded_extras_and_embeds_every_item():
    data = parse_sessions(
        " ".join(f"?y{n} x{n} !x{n}" for n in range(12_000)), " ".join(f"y{n}" for n in range(12_000))
    )
    corpus, _ = build_session_corpus(data.events, ["book"], ListingSettings(oversample=1), 0)
    assert len(corpus.generate_sentences(0, 0, len(corpus)).extra_tokens) == 5
    model = fit_model(data, epochs=1, dim=8)
    assert model.get_embedded_mask().all()
    assert np.isfinite(model.vectors).all()


def test_booked_context_increases_similarity_beyond_window():
    data = parse_sessions(*(f"a{n} x y z w !b{n}" for n in range(8) for _ in range(20)))

    def compute_mean_similarity(weight):
        vectors = normalize_rows(fit_model(data, booked_context=weight, window=1).vectors)
        return np.einsum("ij,ij->", vectors[:8], vectors[8:16]) / 8

    assert compute_mean_similarity(1) > compute_mean_similarity(0) + 0.1


def test_market_negatives_use_market_pools_and_are_optional(monkeypatch):
    data, samplings = datasets.PlantedClusters().to_dataset(), []
    monkeypatch.setattr(trainer.SkipGramTrainer, "fit", lambda self, tables: samplings.append(self.sampling))
    for settings in ({"market_negatives": 3}, {"market_negatives": 0}, {"market": "none"}):
        fit_model(data, **settings)
    assert [sampling.local_negatives for sampling in samplings] == [3, 0, 0]
    assert samplings[0].local_distribution.pool_indices.tolist() == np.repeat(range(4), 12).tolist()


def test_cohesion_increases_similarity_only_within_market():
    data = parse_sessions("A B", "C D", "E F", item_attributes=[(item, "city", "x") for item in "AC"])
    without_cohesion, with_cohesion = (
        fit_model(data, cohesion=weight).score_similar_items(np.arange(6)) for weight in (0, 1)
    )
    assert with_cohesion[0, 2] > without_cohesion[0, 2] + 0.2
    assert with_cohesion[1, 3] == pytest.approx(without_cohesion[1, 3])


def test_tiny_markets_and_single_click_items_have_finite_vectors():
    cities = [("A", "city", "x"), ("new", "city", "x"), ("alone", "city", "empty")]
    data = parse_sessions("A B C", "B C", "D", item_attributes=cities, items=["bare"])
    model = fit_model(data)
    assert [data.items[i] for i in np.flatnonzero(~model.get_embedded_mask())] == ["alone", "bare"]
    assert [data.items[i] for i in np.flatnonzero(model.get_cold_mask())] == ["new"]
    assert np.isfinite(model.vectors).all()
    assert not fit_model(data, neighbors=0).get_cold_mask().any()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"market": "cty"}, "Did you mean 'city'"),
        ({"booking": "book"}, "Unknown event type 'book'"),
        ({"alike": "size,colour"}, "Unknown attribute 'colour'"),
        ({"coordinates": "x,y"}, "Unknown number column 'x'"),
    ],
)
def test_unknown_role_names_are_rejected(settings, message):
    with pytest.raises(GraphRecError, match=message):
        fit_model(datasets.PlantedClusters().to_dataset(), **settings)


def test_cold_listing_is_mean_of_three_nearest_with_same_room_type():
    km_north = {"A": 1, "B": 2, "C": 3, "D": 4, "E": 0.5, "far": 500, "new": 0}
    rooms = [(item, "Room Type", "shared" if item == "E" else "whole") for item in km_north]
    data = parse_sessions("A B C D E", "E C A", item_attributes=rooms)
    locations = {"lat": np.array([*km_north.values()]) * DEGREES_PER_KM, "lng": np.zeros(len(km_north))}
    model = fit_model(replace(data, item_numeric_columns=locations))
    expected = normalize_rows(normalize_rows(model.vectors[:3]).sum(axis=0, keepdims=True))[0]
    np.testing.assert_allclose(model.vectors[6], expected, atol=1e-6)
    assert not model.get_embedded_mask()[5]

    original_vectors = model.vectors.copy()
    updated_model = model.with_catalog(
        data.item_attributes, locations | {"lat": locations["lat"] * [1, 1, 1, 1, 1, 0, 1]}
    )
    np.testing.assert_allclose(updated_model.vectors[5], expected, atol=1e-6)
    np.testing.assert_array_equal(model.vectors, original_vectors)


def find_reference_neighbors(cold, trained, popularity, count, radius):
    for market, attribute_codes, location in zip(*cold, strict=True):
        if np.isfinite(location).all():
            (a, b), (c, d) = np.radians(location), np.radians(trained.locations).T
            sort_keys = (
                2
                * 6371
                * np.arcsin(
                    np.hypot(np.sin((c - a) / 2), np.sqrt(np.cos(a) * np.cos(c)) * np.sin((d - b) / 2))
                )
            )
            is_eligible = sort_keys <= radius
        else:
            sort_keys, is_eligible = -popularity, (trained.market == market) & (market > 0)
        matches = (
            is_eligible & (trained.attribute_codes[:, :n] == attribute_codes[:n]).all(axis=1)
            for n in (2, 1, 0)
        )
        candidates = np.flatnonzero(next((match for match in matches if match.any()), []))
        yield sorted(candidates[np.argsort(sort_keys[candidates], kind="stable")[:count]])


@pytest.mark.parametrize("seed", range(5))
def test_neighbor_listings_match_brute_force_across_date_line(seed):
    rng = np.random.default_rng(seed)

    def generate_listings(count):
        locations = rng.normal((60, 180), 0.3, (count, 2))
        locations[:, 1] = (locations[:, 1] + 180) % 360 - 180
        locations[rng.random(count) < 0.3] = np.nan
        return ListingFeatures(rng.integers(5, size=count), rng.integers(4, size=(count, 2)), locations)

    arguments = generate_listings(60), generate_listings(80), rng.integers(9, size=80), 3, 16
    assert [np.flatnonzero(row).tolist() for row in find_neighbor_listings(*arguments).toarray()] == list(
        find_reference_neighbors(*arguments)
    )


def test_cold_penalty_affects_scores_but_not_similarity():
    data = parse_sessions("A B C", item_attributes=[(item, "city", "x") for item in ("A", "B", "new")])
    queries = Queries(Events.from_items(np.array([0]), 4))
    unpenalized, penalized = (fit_model(data, cold_penalty=penalty) for penalty in (0, 0.5))
    assert (unpenalized.score(queries) - penalized.score(queries))[0] == pytest.approx([0, 0, 0, 0.5])
    np.testing.assert_array_equal(
        unpenalized.score_similar_items(np.array([0])), penalized.score_similar_items(np.array([0]))
    )


def test_priors_are_never_cached_without_cold_penalty():
    model, was_cached = fit_model(parse_sessions("A B", "B C"), epochs=1), []

    class CacheProbe:
        __array_ufunc__ = None  # makes numpy delegate the product to `__rmul__`

        def __rmul__(self, penalty):
            was_cached.append("_item_priors" in vars(model))
            return penalty * np.array([0, 0, 1])

    model.is_cold = CacheProbe()
    prior = model.get_item_factors()[1]
    assert was_cached == [False]
    assert prior[0] - prior[2] == pytest.approx(model.settings.cold_penalty)
