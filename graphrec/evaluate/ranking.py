"""Top-n evaluation of a model on a holdout, through the same code path as serving."""

from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from graphrec import progress
from graphrec.data.arrays import ragged
from graphrec.data.dataset import Dataset
from graphrec.data.splits.holdouts import Holdout
from graphrec.data.splits.primitives import mask_targets
from graphrec.errors import GraphRecError
from graphrec.evaluate import metrics
from graphrec.models.base import get_default_thread_count
from graphrec.models.capabilities import HasUserVectors
from graphrec.models.fitted import FittedModel
from graphrec.models.progress_suppression import suppress_progress
from graphrec.parallel import run_chunks
from graphrec.recommend import top_k
from graphrec.recommend.catalog import Catalog
from graphrec.recommend.recommender import Recommender
from graphrec.recommend.rules import ListRules
from graphrec.recommend.user_batch import UserBatch

HEAD_ITEM_FRACTION = 0.2  # the most popular items are the head, and the rest the tail
DIVERSITY_SAMPLE_SIZE = 1000


def evaluate_ranking(
    fitted_model: FittedModel, holdout: Holdout, k: int = 10, thread_count: int | None = None
) -> dict[str, Any]:
    """Return all ranking metrics for a model fitted on `holdout.train`."""
    return summarize_metrics(generate_ranked_lists(fitted_model, holdout, k, thread_count), holdout)


def generate_ranked_lists(
    fitted_model: FittedModel, holdout: Holdout, k: int = 10, thread_count: int | None = None
) -> np.ndarray:
    """Return shape (queries, k): the list that would be served for each query."""
    recommender, rules = (
        create_recommender(fitted_model, holdout.train),
        ListRules(repeats=holdout.includes_repeats),
    )
    user_batch, allowed = build_user_batch(fitted_model, holdout), rules.get_allowed_mask(recommender.catalog)

    def rank_batch(query_slice: slice) -> np.ndarray:
        queries = user_batch.to_queries(holdout.users[query_slice], fitted_model.reference_time)
        if holdout.candidates is None:
            return recommender.recommend(queries, k, rules, allowed).items
        candidates = holdout.candidates[query_slice]
        entries = (
            ragged.get_row_indices(candidates.indptr),
            candidates.indices,
            recommender.score(queries, candidates),
        )
        return top_k.take_top(entries, len(queries), k).items

    query_count = len(holdout.users)
    batch_size = recommender.get_batch_size(k) if holdout.candidates is None else recommender.batch_size
    batches = [slice(start, start + batch_size) for start in range(0, query_count, batch_size)]
    ranked_lists = np.full((query_count, k), -1, np.int32)
    with (
        progress.track_progress(f"Scoring {fitted_model.kind}", query_count, "users") as update_progress,
        threadpool_limits(1),
        suppress_progress(),
    ):
        for query_slice, items in zip(
            batches, run_chunks(rank_batch, batches, thread_count or get_default_thread_count()), strict=True
        ):
            ranked_lists[query_slice, : items.shape[1]] = items
            update_progress(len(items))
    return ranked_lists


def create_recommender(fitted_model: FittedModel, train: Dataset) -> Recommender:
    if fitted_model.training_data_ref() is not train:
        raise GraphRecError(
            "The model was not fitted on this holdout's training data, so test events may have leaked.",
            hint="Refit it on the training data.",
        )
    return Recommender(fitted_model, Catalog.from_dataset(train), compiled=True)


def build_user_batch(fitted_model: FittedModel, holdout: Holdout) -> UserBatch:
    model, train = fitted_model.model, holdout.train
    user_vectors = None
    # With another `events.group`, the vectors belong to sessions.
    uses_user_vectors = "state" in model.required_inputs and model.settings.events.group == "user"
    if (
        uses_user_vectors
        and isinstance(model, HasUserVectors)
        and (stored_vectors := model.get_user_vectors())
    ):
        user_vectors = np.full((len(train.users), stored_vectors[1].shape[1]), np.nan, np.float32)
        user_vectors[stored_vectors[0]] = stored_vectors[1]
        user_vectors[np.diff(holdout.histories.indptr) != np.diff(train.events.indptr)] = np.nan
    return UserBatch(
        holdout.histories,
        attributes=train.user_attributes if "attributes" in model.required_inputs else None,
        follows=train.follows if "friends" in model.required_inputs else None,
        state=user_vectors,
    )


