"""Shared by the neural peers: train one epoch at a time, and record nDCG after each.

Each such script takes a saved split, a model name, its settings as JSON, and a time limit in seconds.
"""

import json
import sys
import time

import numpy as np
import torch

SPLIT = dict(np.load(sys.argv[1]))
MODEL = sys.argv[2]
SETTINGS = json.loads(sys.argv[3])
TIME_LIMIT_SECONDS = float(sys.argv[4])
EVENT_USERS, EVENT_ITEMS = SPLIT["user"], SPLIT["item"]  # training events, sorted by user and then by time
SHAPE = tuple(SPLIT["shape"])
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
K = 10
read_clock = time.process_time if DEVICE == "cpu" else time.perf_counter


def get_histories():
    return np.split(EVENT_ITEMS, np.searchsorted(EVENT_USERS, np.arange(1, SHAPE[0])))


def select_top_k(scores, users, items):
    """Return each user's top `K` unblocked items. The rows and columns of `scores` correspond to `users` and
    `items`.
    """
    full_scores = torch.full(SHAPE, -torch.inf, device=scores.device)
    full_scores[torch.tensor(users).long()[:, None], torch.tensor(items).long()] = scores
    full_scores[SPLIT["blocked_user"], SPLIT["blocked_item"]] = -torch.inf
    return full_scores.topk(K).indices.cpu().numpy()


def compute_ndcg(ranked_lists):
    is_target = np.zeros(SHAPE, bool)
    is_target[SPLIT["true_user"], SPLIT["true_item"]] = True
    discounts, target_counts = 1 / np.log2(np.arange(K) + 2), is_target.sum(axis=1)
    dcg = np.take_along_axis(is_target, ranked_lists, 1) @ discounts
    return float(
        np.mean(
            dcg[target_counts > 0] / discounts.cumsum()[np.minimum(target_counts[target_counts > 0], K) - 1]
        )
    )


class LearningCurve:
    """Records (training seconds, nDCG) after each epoch. Setup and evaluation are not timed."""

    def __init__(self, rank_items):
        self.rank_items = rank_items
        self.points = []
        self.training_seconds = 0.0
        self.start = read_clock()

    def record_epoch(self):
        """Record a point. If `TIME_LIMIT_SECONDS` has elapsed, print the curve as JSON and return True."""
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        self.training_seconds += read_clock() - self.start
        with torch.no_grad():
            self.points.append((self.training_seconds, self.rank_items and compute_ndcg(self.rank_items())))
        self.start = read_clock()
        if self.training_seconds >= TIME_LIMIT_SECONDS:
            print(json.dumps({"curve": self.points}))
        return self.training_seconds >= TIME_LIMIT_SECONDS
