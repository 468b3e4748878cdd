"""A `Dataset` as a heterogeneous graph: its meta-path schema, and an adjacency matrix for each step."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.arrays import ragged
from graphrec.data.arrays.matrices import binarize_matrix, truncate_rows
from graphrec.data.dataset import Dataset
from graphrec.data.metapaths import (
    FOLLOWS,
    ITEM,
    USER,
    MetaPathSchema,
    PathStep,
    StepCardinality,
    escape_kind,
)
from graphrec.data.vocabulary import Vocabulary


class MetaPathGraph:
    """Nodes keep their item, user or attribute indices. Adjacency matrices are binary."""

    def __init__(self, data: Dataset) -> None:
        self.data = data
        kinds = [escape_kind(kind) for kind, _ in data.attributes]
        self._types = Vocabulary([ITEM, *sorted(set(kinds) - {ITEM, USER, FOLLOWS})])
        self._attribute_type = np.where(np.array(kinds, object) == ITEM, -1, self._types.get_indices(kinds))
        self._link_kinds = Vocabulary.from_keys(map(escape_kind, data.links.kinds))
        self._matrices: dict[PathStep, csr_array] = {}

    @cached_property
    def schema(self) -> MetaPathSchema:
        data = self.data
        cardinalities = dict(self._compute_link_cardinalities())
        for owner_type, attribute_matrix in ((ITEM, data.item_attributes), (USER, data.user_attributes)):
            owner_counts = np.bincount(attribute_matrix.indices, minlength=len(data.attributes))
            for kind in self._types.keys[1:]:
                if (counts := owner_counts[self.get_attribute_mask(kind)]).any():
                    cardinalities[PathStep(owner_type, kind)] = StepCardinality(
                        int(counts.sum()), int(np.count_nonzero(counts))
                    )
        for step, adjacency in (
            (PathStep(ITEM, USER), data.matrix),
            (PathStep(USER, USER, FOLLOWS), data.follows),
        ):
            if adjacency.nnz:
                cardinalities[step] = StepCardinality(0, 0)
        return MetaPathSchema(cardinalities)

    def get_attribute_mask(self, kind: str) -> np.ndarray:
        """Return a mask of the attributes of `kind`."""
        return self._attribute_type == self._types.get_index(kind)

    def get_step_matrix(self, step: PathStep) -> csr_array:
        if step not in self._matrices:
            self._matrices[step] = binarize_matrix(self._build_step_matrix(step).tocsr(), float)
        return self._matrices[step]

    def get_truncated_step_matrix(self, step: PathStep, max_entries: int | None) -> csr_array:
        """Return the matrix of `step` with at most `max_entries` entries per row.

        A hub keeps its most popular items, its first users in sample order, or its first attributes.
        """
        matrix = self.get_step_matrix(step)
        if max_entries is None or np.diff(matrix.indptr).max(initial=0) <= max_entries:
            return matrix
        priority_order = np.arange(matrix.shape[1])
        if step.target == ITEM:
            priority_order = np.argsort(-self.data.item_degrees, kind="stable")
        elif step.target == USER:
            priority_order = self.data.sample_order
        truncated = truncate_rows(matrix[:, priority_order].sorted_indices(), max_entries).tocoo()
        return binarize_matrix(
            ragged.build_incidence_matrix(truncated.row, priority_order[truncated.col], matrix.shape), float
        )

    def _build_step_matrix(self, step: PathStep) -> csr_array:
        data = self.data
        if step.relationship == "INTERACTED":
            return data.matrix if step.source == USER else data.matrix.T
        if step.relationship == "FOLLOWS":
            return data.follows.T if step.is_reversed else data.follows
        if step.relationship == "LINKED":
            return self._build_link_matrix(step)
        if step.source not in (ITEM, USER):
            return self.get_step_matrix(PathStep(step.target, step.source)).T
        attribute_matrix = (data.item_attributes if step.source == ITEM else data.user_attributes).tocoo()
        mask = self.get_attribute_mask(step.target)[attribute_matrix.col]
        return ragged.build_incidence_matrix(
            attribute_matrix.row[mask], attribute_matrix.col[mask], attribute_matrix.shape
        )

    @cached_property
    def _bidirectional_links(self) -> tuple[np.ndarray, ...]:
        """Each link in both directions: source, target, source type, target type, kind, is directed, is reverse."""
        links = self.data.links
        source, target = np.append(links.source, links.target), np.append(links.target, links.source)
        types = np.append(np.zeros(len(self.data.items), int), self._attribute_type)
        kind = np.tile(self._link_kinds.get_indices(map(escape_kind, links.kinds))[links.kind], 2)
        is_reverse = np.arange(len(source)) >= len(links)
        return source, target, types[source], types[target], kind, np.tile(links.directed, 2), is_reverse

    def _build_link_matrix(self, step: PathStep) -> csr_array:
        source, target, source_type, target_type, kind, directed, is_reverse = self._bidirectional_links
        source_type_index, target_type_index = (
            self._types.get_index(step.source),
            self._types.get_index(step.target),
        )
        mask = (source_type == source_type_index) & (target_type == target_type_index)
        if step.link_kind:
            mask &= (kind == self._link_kinds.get_index(step.link_kind)) & (
                ~directed | (is_reverse == step.is_reversed)
            )
        item_count, attribute_count = len(self.data.items), len(self.data.attributes)
        (first_row, row_count), (first_column, column_count) = (
            (0, item_count) if node_type == ITEM else (item_count, attribute_count) for node_type in step[:2]
        )
        return ragged.build_incidence_matrix(
            source[mask] - first_row, target[mask] - first_column, (row_count, column_count)
        )

    def _compute_link_cardinalities(self) -> Iterator[tuple[PathStep, StepCardinality]]:
        source, target, source_type, target_type, kind, directed, is_reverse = self._bidirectional_links
        data = self.data
        is_item_attribute = np.bincount(data.item_attributes.indices, minlength=len(data.attributes)) > 0
        is_counted = np.append(np.ones(len(data.items), bool), is_item_attribute)[source]
        keys = source_type, target_type, kind, directed & is_reverse
        sort_order = np.lexsort(keys)
        for group in np.split(sort_order, ragged.find_run_starts(*(key[sort_order] for key in keys)))[1:]:
            source_type_index, target_type_index, kind_index, is_reversed = (
                int(key[group[0]]) for key in keys
            )
            group = group[is_counted[group]]
            pair_keys = np.unique(source[group].astype(np.int64) * data.links.n_nodes + target[group])
            if min(source_type_index, target_type_index) >= 0:
                step = PathStep(
                    self._types[source_type_index],
                    self._types[target_type_index],
                    self._link_kinds[kind_index],
                    bool(is_reversed),
                )
                yield step, StepCardinality(len(pair_keys), len(np.unique(target[group])))