def summarize_metrics(ranked_lists: np.ndarray, holdout: Holdout) -> dict[str, Any]:
    """Return the metrics of `ranked_lists`, with confidence intervals and breakdowns by activity and popularity."""
    train, targets, k = holdout.train, holdout.targets, ranked_lists.shape[1]
    hit_mask = metrics.mask_hits(ranked_lists, targets)
    query_metrics = {
        f"{name}@{k}": values
        for name, values in metrics.compute_accuracy(hit_mask, np.diff(targets.indptr)).items()
    }
    active_user_count = int(np.count_nonzero(np.diff(train.events.positive.indptr)))
    sample = ranked_lists[:: -(-len(ranked_lists) // DIVERSITY_SAMPLE_SIZE)]
    return {
        **{name: float(values.mean()) for name, values in query_metrics.items()},
        **(_measure_repeats(ranked_lists, holdout) if holdout.includes_repeats else {}),
        "coverage": metrics.compute_coverage(ranked_lists, len(train.items)),
        "novelty": metrics.compute_novelty(ranked_lists, train.item_degrees, active_user_count),
        "diversity": metrics.compute_diversity(sample, train.matrix.T.tocsr()),
        "users": len(ranked_lists),
        "cold_users": holdout.cold_user_count,
        "split": holdout.description,
        "intervals": {
            name: metrics.compute_margin_of_error(values) for name, values in query_metrics.items()
        },
        "by_activity": _group_by_activity(query_metrics[f"ndcg@{k}"], holdout, k),
        "by_popularity": _group_by_popularity(ranked_lists[hit_mask], holdout, k),
    }


def _measure_repeats(ranked_lists: np.ndarray, holdout: Holdout) -> dict[str, float]:
    """Return recall among the targets that the user had chosen before and among the others, and the fraction of
    listed items that are repeats. Each recall is a mean over the users who have such a target, or 0 if none has.
    """
    histories = holdout.histories.select_rows(holdout.users)
    chosen = histories.filter_by_mask(mask_targets(histories, holdout.target_types))
    history_items = ragged.build_incidence_matrix(chosen.row, chosen.item, holdout.targets.shape)
    repeat_targets = holdout.targets.multiply(history_items).tocsr()
    results = {}
    for name, targets in (("repeat", repeat_targets), ("new", holdout.targets - repeat_targets)):
        hit_counts, target_counts = (
            metrics.mask_hits(ranked_lists, targets).sum(axis=1),
            np.diff(targets.indptr),
        )
        recalls = hit_counts[target_counts > 0] / target_counts[target_counts > 0]
        results[f"{name}_recall@{ranked_lists.shape[1]}"] = float(recalls.mean()) if len(recalls) else 0.0
    repeat_count = int(metrics.mask_hits(ranked_lists, history_items).sum())
    return results | {"repeat_fraction": repeat_count / max(int((ranked_lists >= 0).sum()), 1)}


def _group_by_activity(ndcg: np.ndarray, holdout: Holdout, k: int) -> list[dict[str, Any]]:
    """Return nDCG for each tercile of the histories' distinct item counts."""
    history_lengths = np.diff(holdout.histories.distinct.indptr)[holdout.users]
    terciles = np.searchsorted(np.quantile(history_lengths, [1 / 3, 2 / 3]), history_lengths)
    return [
        {
            "group": f"{history_lengths[group_mask].min()} to {history_lengths[group_mask].max()} items",
            "users": int(group_mask.sum()),
            f"ndcg@{k}": float(ndcg[group_mask].mean()),
        }
        for group_mask in (terciles == tercile for tercile in np.unique(terciles))
    ]


def _group_by_popularity(hit_items: np.ndarray, holdout: Holdout, k: int) -> list[dict[str, Any]]:
    """Return recall for head items, tail items, and items that are absent from training."""
    degrees = holdout.train.item_degrees
    item_groups = np.where(
        degrees >= np.quantile(degrees[degrees > 0], 1 - HEAD_ITEM_FRACTION), 0, 1 + (degrees == 0)
    )
    target_counts, hit_counts = (
        np.bincount(item_groups[items], minlength=3) for items in (holdout.targets.indices, hit_items)
    )
    return [
        {
            "group": name,
            "pairs": int(target_counts[group_index]),
            f"recall@{k}": float(hit_counts[group_index] / target_counts[group_index]),
        }
        for group_index, name in enumerate(("head", "tail", "new"))
        if target_counts[group_index]
    ]
