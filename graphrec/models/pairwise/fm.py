"""A factorization machine (Rendle, 2010) over users, items and their attributes, trained with a ranking loss.

Interactions among user features are constant across items, and those among item features act as a bias. The
remaining term is the dot product of the summed user features and the summed item features.
"""

from collections.abc import Sequence
from copy import copy
from typing import Annotated, Self, override

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array, eye_array, hstack

from graphrec.data.dataset import Attribute, Dataset
from graphrec.errors import GraphRecError
from graphrec.models.base import Queries, Range, Run
from graphrec.models.checks import require_events
from graphrec.models.embedding.cold_start import normalize_by_kind
from graphrec.models.pairwise.base import (
    PAIRWISE_RANGES,
    PairwiseModel,
    PairwiseSettings,
    create_learning_rate_field,
)
from graphrec.models.storage.schema import StoredAs


class FMSettings(PairwiseSettings):
    learning_rate: float = create_learning_rate_field(1)
    attributes: float = Field(
        0.4,
        gt=0,
        le=10,
        description="The weight of a user's or an item's attributes, relative to 1 for its id.",
    )


class FM(PairwiseModel[FMSettings]):
    required_inputs = frozenset({"state", "attributes"})
    ranges = PAIRWISE_RANGES | {"attributes": Range(0.1, 2.0, log=True)}

    bias: np.ndarray
    attribute_kinds: np.ndarray
    # One row per attribute, zero if no trained user (or item) has it. An item attribute's last column is its bias.
    user_attribute_vectors: Annotated[np.ndarray, StoredAs("of_users")]
    item_attribute_vectors: Annotated[np.ndarray, StoredAs("of_items")]
    cold_mask: Annotated[
        np.ndarray, StoredAs("from_attributes")
    ]  # the items embedded from their attributes alone

    @override
    def fit(self, data: Dataset, run: Run) -> None:
        from graphrec.models.pairwise.trainer import PairwiseTrainer

        require_events(data, "fm")
        if not data.item_attributes.nnz + data.user_attributes.nnz:
            raise GraphRecError(
                "fm needs attributes, and the graph has none.",
                hint="Load some with --items or --users, or try bpr.",
            )
        kinds = self.attribute_kinds = data.attribute_kind_indices
        item_features, item_scale = self._build_features(data.item_attributes, data.item_degrees > 0)
        user_features, user_scale = self._build_features(
            data.user_attributes, np.diff(data.matrix.indptr) > 0
        )

        # The rows of `features` are the item ids, then the item attributes, then the user attributes.
        trainer, dim = PairwiseTrainer(data, self.settings, run), self.settings.dim
        item_count, user_feature_offset = len(data.items), len(data.items) + len(kinds)
        items, users = trainer.create_table(item_count, dim), trainer.create_table(len(data.users), dim)
        features = trainer.create_table(user_feature_offset + len(kinds), dim)
        item_composition = hstack(
            (eye_array(item_count, dtype=np.float32), item_features * item_scale), format="csr"
        )
        user_composition = hstack(
            (csr_array((len(data.users), user_feature_offset)), user_features * user_scale), format="csr"
        )
        trainer.fit(
            data.events.distinct,
            items,
            users,
            features,
            item_features=item_composition,
            query_features=user_composition,
            excluded_negatives=data.matrix,
        )

        feature_parameters = np.column_stack((features.vectors[:, :dim], features.bias))
        self.item_attribute_vectors = feature_parameters[item_count:user_feature_offset] * item_scale[:, None]
        self.user_attribute_vectors = feature_parameters[user_feature_offset:, :dim] * user_scale[:, None]
        item_parameters = item_composition @ feature_parameters[:user_feature_offset]
        self.finalize_fit(data, item_parameters[:, :dim], users.vectors[:, :dim], item_parameters[:, dim])
        self.cold_mask = np.zeros(item_count, bool)
        self._embed_cold_items(data.item_attributes)

    def _build_features(self, attributes: csr_array, is_trained: np.ndarray) -> tuple[csr_array, np.ndarray]:
        """Return `attributes` normalized per kind, and each attribute's weight: 0 unless a row in `is_trained` has
        it.
        """
        is_observed = attributes.T @ is_trained > 0
        # scaled so that many kinds do not outweigh the id
        kind_count = max(len(np.unique(self.attribute_kinds[is_observed])), 1)
        scale = (is_observed * self.settings.attributes / kind_count**0.5).astype(np.float32)
        return normalize_by_kind(attributes, self.attribute_kinds), scale

    @override
    def compute_context_vectors(self, queries: Queries) -> np.ndarray | None:
        if not self.user_attribute_vectors.any():
            return None
        if queries.attributes is None:
            return np.zeros((len(queries), self.settings.dim), np.float32)
        return normalize_by_kind(queries.attributes, self.attribute_kinds) @ self.user_attribute_vectors

    @override
    def get_scorable_mask(self, queries: Queries) -> np.ndarray:
        context_vectors = self.compute_context_vectors(queries)
        return super().get_scorable_mask(queries) | (
            False if context_vectors is None else context_vectors.any(axis=1)
        )

    def erase_attributes(self, indices: np.ndarray, attributes: Sequence[Attribute]) -> None:
        self.user_attribute_vectors[indices] = 0
        # `compute_context_vectors` then returns None, so `fold_in_weights` must drop its rows for that input.
        if not self.user_attribute_vectors.any():
            self.fold_in_weights = np.vstack(
                (self.fold_in_weights[: self.factors.shape[1]], self.fold_in_weights[-1:])
            )

    def get_cold_mask(self) -> np.ndarray:
        return self.cold_mask

    def with_catalog(self, item_attributes: csr_array) -> Self:
        model = copy(self)
        model._embed_cold_items(item_attributes)
        return model

    def _embed_cold_items(self, item_attributes: csr_array) -> None:
        """Give each item with no trained vector the sum of its known attributes' vectors and biases."""
        new_item_count = item_attributes.shape[0] - len(self.factors)
        parameters = np.pad(np.column_stack((self.factors, self.bias)), ((0, new_item_count), (0, 0)))
        cold_items = np.flatnonzero(
            np.pad(self.cold_mask, (0, new_item_count)) | ~parameters[:, :-1].any(axis=1)
        )
        parameters[cold_items] = (
            normalize_by_kind(item_attributes[cold_items], self.attribute_kinds) @ self.item_attribute_vectors
        )
        self.factors, self.bias = np.ascontiguousarray(parameters[:, :-1]), parameters[:, -1].copy()
        self.clear_caches()
        self.cold_mask = np.zeros(len(parameters), bool)
        self.cold_mask[cold_items] = self.get_embedded_mask()[cold_items]
