"""Train/test splits. Each gives training data and test queries: a history and its target items."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from graphrec.data import times
from graphrec.data.arrays import ragged
from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.data.ids import NO_TIME
from graphrec.data.reference_time import clamp_outlier_times
from graphrec.data.sessions import DEFAULT_SESSION_GAP
from graphrec.data.splits import primitives
from graphrec.data.splits.history_order import infer_history_order
from graphrec.data.splits.next_basket import split_first_basket, split_last_basket
from graphrec.data.splits.targets import check_target_types
from graphrec.data.vocabulary import Vocabulary
from graphrec.errors import GraphRecError, UsageError, create_unknown_name_error

logger = logging.getLogger(__name__)

SPLITS = ("time", "last", "random", "basket")
NO_TIMESTAMP_MESSAGES = {
    "last": "The log has no timestamps, so each user's last item is held out (split=last).",
    "random": "The log has no timestamps and is sorted by item, so random pairs are held out (split=random).",
}


@dataclass(frozen=True, eq=False)
class Holdout:
    train: Dataset
    histories: Events  # one row per user: the model's input at query time
    test_events: Events  # one row per user: the held-out events
    users: np.ndarray  # the user of each query
    targets: csr_array  # shape (queries, items): test items, except those that the rules exclude
    description: str
    cold_user_count: int = 0  # users with test events but no history, who are not queried
    # Shape (queries, items). If set, only these items are ranked. It includes the targets.
    candidates: csr_array | None = None
    includes_repeats: bool = False  # whether the targets and the lists may hold items of the history
    target_types: tuple[str, ...] = ()  # the event types that count as targets; empty for all

    def get_blocking_events(self, users: np.ndarray) -> Events:
        """Return, in a row for each of `users`, the history events whose items a list must not hold."""
        return _get_blocking_events(
            self.histories.select_rows(users), self.target_types, self.includes_repeats
        )


def create_holdout(
    data: Dataset,
    split: str = "time",
    cut: float | str = 0.9,
    seed: int = 0,
    *,
    target: Sequence[str] | None = None,
) -> Holdout:
    """Split `data` once. `cut` is the fraction of events to train on, or the start date of the test period."""
    return create_holdouts(data, split, cut, seed=seed, target=target)[0]


def create_holdouts(
    data: Dataset,
    split: str = "time",
    cut: float | str = 0.9,
    window_count: int = 1,
    seed: int = 0,
    *,
    target: Sequence[str] | None = None,
    gap: str = DEFAULT_SESSION_GAP,
) -> list[Holdout]:
    """Split `data` into `window_count` holdouts, which test consecutive time windows after `cut`.

    Only events of the `target` types are tested. `gap` ends a basket that has no session id.
    """
    if split not in SPLITS:
        raise create_unknown_name_error("split", split, SPLITS, "split")
    if not len(data.events.positive):
        raise GraphRecError(
            "There are no events to hold out.",
            code="insufficient_data",
            field="split",
            hint="For a graph of links, use --split links.",
        )
    check_target_types(data, target)
    if split == "basket":
        return _split_by_basket(data, cut, window_count, target, times.parse_duration(gap))
    if split == "time" and data.events.last_time == NO_TIME:
        split = "random" if infer_history_order(data) == "unordered" and parse_cut_fraction(cut) else "last"
        logger.info(NO_TIMESTAMP_MESSAGES[split])
    if split != "time":
        if window_count > 1:
            raise UsageError(f"windows={window_count} requires split=time.", field="windows")
        if data.events.last_time != NO_TIME:
            logger.warning(
                f"split={split} leaks future events into training, so metrics are optimistic. Use split=time."
            )
        return [
            _split_last_item(data, target) if split == "last" else _split_randomly(data, cut, seed, target)
        ]
    return [
        _split_by_time(data, start, end, target) for start, end in get_test_windows(data, cut, window_count)
    ]


def get_test_windows(data: Dataset, cut: float | str, window_count: int = 1) -> list[tuple[int, int | None]]:
    """Return (start, end) times for each of `window_count` test windows. The last end is None."""
    timestamps = np.sort(clamp_outlier_times(data).events.positive.time)
    start = _resolve_cut_time(timestamps, cut)
    test_timestamps = timestamps[timestamps >= start]
    boundaries = [
        start,
        *(
            int(test_timestamps[len(test_timestamps) * window_index // window_count])
            for window_index in range(1, window_count)
        ),
        None,
    ]
    if len(set(boundaries)) <= window_count:
        raise GraphRecError(
            f"The events after the cut have too few distinct timestamps for {window_count} windows.",
            code="insufficient_data",
            field="windows",
            hint="Lower --windows or --cut.",
        )
    return [
        (boundaries[window_index] or 0, boundaries[window_index + 1]) for window_index in range(window_count)
    ]


def parse_cut_fraction(cut: float | str) -> float | None:
    """Return `cut` as a fraction, or None if it is not a number."""
    try:
        train_fraction = float(cut)
    except ValueError:
        return None
    if not 0 < train_fraction < 1:
        raise UsageError(
            f"--cut must be a fraction between 0 and 1, or a date such as 2024-05-31; got {cut}.", field="cut"
        )
    return train_fraction


def _resolve_cut_time(timestamps: np.ndarray, cut: float | str) -> int:
    if (train_fraction := parse_cut_fraction(cut)) is None:
        try:
            start = times.parse_timestamp(str(cut), int(timestamps[-1]))
        except ValueError as error:
            raise UsageError(f"--cut: {error}.", field="cut") from None
    else:
        start = int(timestamps[int(len(timestamps) * train_fraction)])
    if not timestamps[0] < start <= timestamps[-1]:
        first_time = times.format_timestamp(int(timestamps[timestamps > NO_TIME][0]))
        raise GraphRecError(
            f"cut={cut} leaves the training or test set empty. The log runs from {first_time} to "
            f"{times.format_timestamp(int(timestamps[-1]))}.",
            code="insufficient_data",
            field="cut",
            hint="Choose another --cut, or --split last.",
        )
    return start


def _split_by_time(data: Dataset, start: int, end: int | None, target: Sequence[str] | None) -> Holdout:
    events, is_train = primitives.truncate_and_mask_before(data.events, start, end)
    train = events.filter_by_mask(is_train)
    return _create_future_holdout(
        data.with_events(train),
        events.filter_by_mask(~is_train),
        f"time cut at {times.format_timestamp(start)}",
        target,
    )


def _split_by_basket(
    data: Dataset, cut: float | str, window_count: int, target: Sequence[str] | None, gap_ms: int
) -> list[Holdout]:
    """Hold out each user's first basket in each test window or, without timestamps, their last basket."""
    if infer_history_order(data) == "times":
        splits = {
            f"the next basket after {times.format_timestamp(start)}": split_first_basket(
                data.events, start, end, target, gap_ms
            )
            for start, end in get_test_windows(data, cut, window_count)
        }
    elif window_count > 1:
        raise UsageError(f"windows={window_count} requires timestamps.", field="windows")
    else:
        splits = {"each user's last basket": split_last_basket(data.events, target, gap_ms)}
    return [
        build_holdout(data.with_events(train), train, test, description, target, includes_repeats=True)
        for description, (train, test) in splits.items()
    ]


