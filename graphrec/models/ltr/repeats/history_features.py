"""Features of `repeat-ranker` that come from a history: those of each of its items, and those of the whole."""

from collections.abc import Sequence

import numpy as np

from graphrec.data.purchases import Purchases
from graphrec.data.splits.primitives import mask_targets
from graphrec.models.ltr.item_features import MILLISECONDS_PER_DAY

FREQUENCY_DECAYS = {"short_frequency": 0.5, "frequency": 0.85, "long_frequency": 0.97}  # per later basket
HALF_LIFE_DAYS = {"short": 1, "medium": 7, "long": 45}
MAX_AGE_DAYS = 3650  # also the age of a stored event without a timestamp

type Features = dict[str, np.ndarray]


def compute_basket_features(purchases: Purchases) -> tuple[Features, Features]:
    """Return the features per (row, item) pair and per row that need only the order of the baskets."""
    events, ranks, positions = purchases.events, purchases.event_ranks, purchases.positions
    latest_positions = purchases.get_latest_positions()
    pair_rows, purchase_rows = events.row[latest_positions], events.row[positions]
    basket_counts = np.maximum(purchases.basket_counts, 1)
    purchase_ranks = ranks[positions]
    basket_indices = events.indptr[purchase_rows] + purchase_ranks
    basket_sizes = np.bincount(basket_indices, minlength=len(events) + 1)
    purchase_basket_sizes = basket_sizes[basket_indices]
    row_decays = np.array(list(FREQUENCY_DECAYS.values()), np.float32)[:, None]
    purchase_decays = row_decays ** purchase_ranks.astype(np.float32)
    decay_sums = (1 - row_decays**basket_counts) / (1 - row_decays)
    frequencies = purchases.sum_purchases(purchase_decays) / decay_sums[:, pair_rows]

    counts, latest_ranks = purchases.pair_sizes, ranks[latest_positions]
    first_ranks = ranks[purchases.get_first_positions()]
    mean_intervals = (first_ranks - latest_ranks) / np.maximum(counts - 1, 1)
    decay = purchase_decays[1]
    event_counts = np.add.reduceat(events.weight[purchases.event_order], purchases.event_starts)
    basket_first_positions = np.full(len(basket_sizes), len(events))
    np.minimum.at(basket_first_positions, basket_indices, positions)
    positions_in_basket = positions - basket_first_positions[basket_indices]
    pair_features = dict(zip(FREQUENCY_DECAYS, frequencies, strict=True)) | {
        "intensity": purchases.sum_purchases(decay * np.sqrt(event_counts)) / decay_sums[1, pair_rows],
        "purchase_count": counts,
        "event_count": purchases.sum_purchases(event_counts),
        "frequency_since_first": counts / (first_ranks + 2),
        "baskets_since_last": latest_ranks + 1,
        "last_interval_baskets": ranks[purchases.get_latest_positions(1)] - latest_ranks,
        "mean_interval_baskets": mean_intervals,
        "due_baskets": (latest_ranks + 1) / (mean_intervals + 0.5) * (counts > 1),
        "basket_share": purchases.sum_purchases(decay / purchase_basket_sizes) / decay_sums[1, pair_rows],
        "mean_position_in_basket": purchases.sum_purchases(positions_in_basket + 1) / counts,
        "events_since_last": events.recency_rank[latest_positions] + 1,
        "last_value": np.nan_to_num(events.value[latest_positions]),
    }

    is_repeat = np.ones(len(positions), bool)
    is_repeat[purchases.pair_starts] = False
    is_after_first = purchase_ranks < basket_counts[purchase_rows] - 1

    def sum_by_row(values: np.ndarray) -> np.ndarray:
        return np.bincount(purchase_rows, values, events.n_rows)

    row_features = {
        "basket_count": purchases.basket_counts,
        "distinct_item_count": sum_by_row(~is_repeat),
        "mean_basket_size": sum_by_row(decay) / decay_sums[1],
        "last_basket_size": sum_by_row(purchase_ranks == 0),
        "repeat_fraction": (sum_by_row(decay * is_repeat) + 0.3) / (sum_by_row(decay * is_after_first) + 1),
    }
    return pair_features, row_features


