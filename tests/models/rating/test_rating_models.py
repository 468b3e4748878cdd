"""Rating models against reference implementations of their formulas, on simulated ratings."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy.sparse import csr_array

from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.data.splits.holdouts import create_holdout
from graphrec.errors import GraphRecError
from graphrec.evaluate.ratings import evaluate_ratings
from graphrec.kernels.skipgram.sgns import allocate_table
from graphrec.models import checks, registry
from graphrec.models.base import Queries, Run
from graphrec.models.fitted import FittedModel
from graphrec.models.rating import slope_one
from graphrec.recommend.user_batch import UserBatch
from tests import datasets

SOCIAL_KINDS = ["sorec", "social-mf", "social-reg"]
FACTOR_KINDS = ["funk-svd", "bias-svd", *SOCIAL_KINDS]
parametrize_rating_models = pytest.mark.parametrize("kind", ["slope-one", *FACTOR_KINDS])


def build_dataset(ratings, **graph):
    users, items, values = zip(*ratings, strict=True)
    return Dataset.from_columns(users, items, value=values, **graph)


def simulate_ratings(user_count=120, item_count=30, density=0.6):
    """Users rate items of their own index parity higher. Users and items have biases, and friends share a parity."""
    rng = np.random.default_rng(0)
    item_biases, user_biases = rng.normal(0, 0.6, item_count), rng.normal(0, 0.6, user_count)
    ratings = [
        (
            f"u{u:03}",
            f"i{i:02}",
            3 + 0.7 * (-1) ** (u + i) + item_biases[i] + user_biases[u] + rng.normal(0, 0.2),
        )
        for u, i in product(range(user_count), range(item_count))
        if rng.random() < density
    ]
    follows = [
        (f"u{u:03}", f"u{(u + k) % user_count:03}", k) for u in range(user_count) for k in (2, 4) if u % 5
    ]
    return ratings, follows


RATINGS, FOLLOWS = simulate_ratings()
DATA = build_dataset(RATINGS, follows=FOLLOWS)
SMALL_DATA = build_dataset(simulate_ratings(12, 8)[0], follows=simulate_ratings(12, 8)[1])


def fit_model(kind, data=DATA, **settings):
    return FittedModel.fit(kind, registry.create_model(kind, settings), data, Run(threads=1))


def predict_all_ratings(model, queries):
    candidates = csr_array(np.ones((len(queries), queries.events.n_items)))
    return model.predict_ratings(queries, candidates).reshape(candidates.shape)


def to_dense_ratings(data):
    ratings = np.full((len(data.users), len(data.items)), np.nan)
    ratings[data.events.row, data.events.item] = data.events.value
    return ratings


@pytest.mark.parametrize(
    ("kind", "max_rmse_ratio"), [("slope-one", 0.85), *((kind, 0.55) for kind in FACTOR_KINDS)]
)
def test_held_out_rmse_is_well_below_item_mean_baseline(kind, max_rmse_ratio):
    holdout = create_holdout(DATA, "random", 0.8)
    result = evaluate_ratings(fit_model(kind, holdout.train), holdout)
    assert result["rmse"] < max_rmse_ratio * evaluate_ratings(None, holdout)["rmse"]
    assert result["predicted"] == 1


@parametrize_rating_models
def test_predictions_are_invariant_to_affine_rescaling(kind):
    rescaled_data = DATA.with_events(replace(DATA.events, value=250 * DATA.events.value - 1000))
    original, rescaled = (
        predict_all_ratings(fit_model(kind, data).model, Queries(data.events))
        for data in (DATA, rescaled_data)
    )
    np.testing.assert_allclose((rescaled + 1000) / 250, original, atol=1e-3)


@parametrize_rating_models
def test_extreme_outlier_keeps_predictions_finite(kind):
    data = build_dataset([*RATINGS, ("u000", "i00", 1e9)], follows=FOLLOWS)
    assert np.isfinite(predict_all_ratings(fit_model(kind, data).model, Queries(data.events))).all()


@parametrize_rating_models
def test_passed_low_rating_is_still_used(kind):
    passed = DATA.with_events(replace(DATA.events, passed=DATA.events.value < 2))
    before, after = (
        predict_all_ratings(fit_model(kind, data).model, Queries(data.events)) for data in (DATA, passed)
    )
    np.testing.assert_array_equal(before, after)


@parametrize_rating_models
def test_item_with_single_high_rating_is_not_ranked_first(kind):
    data = build_dataset([*RATINGS, *((f"u{u:03}", f"obscure{u}", 6.0) for u in range(10))], follows=FOLLOWS)
    scores = fit_model(kind, data).model.score(Queries(data.events))
    assert (scores[:, :30].min(axis=1) > scores[:, 30:].max(axis=1)).mean() > 0.9
    assert (np.argsort(-scores)[:, :10] < 30).all()


@parametrize_rating_models
def test_score_equals_rating_if_familiar_is_zero(kind):
    model, queries = fit_model(kind, familiar=0).model, Queries(DATA.events)
    np.testing.assert_allclose(model.score(queries), predict_all_ratings(model, queries), atol=1e-5)


@pytest.mark.parametrize("kind", FACTOR_KINDS)
def test_new_user_is_folded_in_from_few_ratings(kind):
    events = Events.from_columns([0] * 6 + [1] * 6, [*range(6)] * 2, (2, 30), value=[5, 1] * 3 + [1, 5] * 3)
    even, odd = predict_all_ratings(fit_model(kind).model, Queries(events))
    assert ((even - odd)[::2] > 0.5).all()
    assert ((odd - even)[1::2] > 0.5).all()


@pytest.mark.parametrize("kind", SOCIAL_KINDS)
def test_user_without_ratings_is_predicted_from_friends(kind):
    data = build_dataset(RATINGS, follows=[*FOLLOWS, ("x", "u000", 1), ("y", "u001", 1), ("z", "u000", -1)])
    queries = UserBatch(data.events, follows=data.follows).to_queries(data.users.get_indices("xyz"), 0)
    model = fit_model(kind, data).model
    even, odd, distrustful = predict_all_ratings(model, queries)
    assert (even - odd)[::2].min() > (even - odd)[1::2].max()
    assert np.isnan(distrustful).all()
    assert np.isfinite(model.score(queries)).all(axis=1).tolist() == [True, True, False]


@pytest.mark.parametrize("kind", SOCIAL_KINDS)
def test_user_with_thousands_of_followers_trains_stably(kind):
    follower_links = [(f"fan{k}", "u000", 1e6) for k in range(3000)]
    assert (
        np.abs(
            fit_model(
                kind, build_dataset(RATINGS, follows=FOLLOWS + follower_links)
            ).model.get_user_vectors()[1]
        ).max()
        < 3
    )


@parametrize_rating_models
def test_missing_or_constant_ratings_error_suggests_alternative(kind):
    with pytest.raises(GraphRecError, match=r"needs ratings.*try (als|sbpr)"):
        fit_model(kind, datasets.build_history_dataset(datasets.NESTED_HISTORIES))
    with pytest.raises(GraphRecError, match=r"all are the same\. Try als"):
        fit_model(kind, build_dataset([("a", "A", 0.1), ("b", "B", 0.1)], follows=[("a", "b", 1)]))


@pytest.mark.parametrize("kind", SOCIAL_KINDS)
def test_missing_user_links_error_suggests_alternative(kind):
    with pytest.raises(GraphRecError, match=r"needs links between users.*try bias-svd"):
        fit_model(kind, build_dataset(RATINGS))


@pytest.mark.parametrize("kind", SOCIAL_KINDS)
def test_only_negative_links_reduce_to_bias_svd(kind):
    data = build_dataset(RATINGS, follows=[("u000", "u001", -1)])
    np.testing.assert_array_equal(
        fit_model(kind, data).model.factors, fit_model("bias-svd", data).model.factors
    )


@parametrize_rating_models
def test_insufficient_memory_raises_before_training(kind, monkeypatch):
    monkeypatch.setattr(checks, "get_free_memory", lambda: 1000)
    with pytest.raises(GraphRecError, match=r"Lower (dim|neighbors)"):
        fit_model(kind)


def reference_deviations(ratings, item):
    """Return each other item's number of raters in common with `item`, and their mean rating difference."""
    differences = ratings[:, [item]] - ratings
    counts = (~np.isnan(differences)).sum(axis=0) * (np.arange(ratings.shape[1]) != item)
    return counts, np.nansum(differences, axis=0) / np.maximum(counts, 1)


