"""Outlying event times do not move the reference time, nor any result that depends on it. All logs are simulated."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from graphrec.automl import model_search
from graphrec.data import times
from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.data.ids import NO_TIME
from graphrec.data.splits import holdouts
from graphrec.data.splits.folds import create_folds
from graphrec.data.splits.history_order import infer_history_order
from graphrec.data.synthetic.shop import SyntheticShop
from graphrec.evaluate import metrics, regression_check
from graphrec.models import registry
from graphrec.models.base import Run
from graphrec.models.ensemble.auto import AutoSettings
from graphrec.models.fitted import FittedModel, apply_event_settings
from graphrec.models.ltr.labeled_candidates import build_fold_queries
from graphrec.recommend.catalog import Catalog
from graphrec.recommend.recommender import Recommender
from graphrec.recommend.rules import ListRules
from tests import seasonal_data

HOUR, DAY = 3_600_000, 86_400_000
YEAR_2099 = times.parse_timestamp("2099-01-01")
LAST_TIME = seasonal_data.generate_events()["time"].max()
LAST_WEEK = (times.get_current_time() // DAY - 7) * DAY
RUN = Run(threads=1)


def create_dataset(extra_times, log=None):
    """Return `log` with an event of user u1 on item i0 at each of `extra_times`."""
    log = seasonal_data.generate_events() if log is None else log
    extra_rows = pl.DataFrame([("u1", "i0", time) for time in extra_times], log.schema, orient="row")
    return seasonal_data.build_seasonal_dataset(pl.concat([log, extra_rows]))


def fit_model(kind, data, settings=None):
    return FittedModel.fit(kind, registry.create_model(kind, settings), data, RUN)


@pytest.mark.parametrize(
    "extra_times",
    [
        [],
        [YEAR_2099],
        [LAST_WEEK],
        [0],
        [0, LAST_TIME + 30 * DAY, LAST_TIME + 90 * DAY, LAST_WEEK, YEAR_2099],
        [YEAR_2099 + index for index in range(500)],
    ],
)
def test_outliers_do_not_move_reference_time(extra_times):
    assert create_dataset(extra_times).reference_time == LAST_TIME


def test_clean_logs_keep_their_last_time():
    log = seasonal_data.generate_events()
    is_weekday_daytime = (pl.col("time") % DAY < 9 * HOUR) & (pl.col("time") // DAY % 7 < 5)
    daily_log = log.with_columns(pl.col("time") // DAY * DAY)
    future_log = log.with_columns(pl.col("time") + YEAR_2099)
    for clean_log in (log, log.filter(is_weekday_daytime), daily_log, future_log):
        for row_count in (1, 5, *range(500, len(clean_log), 97)):
            assert (
                seasonal_data.build_seasonal_dataset(clean_log[:row_count]).reference_time
                == clean_log["time"][row_count - 1]
            )
    assert seasonal_data.build_seasonal_dataset(log.drop("time")).reference_time == NO_TIME


def test_events_after_a_long_gap_are_not_outliers_if_numerous():
    resumed_times = [LAST_TIME + 60 * DAY + index * 60_000 for index in range(101)]
    assert create_dataset(resumed_times).reference_time == resumed_times[-1]
    settings = registry.create_model(
        "popular", {"events.since": "1d", "events.half_life": "1h"}
    ).settings.events
    events = apply_event_settings(settings, create_dataset(resumed_times[:3])).events
    assert events.weight[events.item == 0].tolist() == [1, 1, 1]


@pytest.mark.parametrize("outlier_time", [YEAR_2099, LAST_WEEK], ids=["2099", "last-week"])
@pytest.mark.parametrize(
    "settings", [{}, {"half_life": "2d"}, {"events.since": "30d"}, {"events.half_life": "2d"}]
)
def test_trending_is_unchanged_for_other_items(settings, outlier_time):
    expected = fit_model("trending", create_dataset([]), settings)
    actual = fit_model("trending", create_dataset([outlier_time]), settings)
    assert actual.reference_time == LAST_TIME
    assert actual.model.decayed_popularity[1:] == pytest.approx(
        expected.model.decayed_popularity[1:], rel=0.02, abs=1e-6
    )


def test_history_decay_is_relative_to_latest_non_outlier_event():
    fitted_model = fit_model("popular", create_dataset([LAST_TIME + 100 * DAY]), {"events.half_life": "1d"})
    fitted_model = FittedModel.from_bytes(fitted_model.to_bytes())

    def get_item_weights(*event_times):
        count = len(event_times)
        history = fitted_model.preprocess_history(
            Events.from_columns([0] * count, range(count), (1, count), time=event_times)
        )
        return list(zip(history.item.tolist(), history.weight.tolist(), strict=True))

    assert get_item_weights(LAST_TIME - DAY, LAST_TIME + 100 * DAY) == [(0, 0.5), (1, 1)]
    assert get_item_weights(LAST_TIME - DAY, YEAR_2099) == [(0, 0.5), (1, 1)]
    late_time = LAST_TIME + DAY  # new since training, though before the outlier
    assert get_item_weights(LAST_TIME - DAY, late_time) == [(0, 0.25), (1, 1)]
    new_items = get_item_weights(LAST_WEEK - DAY, LAST_WEEK, YEAR_2099)
    assert new_items == [(2, 2.0**-times.MAX_HALF_LIVES), (0, 0.5), (1, 1)]


def test_relative_split_time_counts_from_reference_time():
    assert holdouts.get_test_windows(create_dataset([YEAR_2099]), "30d") == [(LAST_TIME - 30 * DAY, None)]


@pytest.mark.parametrize("common_time", [NO_TIME, LAST_TIME])
def test_one_differing_time_does_not_make_a_log_chronological(common_time):
    log = seasonal_data.generate_events().with_columns(time=pl.lit(common_time, pl.Int64))
    assert infer_history_order(create_dataset([LAST_WEEK], log)) == "sequence"


@pytest.mark.parametrize("outlier_time", [YEAR_2099, LAST_TIME - DAY])
def test_regression_check_detects_bot_events_despite_outlier_in_live_version(outlier_time):
    log = seasonal_data.generate_events()
    outlier = pl.DataFrame([("u1", "i0", outlier_time)], log.schema, orient="row")
    bot_rows = [(f"bot{bot}", f"i{item}", log["time"][8400]) for bot in range(40) for item in range(10)]
    old_log = pl.concat([log[:8400], outlier])
    data = seasonal_data.build_seasonal_dataset(
        pl.concat([old_log, pl.DataFrame(bot_rows, log.schema, orient="row"), log[8400:]])
    )
    live = fit_model("trending", seasonal_data.build_seasonal_dataset(old_log))
    assert regression_check.compare_versions(
        live, len(old_log), fit_model("trending", data), data, RUN
    ).is_regression


def test_recall_of_auto_is_unchanged_by_one_outlier():
    log = SyntheticShop(12_000).generate_events().drop_nulls("user")
    data = Dataset.from_columns(
        log["user"].to_list(), log["item"].to_list(), time=log["time"].dt.epoch("ms").to_numpy()
    )
    [fold] = create_folds(data, "times", 1, 1500, 0)

    def measure_recall(train_data):
        fitted_model = model_search.search_models(AutoSettings(), train_data, RUN).fitted_model
        recommender, rules = Recommender(fitted_model, Catalog.from_dataset(data)), ListRules()
        slates = recommender.recommend(
            build_fold_queries(fold), 10, rules, rules.get_allowed_mask(recommender.catalog)
        ).items
        return metrics.compute_accuracy(
            metrics.mask_hits(slates, fold.targets), np.diff(fold.targets.indptr)
        )["recall"].mean()

    event_times = fold.train_data.events.time.copy()
    event_times[-1] = YEAR_2099
    clean_recall = measure_recall(fold.train_data)
    outlier_recall = measure_recall(data.with_events(replace(fold.train_data.events, time=event_times)))
    print(f"recall@10: {clean_recall:.3f} without the outlier, {outlier_recall:.3f} with it")
    assert clean_recall > 0.3
    assert outlier_recall == pytest.approx(clean_recall, rel=0.05)
