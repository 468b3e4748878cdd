"""`repeat-ranker`, its validation folds, and the lists with repeats or a target that ensembles build with it."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from graphrec.automl.model_search import search_models
from graphrec.data.baskets import get_basket_ranks
from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.data.purchases import Purchases, compute_repeat_fraction
from graphrec.data.splits.holdouts import create_holdout
from graphrec.data.splits.repeat_folds import create_repeat_folds
from graphrec.evaluate.ranking import evaluate_ranking, generate_ranked_lists
from graphrec.models import registry
from graphrec.models.base import Queries, Run
from graphrec.models.ensemble.auto import AutoSettings
from graphrec.models.fitted import FittedModel
from graphrec.models.ltr.repeats import history_features
from tests import datasets

DAY_MS, HOUR_MS = 86_400_000, 3_600_000
RUN = Run(threads=1)
BLEND_SETTINGS = {"models": "rp3beta:4,popular", "learn_repeats": True, "each.repeat-ranker.cases": 1500}


@cache
def build_grocery_dataset(has_times=True):
    """Simulate weekly baskets. Each of a user's 24 staples is bought every 2 to 4 weeks, and other items once."""
    rng, rows = np.random.default_rng(0), []
    for user in range(120):
        staples, phases = rng.permutation(60)[:24], rng.integers(12, size=24)
        for week in range(16):
            items = [*staples[(week + phases) % (2 + staples % 3) == 0], 60 + rng.integers(200)]
            time = datasets.START_TIME + week * 7 * DAY_MS + user
            rows += [(f"u{user}", f"i{item}", f"b{week}", time) for item in rng.permutation(items)]
    users, items, sessions, timestamps = zip(*rows, strict=True)
    return Dataset.from_columns(users, items, session=sessions, time=timestamps if has_times else None)


@cache
def build_funnel_dataset():
    """Simulate a view a day. A user buys half of the viewed items with an even index a few days later."""
    rng, rows = np.random.default_rng(0), []
    for user in range(150):
        for day, item in enumerate(rng.permutation(200)[:40]):
            time = datasets.START_TIME + day * DAY_MS + user
            rows.append((f"u{user}", f"i{item}", "view", time))
            if item % 2 == 0 and day < 36 and rng.random() < 0.5:
                rows.append((f"u{user}", f"i{item}", "buy", time + 4 * DAY_MS + HOUR_MS))
    users, items, types, timestamps = zip(*rows, strict=True)
    return Dataset.from_columns(users, items, type=types, time=timestamps)


def fit_model(kind, settings, data):
    return FittedModel.fit(kind, registry.create_model(kind, settings), data, RUN)


@cache
def fit_blend(has_times=True):
    holdout = create_holdout(build_grocery_dataset(has_times), "basket")
    return fit_model("blend", BLEND_SETTINGS, holdout.train), holdout


