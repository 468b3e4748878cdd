"""Compare a model's vectors with one attribute kind: k-NN label consistency, and likely mislabeled items."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.dataset import build_attribute_matrix
from graphrec.data.vocabulary import Vocabulary
from graphrec.errors import NotFoundError, UsageError, format_unknown_name_error
from graphrec.evaluate import labels as voting
from graphrec.jobs.analysis.item_analysis import MAX_NEIGHBORS
from graphrec.jobs.export.vectors import load_vector_model
from graphrec.models.capabilities import SupportsColdStart
from graphrec.models.registry import ATTRIBUTE_MODEL_KINDS
from graphrec.recommend.options import parse_integer
from graphrec.recommend.request import MAX_LIST_LENGTH
from graphrec.serving.model_cache import ModelCache
from graphrec.serving.responses import read_titles
from graphrec.store.read.dataset import read_attributes

logger = logging.getLogger(__name__)

MAX_CHECKED_ITEMS = 50_000  # each is compared with every item


@dataclass(frozen=True, eq=False)
class LabeledItems:
    """The items that have a trained vector and a label, by descending popularity."""

    model: str
    version: int | None
    ids: list[str]
    vectors: np.ndarray
    user_counts: np.ndarray
    labels: csr_array  # shape (items, values)
    values: list[str]

    def get_labels(self, row: int) -> list[str]:
        return [self.values[value] for value in np.sort(self.labels[[row]].indices)]


def load_labeled_items(model_cache: ModelCache, kind: str | None, model: str | None) -> LabeledItems:
    """If `kind` is None, all items have the same label."""
    loaded_model, vector_model = load_vector_model(model_cache, model)
    recommender, catalog = loaded_model.recommender, loaded_model.recommender.catalog
    if kind is None:
        rows = [(item, "", "") for item in catalog.items]
    else:
        all_attributes = read_attributes(model_cache.connection.store, "Item")
        rows = [row for row in all_attributes if row[1] == kind]
        if not rows:
            raise UsageError(format_unknown_name_error("attribute", kind, {row[1] for row in all_attributes}))
    values = Vocabulary.from_keys(row[1:] for row in rows)
    labels, popularity = build_attribute_matrix(catalog.items, values, rows), catalog.get_popularity()
    items = popularity.ranking[np.diff(labels.indptr)[popularity.ranking] > 0]
    items = items[~recommender.lacks_vector(items) & ~recommender.is_attribute_only(items)]
    if len(items) < 2:
        raise NotFoundError(
            f"Fewer than two such items have a trained {loaded_model.name} vector.", hint="Train it again."
        )
    ids = [catalog.items[item] for item in items]
    vectors, names = (
        vector_model.get_item_vectors()[recommender.items.get_indices(ids)],
        [value for _, value in values],
    )
    return LabeledItems(
        loaded_model.name, loaded_model.version, ids, vectors, popularity.counts[items], labels[items], names
    )


def _select_model(model_cache: ModelCache, kind: str, model: str | None) -> str:
    """Return the model to compare with the labels. One that may have trained on them must be named explicitly."""
    loaded_model, vector_model = load_vector_model(model_cache, model)
    if (
        isinstance(vector_model, SupportsColdStart)
        or loaded_model.recommender.fitted.kind in ATTRIBUTE_MODEL_KINDS
    ):
        warning = f"{loaded_model.name} may have learned from {kind} itself."
        if model is None:
            raise UsageError(
                warning,
                hint=f"Train item2vec and pass it as --model, or pass {loaded_model.name} explicitly.",
            )
        logger.info(f"{warning} item2vec uses only events.")
    return loaded_model.name


def measure_consistency(
    model_cache: ModelCache, kind: str, model: str | None, neighbors: int
) -> dict[str, Any]:
    neighbors = parse_integer("neighbors", neighbors, 1, MAX_NEIGHBORS)
    items = load_labeled_items(model_cache, kind, _select_model(model_cache, kind, model))
    groups = voting.compute_consistency(items.vectors, items.labels, items.user_counts, neighbors)
    return {"model": items.model, "version": items.version, "groups": groups}


def find_mislabels(
    model_cache: ModelCache, kind: str, model: str | None, n: int, neighbors: int
) -> dict[str, Any]:
    n, neighbors = (
        parse_integer("n", n, 1, MAX_LIST_LENGTH),
        parse_integer("neighbors", neighbors, 1, MAX_NEIGHBORS),
    )
    items = load_labeled_items(model_cache, kind, _select_model(model_cache, kind, model))
    checked_count = min(len(items.ids), MAX_CHECKED_ITEMS)
    votes = voting.count_neighbor_votes(items.vectors, items.labels, np.arange(checked_count), neighbors)
    mislabeled_rows = voting.find_mislabels(votes)
    titles_by_id = read_titles(model_cache.connection.store, (items.ids[row] for row in mislabeled_rows[:n]))
    rows = [
        {
            "item": items.ids[row],
            "title": titles_by_id.get(items.ids[row]),
            "labels": items.get_labels(row),
            "voted": items.values[votes.label[row]],
            "votes": int(votes.votes[row]),
            "own_votes": int(votes.assigned_label_votes[row]),
            "users": int(items.user_counts[row]),
        }
        for row in mislabeled_rows[:n]
    ]
    counts = {"labelled": len(items.ids), "checked": checked_count, "found": len(mislabeled_rows)}
    return {"model": items.model, "version": items.version, **counts, "items": rows}