def create_holdout_from_test_set(
    data: Dataset,
    test: Dataset,
    description: str,
    items: Iterable[str] = (),
    target: Sequence[str] | None = None,
) -> Holdout:
    """Train on all of `data` and test on `test`. Items that are absent from training can only be misses."""
    users = Vocabulary.from_keys((*data.users, *test.users))
    catalog = Vocabulary.from_keys((*data.items, *test.items, *items))
    return _create_future_holdout(
        data.expand_vocabularies(users, catalog),
        test.expand_vocabularies(users, catalog).events,
        description,
        target,
    )


def _create_future_holdout(
    train: Dataset, test_events: Events, description: str, target: Sequence[str] | None
) -> Holdout:
    # A guest has one session, so most guests have no training history. Their last item is the target, and the
    # preceding session events are the history, as on a shop page. Those events are never used for training.
    is_new_guest = train.guest_mask & (np.diff(train.events.positive.indptr) == 0)
    is_session_prefix = is_new_guest[test_events.row] & _mask_before_last_item(test_events, target)
    histories = (
        train.events.append_events(test_events.filter_by_mask(is_session_prefix))
        if is_session_prefix.any()
        else train.events
    )
    return build_holdout(
        train, histories, test_events.filter_by_mask(~is_session_prefix), description, target
    )