def test_history_features_match_reference_implementation():
    rng = np.random.default_rng(0)
    events = Events.from_columns(
        rng.choice([0, 2, 3], 150),
        rng.integers(8, size=150),
        (5, 8),
        time=rng.integers(12, size=150) * DAY_MS,
    )
    purchases = Purchases.from_events(events, HOUR_MS)
    actual = history_features.compute_basket_features(purchases)[0]
    actual |= history_features.compute_time_features(purchases, np.full(5, 20 * DAY_MS))[0]
    pairs = sorted(set(zip(events.row.tolist(), events.item.tolist(), strict=True)))
    assert len(actual["purchase_count"]) == len(pairs)
    for index, (row, item) in enumerate(pairs):
        basket_days = sorted(set(events.time[events.row == row] // DAY_MS), reverse=True)
        item_days = events.time[(events.row == row) & (events.item == item)] // DAY_MS
        ranks = sorted({basket_days.index(day) for day in item_days})
        expected = {
            "purchase_count": len(ranks),
            "event_count": len(item_days),
            "frequency": sum(0.85**rank for rank in ranks) / sum(0.85 ** np.arange(len(basket_days))),
            "baskets_since_last": ranks[0] + 1,
            "last_interval_baskets": ranks[:2][-1] - ranks[0],
            "days_since_last": 20 - item_days.max(),
            "mean_interval_days": np.ptp(item_days) / max(len(ranks) - 1, 1),
        }
        assert {name: actual[name][index] for name in expected} == pytest.approx(expected, rel=1e-4)


def test_repeat_fraction_ignores_repeats_within_basket():
    data = Dataset.from_columns(
        ["u"] * 6, "AABACD", session="111222", type=["view"] * 3 + ["buy"] * 2 + ["view"]
    )
    assert compute_repeat_fraction(data.events, HOUR_MS) == pytest.approx(1 / 3)
    assert compute_repeat_fraction(data.events, HOUR_MS, ("buy",)) == pytest.approx(1 / 2)


@pytest.mark.parametrize("has_times", [True, False])
def test_fold_targets_are_next_basket_and_absent_from_training_data(has_times):
    data = build_grocery_dataset(has_times)
    events, ranks = data.events, get_basket_ranks(data.events, HOUR_MS)
    folds = list(
        create_repeat_folds(
            data, has_times=has_times, target=None, gap_ms=HOUR_MS, max_query_count=20, seed=0
        )
    )
    assert [len(fold) for fold in folds] == [20] * (7 if has_times else 3)
    for fold in folds:
        for query, end in enumerate(fold.history_ends):
            is_target = (events.row == events.row[end]) & (ranks == ranks[end - 1] - 1)
            assert set(fold.targets[[query]].indices) == set(events.item[is_target])
            assert not np.isin(events.order[is_target], fold.train_data.events.order).any()
            assert events.time[end - 1] <= fold.query_times[query] <= events.time[end]


@pytest.mark.parametrize("has_times", [True, False])
def test_repeat_lists_learn_purchase_intervals(has_times):
    blend, holdout = fit_blend(has_times)
    frequency = fit_model("frequency", {}, holdout.train)
    assert evaluate_ranking(blend, holdout)["ndcg@10"] > 1.5 * evaluate_ranking(frequency, holdout)["ndcg@10"]


def test_lists_without_repeats_do_not_depend_on_repeat_ranker():
    blend, holdout = fit_blend()
    plain_blend = fit_model("blend", {"models": BLEND_SETTINGS["models"]}, holdout.train)
    assert (blend.model.serves_repeats, plain_blend.model.serves_repeats) == (True, False)
    queries = Queries(holdout.histories)
    np.testing.assert_array_equal(blend.score(queries), plain_blend.score(queries))


def test_repeat_scores_are_independent_of_serialization_batching_and_retrieval():
    blend, holdout = fit_blend()
    queries = Queries(holdout.histories.select_rows(np.arange(6)), allows_repeats=True)
    scores, loaded = blend.score(queries), FittedModel.from_bytes(blend.to_bytes()).model
    query = queries.select_rows(np.array([4]))
    np.testing.assert_allclose(loaded.score(query)[0], scores[4], rtol=1e-4)
    history = query.events.distinct.item
    only_repeat_scores = loaded.score(replace(query, only_repeats=True)).toarray()[0]
    np.testing.assert_allclose(only_repeat_scores[history], scores[4, history], rtol=1e-4)
    np.testing.assert_allclose(loaded.score_candidate_pool(queries).toarray(), scores.clip(0), atol=1e-5)
    assert np.isfinite(np.delete(scores[4], history)).sum() > 100  # new items beyond the repeat ranker's


def test_repeat_is_attributed_to_itself():
    blend, holdout = fit_blend()
    query = Queries(holdout.histories.select_rows(np.array([0])), allows_repeats=True)
    scores, history = blend.score(query)[0], query.events.distinct.item
    items = np.array(
        [scores.argmax(), np.where(np.isin(np.arange(len(scores)), history), 0, scores).argmax()]
    )
    member_contributions = blend.model.get_member_contributions(query, items)
    np.testing.assert_allclose(sum(member_contributions.values()), scores[items], rtol=1e-5)
    np.testing.assert_allclose(member_contributions["repeats"], [scores[items[0]], 0], rtol=1e-5)
    contributions = blend.model.compute_contributions(query, items)
    np.testing.assert_allclose(contributions[0], scores[items[0]] * (history == items[0]), rtol=1e-5)
    assert contributions[1].sum() == pytest.approx(member_contributions["rp3beta"][1])


def test_target_ranks_viewed_items_by_purchase_rate():
    holdout = create_holdout(build_funnel_dataset(), target=("buy",))
    blend = fit_model("blend", BLEND_SETTINGS | {"events.target": "buy"}, holdout.train)
    top_items = generate_ranked_lists(blend, holdout)[:, 0]
    assert holdout.histories.has_pairs(holdout.users, top_items).mean() > 0.95
    assert np.mean([int(holdout.train.items[item][1:]) % 2 == 0 for item in top_items]) > 0.9
    assert evaluate_ranking(blend, holdout)["ndcg@10"] > 0.6


@pytest.mark.parametrize(("baskets", "serves_repeats"), [("ABACAD", True), ("ABCDEF", False)])
def test_auto_ranks_repeats_of_small_log_by_frequency(baskets, serves_repeats):
    data = Dataset.from_columns(["u"] * 6 + ["v"] * 2, [*baskets, "B", "X"], session="11223311")
    model = search_models(AutoSettings(), data, RUN).fitted_model.model
    assert model.serves_repeats == serves_repeats
    scores = model.score(Queries(data.events, allows_repeats=True))[0]
    assert not serves_repeats or data.items[scores.argmax()] == "A"


def test_one_auto_version_serves_repeats_and_new_items(g):
    baskets = [
        (f"u{user}", f"b{week}", item)
        for user in range(12)
        for week in range(5)
        for item in ("milk", f"snack{(user + week) % 9}", *["bun", "sausage"] * (user < 6 and week == 4))
    ]
    items = [{"item": item, "aisle": item.rstrip("0123456789")} for item in {row[2] for row in baskets}]
    g.ingest([dict(zip(("user", "session", "item"), row, strict=True)) for row in baskets], items=items)
    g.train()
    g.upsert_items([{"item": "new bun", "aisle": "bun"}])
    assert g.recommend("u7", repeats=True)[0].item == "milk"
    assert {row.item for row in g.recommend("u7", only_repeats=True)} == {
        item for user, _, item in baskets if user == "u7"
    }
    assert "milk" not in {row.item for row in g.recommend("u7")}
    assert {"bun", "sausage"} & {row.item for row in g.recommend(items=["new bun"], n=3)}
    assert g.similar("new bun")[0].item == "bun"
    assert {row.item: row.source for row in g.recommend("u0")}["new bun"] != "fallback"
    assert g.explain("u7", "milk", repeats=True)["remainder"] == pytest.approx(0, abs=1e-6)