@pytest.mark.parametrize("weighted", [True, False])
def test_slope_one_matches_formula(weighted, monkeypatch):
    monkeypatch.setattr(slope_one, "CHUNK_PAIR_COUNT", 20)
    data = build_dataset(simulate_ratings(15, 20, 0.15)[0])
    ratings, expected = to_dense_ratings(data), np.full((len(data.users), len(data.items)), np.nan)
    for user, item in np.ndindex(ratings.shape):
        counts, deviations = reference_deviations(ratings, item)
        if (usable := (counts > 0) & ~np.isnan(ratings[user])).any():
            estimates = (ratings[user] + deviations)[usable]
            expected[user, item] = np.average(estimates, weights=counts[usable] if weighted else None)
    model = fit_model("slope-one", data, shrink=0, weighted=weighted).model
    assert 0 < np.isnan(expected).mean() < 1
    np.testing.assert_allclose(predict_all_ratings(model, Queries(data.events)), expected, atol=1e-4)


def test_slope_one_keeps_items_with_most_common_raters():
    weights = fit_model("slope-one", neighbors=7).model.weights.toarray()
    for item in range(30):
        counts, item_weights = reference_deviations(to_dense_ratings(DATA), item)[0], weights[:, item]
        assert sorted(item_weights[item_weights > 0]) == sorted(counts)[-7:]
        np.testing.assert_array_equal(item_weights[item_weights > 0], counts[item_weights > 0])


