"""Per-item features of `repeat-ranker`: how often and how soon an item is bought again, and its recent demand."""

from collections.abc import Sequence

import numpy as np

from graphrec.data import times
from graphrec.data.events import Events
from graphrec.data.purchases import Purchases
from graphrec.data.splits.primitives import mask_targets
from graphrec.models.ltr.item_features import MILLISECONDS_PER_DAY, compute_log_popularity

TIME_HALF_LIFE_FRACTIONS = (0.01, 0.05, 0.2)  # as fractions of the number of purchases
UNTIMED_HALF_LIFE_FRACTIONS = (0.03, 0.1, 0.3)  # as fractions of the period that the log covers


def compute_item_statistics(
    events: Events, *, has_times: bool, target: Sequence[str] | None, gap_ms: int
) -> dict[str, np.ndarray]:
    """Return a value per item for each feature name. `demand` is the log prior of an item that is new to a user."""
    purchases = Purchases.from_events(events, gap_ms)
    return _compute_demand(purchases, has_times, target) | _compute_repeat_rates(purchases, has_times)


def _compute_item_ratio(
    items: np.ndarray, numerators: np.ndarray, denominators: np.ndarray, item_count: int, prior_count: float
) -> np.ndarray:
    """Return each item's sum of `numerators` over its sum of `denominators`, shrunk toward the global ratio.

    The prior weighs as much as `prior_count` average entries.
    """
    prior_numerator, prior_denominator = (
        prior_count * (values.sum() + 1e-3) / max(len(values), 1) for values in (numerators, denominators)
    )
    return (np.bincount(items, numerators, item_count) + prior_numerator) / (
        np.bincount(items, denominators, item_count) + prior_denominator
    )


def _compute_demand(
    purchases: Purchases, has_times: bool, target: Sequence[str] | None
) -> dict[str, np.ndarray]:
    events, positions = purchases.events, purchases.positions
    items, ranks = events.item[positions], purchases.event_ranks[positions]
    if has_times:
        timestamps = events.time[positions]
        later_fractions = times.compute_fraction_later(np.sort(timestamps), timestamps)
        decays = [np.exp2(-later_fractions / half_life) for half_life in TIME_HALF_LIFE_FRACTIONS]
    else:
        # The expected age of a basket, if each user's baskets are spread uniformly over the period.
        ages = (ranks + 1) / (purchases.basket_counts[events.row[positions]] + 1)
        ages -= ages.min(initial=1)
        decays = [np.exp2(-ages / half_life) for half_life in UNTIMED_HALF_LIFE_FRACTIONS]
    basket_indices = events.indptr[events.row[positions]] + ranks
    basket_weights = np.bincount(basket_indices)[basket_indices] ** -0.5
    popularity, short, medium, long = (
        compute_log_popularity(items, weights * basket_weights, events.n_items) for weights in (1, *decays)
    )
    features = {
        "demand": np.logaddexp(short, medium),
        "popularity": popularity,
        "short_decayed_popularity": short,
        "decayed_popularity": medium,
        "long_decayed_popularity": long,
        "short_trend": short - long,
        "trend": medium - popularity,
        "mean_basket_weight": _compute_item_ratio(
            items, basket_weights, np.ones(len(items)), events.n_items, 3
        ),
    }
    if target:
        is_target = np.logical_or.reduceat(
            mask_targets(events, target)[purchases.event_order], purchases.event_starts
        )
        target_popularity, decayed_target_popularity = (
            compute_log_popularity(items, weights * is_target, events.n_items) for weights in (1.0, decays[1])
        )
        features |= {
            "demand": np.logaddexp(target_popularity, decayed_target_popularity),
            "target_popularity": target_popularity,
            "decayed_target_popularity": decayed_target_popularity,
            "target_rate": _compute_item_ratio(items, is_target, np.ones(len(items)), events.n_items, 15),
        }
    return features


def _compute_repeat_rates(purchases: Purchases, has_times: bool) -> dict[str, np.ndarray]:
    events, ranks = purchases.events, purchases.event_ranks
    first_positions, latest_positions = purchases.get_first_positions(), purchases.get_latest_positions()
    items, repeat_counts = events.item[first_positions], purchases.pair_sizes - 1
    later_basket_counts = ranks[first_positions]
    purchase_ranks = ranks[purchases.positions]
    is_consecutive = np.diff(purchase_ranks, prepend=0) == -1
    is_consecutive[purchases.pair_starts] = False
    pair_weights = np.maximum(later_basket_counts, 1) ** -0.5  # so that frequent shoppers do not dominate
    ratios = {
        "repurchase_rate": (repeat_counts > 0, later_basket_counts**0.5),
        "repurchases_per_basket": (repeat_counts * pair_weights, later_basket_counts * pair_weights),
        "consecutive_repurchase_rate": (
            purchases.sum_purchases(is_consecutive.astype(int)),
            purchases.sum_purchases((purchase_ranks > 0).astype(int)),
        ),
        "mean_interval_baskets": (later_basket_counts - ranks[latest_positions], repeat_counts),
    }
    if has_times:
        spans = (events.time[latest_positions] - events.time[first_positions]) / MILLISECONDS_PER_DAY
        ratios["mean_interval_days"] = (spans, repeat_counts)
    return {
        name: np.log(_compute_item_ratio(items, numerators, denominators, events.n_items, 10))
        for name, (numerators, denominators) in ratios.items()
    }
