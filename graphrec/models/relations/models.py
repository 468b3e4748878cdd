"""The models `substitutes` and `complements`. Each stores a list per item, and extends it to new items by content."""

from abc import abstractmethod
from copy import copy
from typing import ClassVar, Self, override

import numpy as np
from scipy.sparse import csr_array, vstack

from graphrec.data.arrays import ragged
from graphrec.data.arrays.matrices import binarize_matrix, normalize_row_sums
from graphrec.data.arrays.top_k import select_top_k
from graphrec.data.dataset import Dataset
from graphrec.data.item_content import NewItems
from graphrec.models.base import Run
from graphrec.models.content.features import ContentFeatures
from graphrec.models.content.vectorizer import ContentVectorizer
from graphrec.models.graph.base import NeighborModel
from graphrec.models.relations.ranking import DEMAND_WEIGHT, keep_highest
from graphrec.models.relations.settings import COMPLEMENTS, SUBSTITUTES, ComplementSettings, RelationSettings

MAX_BATCH_SCORE_COUNT = 4_000_000
MAX_NEW_ITEMS_PER_LIST = 3
POOLED_NEIGHBOR_COUNT = 10  # a new item's complements are those of this many of its nearest items
POOLING_EXPONENT = 3  # each is weighted by its cosine to this power


class RelationModel[S: RelationSettings](NeighborModel[S]):
    """A list of items is scored by the sum of its items' rows of `neighbors`."""

    relation: ClassVar[str]

    # The items' strongest content features, and the arrays of their vectorizer. Both are empty without content.
    profiles: csr_array
    content_arrays: dict[str, np.ndarray]

    @override
    def fit(self, data: Dataset, run: Run) -> None:
        from graphrec.models.relations.joint_fit import compute_relations

        settings = ComplementSettings.model_validate(self.settings.model_dump())
        vars(self).update(compute_relations(data, settings, run)[self.relation])

    def accepts_new_items(self) -> bool:
        return bool(self.content_arrays)

    def with_new_items(self, new_items: NewItems) -> Self:
        item_count, trained_count = len(new_items.items), self.neighbors.shape[0]
        trained_lists = csr_array(
            (self.neighbors.data, self.neighbors.indices, self.neighbors.indptr),
            shape=(trained_count, item_count),
        )
        model = copy(self)
        model.neighbors = self.add_new_lists(trained_lists, self._find_nearest_items(new_items))
        return model

    @abstractmethod
    def add_new_lists(self, trained_lists: csr_array, nearest_items: csr_array) -> csr_array:
        """Return the (items, items) lists, given those of the trained items and each new item's `nearest_items`."""

    def _find_nearest_items(self, new_items: NewItems) -> csr_array:
        """Return each new item's highest content cosines, shape (new items, items). Ties go by recent demand."""
        vectorizer = ContentVectorizer.from_arrays(self.content_arrays).with_new_terms(new_items.content)
        new_features = vectorizer.transform(new_items.content)
        features = ContentFeatures(self.profiles, self.content_arrays["vectors"]).append_rows(new_features)
        trained_count, new_count = self.profiles.shape[0], len(new_features)
        priority = np.pad(self.content_arrays["priority"], (0, new_count), constant_values=1) / (
            1 + DEMAND_WEIGHT
        )
        batch_size, batches = max(MAX_BATCH_SCORE_COUNT // len(features), 1), []
        for rows in np.split(np.arange(new_count), range(batch_size, new_count, batch_size)):
            scores = features.compute_dot_products(new_features.select_rows(rows)) * priority
            scores[np.arange(len(rows)), trained_count + rows] = 0
            columns = select_top_k(scores, self.settings.neighbors)
            values = np.take_along_axis(scores, columns, axis=1).astype(np.float32)
            row, rank = np.nonzero(values > 0)
            batches.append(csr_array((values[row, rank], (row, columns[row, rank])), shape=scores.shape))
        return vstack(batches, "csr")


class Substitutes(RelationModel[RelationSettings]):
    """Items that a customer would choose instead. `substitutes.py` computes the scores."""

    relation = SUBSTITUTES

    @override
    def add_new_lists(self, trained_lists: csr_array, nearest_items: csr_array) -> csr_array:
        """A new item also joins the lists of its nearest items, at its cosine times that list's highest score."""
        trained_count = trained_lists.shape[0]
        reverse = keep_highest(nearest_items[:, :trained_count].T.tocsr(), MAX_NEW_ITEMS_PER_LIST)
        rows = ragged.get_row_indices(reverse.indptr)
        highest_scores = trained_lists.max(axis=1).toarray()[rows]
        scores = reverse.data * np.where(highest_scores > 0, highest_scores, 1)
        additions = csr_array(
            (scores, reverse.indices + trained_count, reverse.indptr), shape=trained_lists.shape
        )
        return vstack((trained_lists + additions, nearest_items), "csr")


class Complements(RelationModel[ComplementSettings]):
    """Items that are bought together more often than their popularity explains; see `complements.py`."""

    relation = COMPLEMENTS

    @override
    def add_new_lists(self, trained_lists: csr_array, nearest_items: csr_array) -> csr_array:
        """A new item has the mean list of its nearest trained items, without its best substitutes."""
        sources = nearest_items[:, : trained_lists.shape[0]].power(POOLING_EXPONENT)
        pooled = normalize_row_sums(keep_highest(sources, POOLED_NEIGHBOR_COUNT)) @ trained_lists
        pooled -= pooled * binarize_matrix(keep_highest(nearest_items, POOLED_NEIGHBOR_COUNT))
        return vstack((trained_lists, keep_highest(pooled, self.settings.neighbors)), "csr")
