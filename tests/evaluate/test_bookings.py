"""Evaluation of the booked item's rank."""

from dataclasses import replace

import pytest

from graphrec.data import times
from graphrec.data.dataset import Dataset
from graphrec.errors import GraphRecError, UsageError
from graphrec.evaluate.bookings import (
    MAX_CLICK_COUNT,
    compute_booking_ranks,
    evaluate_bookings,
    hold_out_bookings,
)
from graphrec.evaluate.point_in_time import PointInTimeQueries
from graphrec.models import registry
from graphrec.models.base import Run
from graphrec.models.fitted import FittedModel

CUT = "2024-01-02"
EVENT_TYPE_BY_PREFIX = {"": "click", "?": "impression", "!": "book"}
# A has four users, B three, C two and D one. E and F have none.
TRAIN_HISTORIES = {"p1": "A B C D", "p2": "A B C", "p3": "A B", "p4": "A"}


def build_dataset(test_histories, train_histories=TRAIN_HISTORIES):
    """`?A` is an impression of A, `A` a click and `!A` a booking. Each user has one session."""
    rows = [
        (
            user,
            token.lstrip("?!"),
            times.parse_timestamp(CUT) + start + step,
            EVENT_TYPE_BY_PREFIX[token[0] if token[0] in "?!" else ""],
        )
        for start, histories in ((-1000, train_histories), (0, test_histories))
        for user, tokens in histories.items()
        for step, token in enumerate(tokens.split())
    ]
    user, item, time, kind = zip(*rows, strict=True)
    return Dataset.from_columns(
        user, item, time=time, type=kind, passed=[name == "impression" for name in kind]
    )


def fit_model(holdout, kind="popular"):
    return FittedModel.fit(kind, registry.create_model(kind), holdout.train, Run())


def get_ranks_and_candidate_counts(test_histories, kind="popular"):
    [holdout] = hold_out_bookings(build_dataset(test_histories), "book", CUT)
    return [column.tolist() for column in compute_booking_ranks(fit_model(holdout, kind), holdout)]


def test_candidates_are_impressions_not_yet_clicked():
    assert get_ranks_and_candidate_counts({"u": "?A ?B ?C ?E A A B C E !C ?D"}) == [[2, 1], [3, 2]]


def test_ties_get_average_rank_and_unscored_items_use_popularity():
    assert get_ranks_and_candidate_counts({"u": "?A ?B ?E ?F A !E"})[0] == [2.5]
    assert get_ranks_and_candidate_counts({"u": "?A ?B ?C ?D ?E E !C"}, "swing")[0] == [3]


def test_candidates_are_all_items_only_if_no_session_has_impressions():
    assert get_ranks_and_candidate_counts({"u": "B !D"}) == [[3], [3]]
    assert get_ranks_and_candidate_counts({"u": "B !D", "v": "?A ?D B !D"}) == [[2], [2]]


def test_query_history_ends_at_click():
    data = build_dataset({"p4": "?C B D C !C"})
    data = data.with_events(
        replace(data.events, session=(data.events.time >= times.parse_timestamp(CUT)).astype("int32"))
    )
    [holdout] = hold_out_bookings(data, "Book", CUT)
    point_in_time = PointInTimeQueries(fit_model(holdout), holdout.train, holdout.events)
    histories = next(
        point_in_time.iterate_batches(data.events.row[holdout.click_positions], holdout.click_positions + 1)
    )[1].events.positive
    assert [[data.items[i] for i in histories.item[histories.row == query]] for query in (0, 1)] == [
        list("AB"),
        list("ABD"),
    ]
    assert len(holdout.train.events) == 10


def test_session_started_before_cut_is_excluded():
    [holdout] = hold_out_bookings(build_dataset({"p4": "B !C", "u": "B !D"}), "book", CUT)
    assert [holdout.train.users[row] for row in holdout.events.row[holdout.click_positions]] == ["u"]


def test_metrics_weight_bookings_equally():
    [holdout] = hold_out_bookings(
        build_dataset({"u": "?A ?B ?C A B !C", "v": "?A ?B ?C ?D A !D"}), "book", CUT
    )
    result = evaluate_bookings(fit_model(holdout), holdout)
    assert (result["rank"], result["bookings"]) == ((1.5 + 3) / 2, 2)
    assert result["mrr"] == pytest.approx((0.75 + 1 / 3) / 2)
    assert [tuple(row.values()) for row in result["by_clicks_left"]] == [(1, 2, 2), (2, 1, 2)]


def test_long_session_uses_last_clicks_for_any_batch_size(monkeypatch):
    test_histories = {"u": " ".join(f"x{n}" for n in range(100)) + " !D"}
    expected = get_ranks_and_candidate_counts(test_histories)
    assert expected[1] == list(range(4 + MAX_CLICK_COUNT - 1, 3, -1))
    monkeypatch.setattr("graphrec.data.slates.MAX_BATCH_COST", 1)
    assert get_ranks_and_candidate_counts(test_histories) == expected


def test_invalid_booking_evaluations_are_rejected():
    with pytest.raises(UsageError, match="Did you mean 'book'"):
        hold_out_bookings(build_dataset({"u": "A !B"}), "booked", CUT)
    with pytest.raises(GraphRecError, match="follows a click on another item"):
        hold_out_bookings(build_dataset({"u": "B !B"}), "book", CUT)
    with pytest.raises(GraphRecError, match="requires timestamps"):
        hold_out_bookings(Dataset.from_columns("uu", "AB", type=["click", "book"]), "book")
    data = build_dataset({"u": "A !B"})
    with pytest.raises(GraphRecError, match="test events may have leaked"):
        compute_booking_ranks(
            FittedModel.fit("popular", registry.create_model("popular"), data, Run()),
            *hold_out_bookings(data, "book", CUT),
        )