def compute_time_features(purchases: Purchases, query_times: np.ndarray) -> tuple[Features, Features]:
    """Return the features per pair and per row that need timestamps. `query_times` has one element per row."""
    events = purchases.events
    ages = _compute_ages(purchases, query_times)
    latest_positions = purchases.get_latest_positions()
    latest_ages, counts = ages[latest_positions], purchases.pair_sizes
    mean_intervals = (ages[purchases.get_first_positions()] - latest_ages) / np.maximum(counts - 1, 1)
    nonempty_rows = np.flatnonzero(purchases.basket_counts)
    days_inactive, history_days = np.zeros((2, events.n_rows), np.float32)
    days_inactive[nonempty_rows] = ages[events.indptr[nonempty_rows + 1] - 1]
    history_days[nonempty_rows] = ages[events.indptr[nonempty_rows]]
    ages_at_last_event = ages - days_inactive[events.row]
    decayed_counts = purchases.sum_events(_compute_time_decays(ages_at_last_event))
    pair_features = {
        f"{name}_decayed_count": values for name, values in zip(HALF_LIFE_DAYS, decayed_counts, strict=True)
    } | {
        "days_since_last": latest_ages,
        "days_before_last_event": ages_at_last_event[latest_positions],
        "mean_interval_days": mean_intervals,
        "due_days": latest_ages / (mean_intervals + 0.5) * (counts > 1),
    }
    row_features = {
        "days_inactive": days_inactive,
        "days_per_basket": (history_days - days_inactive) / np.maximum(purchases.basket_counts - 1, 1),
    }
    return pair_features, row_features


def compute_type_features(
    purchases: Purchases, query_times: np.ndarray, target: Sequence[str] | None, common_type: str
) -> tuple[Features, Features]:
    """Return the features per pair and per row of the `target` events, and of the other events that are not of the
    log's `common_type`, such as cart additions.
    """
    events = purchases.events
    is_target = mask_targets(events, target) & bool(target)
    is_intent = ~is_target & ~events.get_type_mask((common_type,))
    decays = 0.85**purchases.event_ranks
    # Events in baskets after the pair's latest target event are unresolved interest.
    latest_target_positions = np.maximum.reduceat(
        np.where(is_target[purchases.event_order], purchases.event_order, -1),
        purchases.event_starts[purchases.pair_starts],
    )
    target_counts, decayed_target_counts, intent_counts, decayed_intent_counts = purchases.sum_events(
        np.array([is_target, is_target * decays, is_intent, is_intent * decays], np.float32)
    )
    has_target = latest_target_positions >= 0
    latest_positions = purchases.get_latest_positions()
    ranks = purchases.event_ranks
    pair_features = {
        "target_count": target_counts,
        "decayed_target_count": decayed_target_counts,
        "intent_count": intent_counts,
        "decayed_intent_count": decayed_intent_counts,
        "target_basket_count": purchases.sum_purchases(
            np.logical_or.reduceat(is_target[purchases.event_order], purchases.event_starts).astype(int)
        ),
        "days_since_target": has_target * _compute_ages(purchases, query_times)[latest_target_positions],
        "baskets_after_target": has_target * (ranks[latest_target_positions] - ranks[latest_positions] + 1),
    }
    row_target_counts = np.bincount(events.row, is_target, events.n_rows)
    row_features = {"target_fraction": row_target_counts / (np.diff(events.indptr) + 5)}
    return pair_features, row_features


def _compute_ages(purchases: Purchases, query_times: np.ndarray) -> np.ndarray:
    """Return the age in days of each event at the time of its row's query."""
    events = purchases.events
    ages = np.minimum((query_times[events.row] - events.time) / MILLISECONDS_PER_DAY, MAX_AGE_DAYS)
    return np.where(events.item_list_mask, 0, ages).astype(np.float32)


def _compute_time_decays(ages: np.ndarray) -> np.ndarray:
    half_lives = np.array(list(HALF_LIFE_DAYS.values()), np.float32)[:, None]
    return np.exp2(-np.minimum(ages / half_lives, 60))
