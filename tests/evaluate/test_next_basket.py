"""The basket split, target event types in every split, and the guard's comparison of repeat lists."""

import numpy as np
import pytest

from graphrec.data.dataset import Dataset
from graphrec.data.splits.holdouts import create_holdout, create_holdouts
from graphrec.errors import UsageError
from graphrec.evaluate import ranking, regression_check
from graphrec.models import registry
from graphrec.models.base import Run
from graphrec.models.fitted import FittedModel
from tests.basket_data import DAY_MS, build_basket_rows, build_dataset, generate_baskets
from tests.evaluate.test_holdouts import describe_queries


def fit_model(kind, data, settings=None):
    return FittedModel.fit(kind, registry.create_model(kind, settings), data, Run())


def test_untimed_split_holds_out_last_basket_with_repeats():
    data = Dataset.from_columns("uuuuuvv", "ABCADAB", session=["9", "9", "10", "11", "11", "1", "1"])
    holdout = create_holdout(data, "basket")
    assert describe_queries(holdout) == [("u", "ABC", "AD")]
    assert np.diff(holdout.train.events.indptr).tolist() == [3, 2]
    with pytest.raises(UsageError, match="requires timestamps"):
        create_holdouts(data, "basket", window_count=2)


def test_timed_split_holds_out_first_basket_that_begins_after_cut():
    days = [0, 1, 3, 4, 4, 5, 0, 3]
    data = Dataset.from_columns("uuuuuuvw", "ABCADEAB", time=np.multiply(days, DAY_MS), session="abbccdef")
    holdout = create_holdout(data, "basket", "1970-01-03")
    assert describe_queries(holdout) == [("u", "AB", "AD")]
    assert (holdout.train.events.last_time, holdout.cold_user_count) == (DAY_MS, 1)


def test_basket_targets_omit_banned_and_returned_items():
    data = Dataset.from_columns(
        "uuuu", "ABAB", type=["buy", "dislike", "buy", "buy"], passed=[0, 1, 0, 0], session="aabb"
    )
    assert describe_queries(create_holdout(data, "basket")) == [("u", "AB", "A")]


@pytest.mark.parametrize(
    ("split", "expected"),
    [("time", ("u", "ABC", "B")), ("last", ("u", "ABCA", "B")), ("basket", ("u", "ABC", "AB"))],
)
def test_only_target_events_are_tested_and_viewed_items_count(split, expected):
    data = Dataset.from_columns(
        "uuuuuuvv",
        "ABCABDAB",
        type=["buy", "view", "view", "buy", "buy", "view", "view", "view"],
        time=np.multiply([0, 0, 0, 5, 5, 6, 0, 6], DAY_MS),
    )
    holdout = create_holdout(data, split, "1970-01-03", target=("buy",))
    assert describe_queries(holdout) == [expected]
    assert holdout.description.endswith(", target buy")


def test_repeats_and_new_items_are_reported_apart():
    data = Dataset.from_columns("uuuuuvvvvww", "ABABCABCDAA", session="aabbbccddef")
    holdout = create_holdout(data, "basket")
    assert describe_queries(holdout) == [("u", "AB", "ABC"), ("v", "AB", "CD"), ("w", "A", "A")]
    result = ranking.summarize_metrics(np.array([[0, 2], [1, 3], [0, -1]]), holdout)
    assert result["repeat_recall@2"] == pytest.approx((1 / 2 + 1) / 2)
    assert result["new_recall@2"] == pytest.approx((1 + 1 / 2) / 2)
    assert result["repeat_fraction"] == pytest.approx(3 / 5)


@pytest.mark.parametrize("has_times", [True, False])
def test_guard_rejects_model_that_is_worse_only_on_repeats(has_times):
    data = build_dataset(build_basket_rows(generate_baskets(300), has_times))
    live_model = fit_model("tifu-knn", data)

    def compare_with(kind, settings=None):
        new_model = fit_model(kind, data, settings)
        return regression_check.compare_versions(live_model, len(data.events), new_model, data, Run())

    comparison = compare_with("popular")
    assert (comparison.is_regression, comparison.includes_repeats) == (True, True)
    assert not compare_with("tifu-knn", {"alpha": 0.3}).is_regression