def compute_numeric_gradient(loss, point):
    """Return the gradient by central differences, which are exact for a quadratic."""
    gradient = np.zeros(point.shape)
    for index in np.ndindex(point.shape):
        perturbation = np.zeros(point.shape)
        perturbation[index] = 0.01
        gradient[index] = (loss(point + perturbation) - loss(point - perturbation)) / 0.02
    return gradient


def reference_rating_loss(model, ratings, users, items):
    """The loss as documented. A row of `users` or `items` is the factors and then the bias."""
    settings, z_scores = model.settings, (ratings - model.mean) / model.standard_deviation
    loss = np.nansum((z_scores - users[:, :-1] @ items[:, :-1].T - users[:, -1:] - items[:, -1]) ** 2)
    for rows, counts in ((users, np.isfinite(ratings).sum(1)), (items, np.isfinite(ratings).sum(0))):
        loss += (settings.penalty * counts + settings.shrink) @ (rows[:, :-1] ** 2).sum(
            1
        ) + settings.bias_shrink * (rows[:, -1] ** 2).sum()
    return loss


def test_training_and_fold_in_reach_zero_gradient():
    model = fit_model("bias-svd", SMALL_DATA, dim=2, shrink=1, epochs=1500, learning_rate=0.03).model
    queries, ratings = Queries(SMALL_DATA.events), to_dense_ratings(SMALL_DATA)
    vectors = model.fold_in(queries)
    users = np.column_stack(
        (
            vectors,
            model.compute_user_biases(
                model.get_residual_ratings(queries), vectors, model.compute_prior(queries)
            ),
        )
    )
    items = np.column_stack((model.factors, model.bias)).astype(float)
    assert np.abs(model.factors).max() > 0.3
    assert (
        np.abs(
            compute_numeric_gradient(
                lambda parameters: reference_rating_loss(model, ratings, parameters, items), users
            )
        ).max()
        < 1e-4
    )
    assert (
        np.abs(
            compute_numeric_gradient(
                lambda parameters: reference_rating_loss(model, ratings, users, parameters), items
            )
        ).max()
        < 0.05
    )


def reference_social_mf_loss(users, trust, ratings):
    return sum(
        ((vector - row @ users / row.sum()) ** 2).sum()
        for vector, row in zip(users, trust, strict=True)
        if row.any()
    )


