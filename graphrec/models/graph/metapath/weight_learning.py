"""Learning of meta-path weights by coordinate ascent on held-out DCG.

A few items of sampled users are removed from the graph, so that no path uses an edge that it must predict. Each
weight in turn is then set to the value that ranks those items best, if the gain is significant.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.arrays import ragged
from graphrec.data.dataset import Dataset
from graphrec.data.splits.leave_out import hold_out_items
from graphrec.models.base import Queries
from graphrec.parallel import run_chunks
from graphrec.progress import track_progress

MAX_USER_COUNT = 2000
MIN_USER_COUNT = 200  # with fewer eligible users, the weights are not learned
HELD_OUT_ITEM_COUNT = 3  # per user, and at most half of the history
CANDIDATES_PER_PATH = 40  # top items per path that the held-out items are ranked against
DCG_CUTOFF = 20  # lower ranks have zero gain
RELATIVE_WEIGHTS = np.append(0, 2.0 ** np.arange(-7, 4))  # of one path, relative to the sum of the others
CONFIDENCE_MULTIPLIER = 1.5  # standard errors
MAX_ROUNDS = 3
BATCH_SCORE_COUNT = 1_000_000

type PathScorer = Callable[[Queries], np.ndarray]  # returns one path's (queries, items) scores


@dataclass(frozen=True, eq=False)
class PathHoldout:
    data: Dataset  # without the held-out events
    users: np.ndarray
    held_out_items: np.ndarray  # (users, HELD_OUT_ITEM_COUNT), padded with -1

    def build_queries(self, rows: slice) -> Queries:
        data, users = self.data, self.users[rows]
        second_hop_queries = Queries(data.events, attributes=data.user_attributes)
        friend_queries = Queries(
            data.events,
            attributes=data.user_attributes,
            friends=data.follows,
            friend_queries=second_hop_queries,
        )
        attributes = data.user_attributes[users]
        return Queries(
            data.events.select_rows(users),
            attributes=attributes,
            friends=data.follows[users],
            friend_queries=friend_queries,
        )


def create_path_holdout(data: Dataset, seed: int) -> PathHoldout | None:
    """Hold out a few items of a sample of users: the latest if events have timestamps, else random ones.

    Return None if fewer than MIN_USER_COUNT users have two items.
    """
    events = data.events.distinct
    if np.count_nonzero(np.diff(events.indptr) > 1) < MIN_USER_COUNT:
        return None
    train_events, users, held_out_items = hold_out_items(
        events,
        max_user_count=MAX_USER_COUNT,
        max_item_count=HELD_OUT_ITEM_COUNT,
        rng=np.random.default_rng(seed),
    )
    return PathHoldout(data.with_events(train_events), users, held_out_items)


def select_best_scorer(holdout: PathHoldout, scorers: Sequence[PathScorer], threads: int) -> int:
    """Return the index of the best scorer, or 0 unless another is significantly better than the first."""
    gains = np.array([_compute_dcg(scores) for scores in _score_shortlists(holdout, scorers, threads)])
    return _find_significant_improvement(gains[0], gains[1:])


def learn_path_weights(
    holdout: PathHoldout, scorers: Sequence[PathScorer], initial_weights: np.ndarray, threads: int
) -> np.ndarray:
    """Return a weight for each scorer, normalized so that the maximum is 1."""
    scores = _score_shortlists(holdout, scorers, threads)
    score_scales = scores.max(axis=2).mean(axis=1)
    weights = initial_weights.astype(np.float32)
    gains = _compute_dcg(np.tensordot(weights, scores, 1))
    for _ in range(MAX_ROUNDS):
        previous_weights = weights.copy()
        for path in np.flatnonzero(score_scales):
            other_path_scores = np.tensordot(np.where(np.arange(len(weights)) == path, 0, weights), scores, 1)
            if not other_path_scores.any():
                continue
            candidate_weights = (
                RELATIVE_WEIGHTS * other_path_scores.max(axis=1).mean() / score_scales[path]
            ).astype(np.float32)
            candidate_gains = np.array(
                [_compute_dcg(other_path_scores + weight * scores[path]) for weight in candidate_weights]
            )
            if best := _find_significant_improvement(gains, candidate_gains):
                weights[path], gains = candidate_weights[best - 1], candidate_gains[best - 1]
        if (weights == previous_weights).all():
            break
    return np.array([float(f"{weight:.3g}") for weight in weights / weights.max()])


def _find_significant_improvement(gains: np.ndarray, candidate_gains: np.ndarray) -> int:
    """Return the 1-based row of `candidate_gains` with the best positive lower bound over `gains`, or 0 if none."""
    differences = candidate_gains - gains
    return int(
        np.append(
            0,
            differences.mean(axis=1) - CONFIDENCE_MULTIPLIER * differences.std(axis=1) / np.sqrt(len(gains)),
        ).argmax()
    )


def _score_shortlists(holdout: PathHoldout, scorers: Sequence[PathScorer], threads: int) -> np.ndarray:
    """Return (paths, users, shortlist) scores: held-out items, then the other top items. Padding scores 0."""
    item_count = len(holdout.data.items)
    candidate_count = min(CANDIDATES_PER_PATH, item_count)

    def score_batch(rows: slice) -> np.ndarray:
        queries, held_out_items = holdout.build_queries(rows), holdout.held_out_items[rows]
        seen: csr_array = queries.matrix
        scores = np.array([scorer(queries) for scorer in scorers], np.float32)
        scores[:, ragged.get_row_indices(seen.indptr), seen.indices] = 0
        top_items = np.sort(
            np.hstack(
                [
                    np.argpartition(-path_scores, candidate_count - 1)[:, :candidate_count]
                    for path_scores in scores
                ]
            )
        )
        # A held-out item counts only if it is among some path's top items, like the other candidates. Otherwise a
        # weighted sum could rank it above items that are missing from the shortlist.
        is_held_out = top_items[:, :, None] == held_out_items[:, None]
        is_duplicate = (np.diff(top_items, prepend=-1) == 0) | is_held_out.any(axis=2)
        items = np.hstack(
            (np.where(is_held_out.any(axis=1), held_out_items, -1), np.where(is_duplicate, -1, top_items))
        )
        return np.take_along_axis(scores, items[None], axis=2) * (items >= 0)

    user_count, batch_size = len(holdout.users), BATCH_SCORE_COUNT // item_count + 1
    batches = []
    with track_progress("Evaluating paths", user_count, "users") as update_progress:
        for batch in run_chunks(
            score_batch,
            (slice(start, start + batch_size) for start in range(0, user_count, batch_size)),
            threads,
        ):
            batches.append(batch)
            update_progress(batch.shape[1])
    return np.concatenate(batches, axis=1)


def _compute_dcg(scores: np.ndarray) -> np.ndarray:
    """Return each user's DCG. A held-out item ranks below the items that it ties with."""
    ranks = np.array(
        [np.count_nonzero(scores >= scores[:, [k]], axis=1) for k in range(HELD_OUT_ITEM_COUNT)]
    ).T
    return ((scores[:, :HELD_OUT_ITEM_COUNT] > 0) * (ranks <= DCG_CUTOFF) / np.log2(1 + ranks)).sum(axis=1)
