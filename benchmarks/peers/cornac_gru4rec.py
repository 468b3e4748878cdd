"""Cornac's GRU4Rec; see accuracy_curve.py."""

import sys

import numpy as np
import torch
from accuracy_curve import (
    DEVICE,
    EVENT_ITEMS,
    EVENT_USERS,
    SETTINGS,
    SHAPE,
    LearningCurve,
    get_histories,
    select_top_k,
)
from cornac.data import SequentialDataset
from cornac.models.gru4rec import recom_gru4rec

MAX_HISTORY_LENGTH = 200  # when scoring

data = SequentialDataset.build(
    list(zip(EVENT_USERS.tolist(), EVENT_ITEMS.tolist(), range(len(EVENT_USERS)), strict=True)), fmt="SIT"
)
model = recom_gru4rec.GRU4Rec(device=DEVICE, n_epochs=10**6, **SETTINGS)
items = np.array(list(data.iid_map))
cornac_indices = np.zeros(SHAPE[1], np.int64)
cornac_indices[items] = np.arange(len(items))
recent_histories = [
    torch.tensor(cornac_indices[history[-MAX_HISTORY_LENGTH:]]) for history in get_histories() if len(history)
]
steps = torch.nn.utils.rnn.pad_sequence(recent_histories, padding_value=-1, padding_side="left").to(DEVICE)


def rank_items():
    """Return the top items of all users in one batch. Equivalent to Cornac's `score`, which takes one user and item."""
    network = model.model.eval()
    states = [torch.zeros(len(recent_histories), size, device=DEVICE) for size in model.layers]
    for step in steps:
        inputs, outputs, bias = network.embed(step.clamp(min=0), states, None)
        hidden = network.hidden_step(inputs, states, training=False)
        states = [state * (step >= 0)[:, None] for state in states]
    return select_top_k(
        network.score_items(hidden, outputs, bias)[:, : len(items)], np.unique(EVENT_USERS), items
    )


def iterate_timed_epoch(**options):
    """Wrap Cornac's `io_iter` to record each epoch, and exit at the time limit."""
    global curve
    curve = curve or LearningCurve(rank_items)
    yield from original_io_iter(**options)
    if curve.record_epoch():
        sys.exit()


curve = None
original_io_iter = recom_gru4rec.io_iter
recom_gru4rec.io_iter = iterate_timed_epoch
model.fit(data)