def reference_social_reg_loss(users, trust, ratings):
    centered, loss = ratings - np.nanmean(ratings, axis=1, keepdims=True), 0
    for u, v in zip(*trust.nonzero(), strict=True):
        a, b = centered[[u, v]][:, ~np.isnan(centered[u] + centered[v])]
        pearson = a @ b / np.sqrt((a @ a) * (b @ b)) if len(a) else 0
        loss += trust[u, v] / trust[u].max() * (1 + pearson) / 2 * ((users[u] - users[v]) ** 2).sum()
    return loss


@pytest.mark.parametrize(
    ("kind", "reference_loss"),
    [("social-mf", reference_social_mf_loss), ("social-reg", reference_social_reg_loss)],
)
def test_social_step_follows_loss_gradient(kind, reference_loss):
    model, rng = fit_model(kind, SMALL_DATA, dim=2, social=1.5).model, np.random.default_rng(0)
    trust, ratings, users = (
        SMALL_DATA.follows.toarray(),
        to_dense_ratings(SMALL_DATA),
        rng.normal(size=(12, 4)),
    )
    updated = users.copy()
    model.create_social_step(model.get_standardized_ratings(SMALL_DATA.events), SMALL_DATA, rng)(
        updated, 1e-6
    )
    expected = compute_numeric_gradient(
        lambda parameters: 1.5 * reference_loss(parameters[:, :3], trust, ratings) / 2, users
    )
    np.testing.assert_allclose((users - updated) / 1e-6, expected, atol=1e-3)


def test_sorec_factorizes_link_confidence():
    """Without regularization p_u.z_v equals its target, so two followers of one user have the targets' ratio."""
    data = build_dataset(
        [("a", "A", 1), ("b", "A", 2)], follows=[("a", "x", 1), ("b", "x", 1), ("b", "y", 1), ("b", "z", 1)]
    )
    model, users = fit_model("sorec", data, dim=1, shrink=1e-6, social=1).model, allocate_table(5, 3)
    users[:, 0] = 1
    step = model.create_social_step(
        model.get_standardized_ratings(data.events), data, np.random.default_rng(0)
    )
    for _ in range(300):
        step(users, 0.1)
    assert users[0, 0] / users[1, 0] == pytest.approx(np.sqrt(2 / 3) / np.sqrt(2 / 5), rel=1e-3)
    assert not users[:, 1:].any()


@parametrize_rating_models
def test_impression_position_is_not_a_rating(kind):
    users, items, values = zip(*RATINGS, ("u000", "i00", 25), strict=True)
    is_impression = [False] * len(RATINGS) + [True]
    types = ["impression" if flag else "" for flag in is_impression]
    data = Dataset.from_columns(users, items, value=values, type=types, passed=is_impression, follows=FOLLOWS)
    assert fit_model(kind, data).to_bytes() == fit_model(kind).to_bytes()
    with pytest.raises(GraphRecError, match="needs ratings"):
        fit_model(kind, data.with_events(data.events.filter_by_mask(data.events.passed)))


def test_mixed_ratings_and_quantities_require_event_types():
    data = Dataset.from_columns(
        list("uuvv"), list("ABAB"), value=[5, 2, 4, 40], type=["rate", "rate", "", "buy"]
    )
    with pytest.raises(GraphRecError, match=r"values of buy events.*events\.types=rate\."):
        FittedModel.fit("bias-svd", registry.create_model("bias-svd"), data, Run())
    fitted_model = FittedModel.fit(
        "bias-svd", registry.create_model("bias-svd", {"events.types": "rate"}), data, Run()
    )
    assert (fitted_model.rating_scale.low, fitted_model.rating_scale.high) == (2, 5)


@pytest.mark.parametrize(
    ("kind", "rating_settings"),
    [
        ("item-cf", {"similarity": "pearson"}),
        ("user-cf", {"similarity": "pearson"}),
        ("pure-svd", {"fill": "mean"}),
    ],
)
def test_other_models_do_not_predict_ratings_from_quantities(kind, rating_settings):
    data = Dataset.from_columns(
        list("uuvv"), list("ABAB"), value=[5, 2, 4, 40], type=["rate", "rate", "rate", "buy"]
    )
    assert FittedModel.fit(kind, registry.create_model(kind), data, Run()).rating_scale is None
    with pytest.raises(GraphRecError, match="values of buy events"):
        FittedModel.fit(kind, registry.create_model(kind, rating_settings), data, Run())
