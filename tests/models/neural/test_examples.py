"""Batches contain each example once, leak no future events, and have little padding."""

import numpy as np
import pytest

from graphrec.data.events import Events
from graphrec.models.neural.histories import CPU
from graphrec.models.neural.layers.transformer import TransformerSettings
from graphrec.models.neural.sequential.sasrec import SASRecNetwork
from graphrec.models.neural.settings import NeuralSettings
from graphrec.models.neural.training.examples import ExampleLayout, ExampleSampler
from graphrec.models.neural.training.validation import ValidationHoldout


def create_unique_item_events(lengths):
    """Return events that each have a distinct item, so that an item's index is also its event's index."""
    rows = np.repeat(np.arange(len(lengths)), lengths)
    return Events.from_columns(rows, np.arange(len(rows)), (len(lengths), len(rows)))


def sample_batches(events, layout, batch_size, shares_negatives=True, **settings):
    counts = np.bincount(events.item, minlength=events.n_items)
    sampler = ExampleSampler(events, counts, NeuralSettings(**settings), layout, shares_negatives, CPU)
    return sampler, list(sampler.iter_batches(batch_size, 1, np.random.default_rng(0)))


@pytest.mark.parametrize("is_windowed", [True, False])
@pytest.mark.parametrize("horizon", [0, 1, 3])
def test_each_event_is_one_example_with_following_items_as_targets(is_windowed, horizon):
    events = create_unique_item_events(np.random.default_rng(horizon).integers(0, 20, 60))
    sampler, all_batches = sample_batches(events, ExampleLayout(is_windowed, horizon), 40, length=6)
    example_items = []
    for batch in all_batches:
        position_items = batch.select_positions(batch.items).numpy()
        example_items += position_items.tolist()
        for items, length, row in zip(batch.items.numpy(), batch.lengths, batch.rows, strict=True):
            assert length <= 6
            assert items[:length].tolist() == list(range(items[0], items[0] + length))
            assert set(events.row[items[:length]]) == {int(row)}
        for item, targets, target_mask in zip(
            position_items, batch.targets.numpy(), batch.target_mask.numpy(), strict=True
        ):
            following = range(item + 1, item + 1 + min(horizon, events.recency_rank[item]))
            assert targets[target_mask].tolist() == (list(following) if horizon else [item])
        if not is_windowed:
            assert not batch.select_positions(batch.age).any()
    assert sorted(example_items) == np.flatnonzero(events.recency_rank >= min(horizon, 1)).tolist()
    assert len(example_items) == sampler.count


def test_long_history_does_not_pad_other_histories():
    events = create_unique_item_events([50_000, *np.random.default_rng(0).integers(2, 40, 2000)])
    _, all_batches = sample_batches(events, ExampleLayout(is_windowed=True, horizon=0), 2000, length=100_000)
    assert sum(batch.items.numel() for batch in all_batches) < 1.15 * len(events)


def test_interacted_negatives_are_ignored_and_items_without_events_are_not_sampled():
    events = Events.from_columns([0, 0, 0, 1, 1], [0, 1, 2, 2, 3], (2, 5))
    _, [batch] = sample_batches(
        events, ExampleLayout(is_windowed=False), 100, shares_negatives=False, negatives=50
    )
    is_interacted = events.matrix.toarray() > 0
    np.testing.assert_array_equal(
        batch.ignored_negatives, is_interacted[batch.rows.numpy()[:, None], batch.negatives.numpy()]
    )
    assert set(batch.negatives.flatten().tolist()) == {0, 1, 2, 3}


@pytest.mark.parametrize("horizon", [0, 1])
def test_items_before_target_are_ignored_as_negatives_without_repeats(horizon):
    events, layout = (
        create_unique_item_events([7, 1, 4]),
        ExampleLayout(is_windowed=True, horizon=horizon, masks_past_items=True),
    )
    for batch in sample_batches(events, layout, 6, length=3)[1]:
        targets, negatives = batch.targets.numpy(), batch.negatives.numpy()
        is_earlier = (events.row[negatives] == events.row[targets]) & (negatives < targets)
        np.testing.assert_array_equal(batch.ignored_negatives, is_earlier)
    _, [batch] = sample_batches(Events.from_columns([0, 0, 0], [0, 1, 0], (1, 2)), layout, 6)
    assert batch.ignored_negatives is None


def test_validation_holds_out_last_events_on_new_items():
    events = Events.from_columns([0, 0, 0, 1, 1, 1, 2], [0, 1, 2, 0, 1, 0, 3], (4, 4))
    network = SASRecNetwork(TransformerSettings(validation=1), 4)
    validation = ValidationHoldout(events, network, CPU, np.random.default_rng(0))
    assert validation.train_events.item.tolist() == [0, 1, 0, 1, 0, 3]
    [(histories, targets, _)] = validation.batches
    assert (histories.items.tolist(), targets.tolist()) == ([[0, 1]], [[2]])


def test_consecutive_repeats_collapse_into_one_event():
    events = Events.from_columns([0, 0, 0, 0, 1, 1], [0, 0, 1, 0, 0, 0], (2, 2))
    collapsed = SASRecNetwork(TransformerSettings(), 2).preprocess_events(events)
    assert (collapsed.item.tolist(), collapsed.indptr.tolist()) == ([0, 1, 0, 0], [0, 3, 4])
