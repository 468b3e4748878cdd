"""Purchases on tmall-2014: `auto` with `--target buy` against `auto` without it, and against tuned peers.

Every list may hold items that the user viewed, and none that they bought before, except that of `auto` without a
target: its default list leaves out viewed items too.
"""

from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import auto_peers
import harness
import logs
import numpy as np

from graphrec.data import times
from graphrec.data.baskets import sum_by_pair
from graphrec.data.splits.holdouts import Holdout, create_holdout
from graphrec.evaluate import ranking
from graphrec.models.settings import EventSettings

LOG_NAME, TARGET = "tmall-2014", ("buy",)
HALF_LIVES = ("1d", "2d", "4d", "7d", "14d", "30d", "365d")
EVENT_COUNT_EXPONENTS = (0.0, 0.5, 1.0)
# The training events of the collaborative peers.
PEER_EVENT_SETTINGS = {
    "all events": {},
    "purchases weighted 5": {"weights": {"buy": 5}},
    "time decay": {"half_life": "7d"},
    "purchases only": {"types": TARGET},
}


def rank_by_recent_views(holdout: Holdout, half_life: str, exponent: float) -> np.ndarray:
    """Rank a user's own items by their decayed daily event counts ^ `exponent`, and then the recent best sellers."""
    events, end_time = holdout.train.events.positive, holdout.train.reference_time
    day_keys = np.column_stack((events.row, events.item, events.time // times.parse_duration("1d")))
    _, day_indices, day_counts = np.unique(day_keys, axis=0, return_inverse=True, return_counts=True)
    decay = np.exp2((events.time - end_time) / times.parse_duration(half_life))
    history_scores = sum_by_pair(events, decay * day_counts[day_indices] ** (exponent - 1))[
        holdout.users
    ].toarray()
    sales = np.bincount(events.item, decay * events.get_type_mask(TARGET), events.n_items)
    scores = np.where(history_scores > 0, history_scores, sales / sales.max() - 1)
    return auto_peers.select_top_items(scores, holdout, slice(None))


def apply_peer_settings(holdout: Holdout, settings: EventSettings) -> Holdout:
    end_time = holdout.train.reference_time
    events = settings.apply_time_decay(settings.filter_and_weight(holdout.train.events, end_time), end_time)
    return replace(holdout, train=holdout.train.with_events(events), histories=events)


def tune_peers(test: Holdout) -> dict[str, dict[str, Any]]:
    """Return each peer's settings, its validation nDCG@10, and its ranked lists for `test`."""
    validation = create_holdout(test.train, target=TARGET)
    trials = {
        settings: auto_peers.compute_ndcg(rank_by_recent_views(validation, *settings), validation)
        for settings in product(HALF_LIVES, EVENT_COUNT_EXPONENTS)
    }
    best_settings = max(trials, key=trials.__getitem__)
    results = {
        "viewed most, lately": {
            "settings": dict(zip(("half_life", "exponent"), best_settings, strict=True)),
            "validation": trials[best_settings],
            "lists": rank_by_recent_views(test, *best_settings),
        }
    }
    for label, values in PEER_EVENT_SETTINGS.items():
        splits = (apply_peer_settings(split, EventSettings.parse(values)) for split in (validation, test))
        for peer, result in auto_peers.run_peers(f"{LOG_NAME}-{label.replace(' ', '-')}", *splits).items():
            if peer not in results or result["validation"] > results[peer]["validation"]:
                results[peer] = result | {"settings": result["settings"] | {"events": label}}
    return results


def evaluate_auto(holdout: Holdout, settings: dict[str, Any]) -> float:
    fitted_model, cpu_seconds = auto_peers.fit_default_model("auto", holdout.train, settings)
    result = ranking.evaluate_ranking(fitted_model, holdout, thread_count=1)
    ndcg, margin = result["ndcg@10"], result["intervals"]["ndcg@10"]
    print(f"auto {settings}: nDCG@10 {ndcg:.4f} +/- {margin:.4f}, fitted in {cpu_seconds:.1f} CPU s")
    return ndcg


def benchmark_purchases(data_directory: Path) -> None:
    holdout = create_holdout(logs.load_dataset(data_directory, LOG_NAME), target=TARGET)
    print(f"{len(holdout.users):,} users; {holdout.description}")
    peer_ndcgs = []
    for peer, result in tune_peers(holdout).items():
        peer_ndcgs.append(auto_peers.compute_ndcg(np.array(result["lists"]), holdout))
        print(f"{peer} {result['settings']}: nDCG@10 {peer_ndcgs[-1]:.4f}")
    untargeted_ndcg, ndcg = evaluate_auto(holdout, {}), evaluate_auto(holdout, {"events.target": TARGET})
    for baseline, ratio, target_ratio in (
        ("auto without a target", ndcg / untargeted_ndcg, 1.5),
        ("the best peer", ndcg / max(peer_ndcgs), 1.1),
    ):
        print(f"{ratio:.2f}x {baseline} {auto_peers.format_target_status(ratio, target_ratio)}")


if __name__ == "__main__":
    harness.main(__doc__, {LOG_NAME: benchmark_purchases})