def _split_randomly(data: Dataset, cut: float | str, seed: int, target: Sequence[str] | None) -> Holdout:
    """Hold out random user-item pairs, each with all its events."""
    train_fraction = parse_cut_fraction(cut)
    if train_fraction is None:
        raise UsageError(
            f"split=random requires a fraction between 0 and 1 as --cut; got {cut}.", field="cut"
        )
    events = data.events
    unique_pairs, pair_indices = np.unique(primitives.compute_pair_keys(events), return_inverse=True)
    is_train = (
        np.random.default_rng(seed).permutation(len(unique_pairs)) < train_fraction * len(unique_pairs)
    )[pair_indices]
    train = events.filter_by_mask(is_train)
    return build_holdout(
        data.with_events(train),
        train,
        events.filter_by_mask(~is_train),
        f"a random {1 - train_fraction:.0%} of pairs",
        target,
    )


def _split_last_item(data: Dataset, target: Sequence[str] | None) -> Holdout:
    events = data.events
    is_before_last = _mask_before_last_item(events, target)
    has_no_history = np.bincount(events.row[is_before_last & ~events.passed], minlength=events.n_rows) == 0
    is_train = is_before_last | has_no_history[events.row]
    train = events.filter_by_mask(is_train)
    return build_holdout(
        data.with_events(train), train, events.filter_by_mask(~is_train), "each user's last item", target
    )


def _mask_before_last_item(events: Events, target: Sequence[str] | None) -> np.ndarray:
    """Return a mask of the events before the first target event of their row's last distinct target item."""
    first_positions = primitives.find_first_positions(events, primitives.mask_targets(events, target))
    last_item_positions = np.zeros(events.n_rows, np.int64)
    np.maximum.at(last_item_positions, events.row[first_positions], first_positions)
    return np.arange(len(events)) < last_item_positions[events.row]


def _get_blocking_events(histories: Events, target: Sequence[str] | None, includes_repeats: bool) -> Events:
    return histories.filter_by_mask(
        primitives.mask_bans(histories)
        if includes_repeats
        else primitives.mask_interactions(histories, target)
    )


def build_holdout(
    train: Dataset,
    histories: Events,
    test_events: Events,
    description: str,
    target: Sequence[str] | None = None,
    *,
    includes_repeats: bool = False,
) -> Holdout:
    """Build a holdout with one query per user who has a history and a recommendable test item."""
    shape = (histories.n_rows, histories.n_items)
    blocked = _get_blocking_events(histories, target, includes_repeats)
    target_events = test_events.filter_by_mask(
        primitives.mask_targets(test_events, target) & ~test_events.retracted
    )
    if target:
        description += f", target {','.join(target)}"
    targets = ragged.build_incidence_matrix(target_events.row, target_events.item, shape)
    targets = targets - targets.multiply(ragged.build_incidence_matrix(blocked.row, blocked.item, shape))
    has_targets, has_history = (
        np.diff(targets.indptr) > 0,
        np.diff(histories.drop_retracted().positive.indptr) > 0,
    )
    users = np.flatnonzero(has_targets & has_history)
    if not len(users):
        raise GraphRecError(
            f"No user has both a history and a {'' if includes_repeats else 'new '}test item ({description}).",
            code="insufficient_data",
            field="cut",
            hint="Try another --cut or --split.",
        )
    return Holdout(
        train,
        histories,
        test_events,
        users,
        targets[users],
        description,
        int((has_targets & ~has_history).sum()),
        includes_repeats=includes_repeats,
        target_types=tuple(target or ()),
    )
