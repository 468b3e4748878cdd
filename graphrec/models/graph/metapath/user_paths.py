"""Meta-paths that start at a user, such as `user-follows-user-item`.

The model stores no per-user data. A lookup computes the first steps from the friends, histories and attributes in
its queries, and the remaining steps from stored matrices between items and attributes.
"""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy.sparse import block_diag, csr_array, diags_array

from graphrec.data.arrays.matrices import binarize_matrix
from graphrec.data.metapath_graph import MetaPathGraph
from graphrec.data.metapaths import ITEM, USER, PathSteps
from graphrec.models.base import Queries
from graphrec.models.graph.metapath.measures import (
    PathMeasure,
    compute_midpoint_weights,
    compute_reciprocals,
    compute_transition_probabilities,
    count_normalized_steps,
    count_user_steps,
)

if TYPE_CHECKING:
    from graphrec.kernels.metapaths import PathMatrices

MAX_FOLLOWS_STEPS = 2  # the depth of the friends in `Queries`


def get_unsupported_reason(path: PathSteps, measure: PathMeasure) -> str | None:
    """Return why a lookup cannot score the user path `path`, or None if it can."""
    hops = count_user_steps(path) - 1
    if hops > MAX_FOLLOWS_STEPS or any(step.is_reversed for step in path[:hops]):
        return f"it may start with at most {MAX_FOLLOWS_STEPS} steps of `follows`, and none of `~follows`"
    if any(step[:2] == (ITEM, USER) for step in path):
        return "after a user's friends or attributes, it may not lead from an item back to its users"
    if measure == "hetesim" and len(path) // 2 not in (hops, hops + 1):
        return "HeteSim needs its middle at the first item or attribute, or one step before; use measure=walk"
    return None


@dataclass(frozen=True, eq=False)
class UserPath:
    hops: int  # steps of `follows`
    by_items: bool  # True if the next step leads to items, False if to attributes
    length: int
    # Two diagonal matrices: the mask of the items or attributes that this step may reach, and their HeteSim
    # midpoint weights. The matrices of the remaining steps follow.
    matrices: list[csr_array]

    @classmethod
    def from_route(cls, graph: MetaPathGraph, path: PathSteps, route: "PathMatrices") -> Self:
        user_step_count = count_user_steps(path)
        target_type = path[user_step_count - 1].target
        allowed = (
            np.ones(len(route.target_scales))
            if target_type == ITEM
            else graph.get_attribute_mask(target_type).astype(float)
        )
        midpoint_weights = (
            compute_midpoint_weights([graph.get_step_matrix(step) for step in path])
            if len(path) // 2 == user_step_count
            else allowed
        )
        matrices = [_build_diagonal(allowed), _build_diagonal(midpoint_weights)]
        for step, matrix, step_factors in list(zip(path, route.steps, route.row_scales, strict=True))[
            user_step_count:
        ]:
            matrix = _build_diagonal(step_factors) @ matrix
            matrices.append(matrices.pop() @ matrix if step.source == USER else matrix)
        return cls(
            user_step_count - 1,
            target_type == ITEM,
            len(path),
            [*matrices, _build_diagonal(route.target_scales)],
        )

    @property
    def required_inputs(self) -> set[str]:
        return ({"friends"} if self.hops else set()) | (set() if self.by_items else {"attributes"})

    def mask_user_attributes(self, node_types: list[str], mask: np.ndarray) -> None:
        """Zero the attributes where `mask` is 0 in each step from or to users. `node_types` is the whole path."""
        positions = [position for position, node_type in enumerate(node_types) if node_type != USER]
        for index, (source, target) in enumerate(pairwise(positions), 2):
            matrix = self.matrices[index]
            if node_types[source] != ITEM and node_types[source + 1] == USER:
                matrix = _build_diagonal(mask) @ matrix
            if node_types[target] != ITEM and node_types[target - 1] == USER:
                matrix = matrix @ _build_diagonal(mask)
            self.matrices[index] = matrix

    def score(self, queries: Queries, measure: PathMeasure) -> csr_array:
        allowed, midpoint_weights, *remaining_matrices = self.matrices
        normalized_step_count = count_normalized_steps(self.length, measure)
        half, is_odd = divmod(self.length, 2)
        path_weights = _build_diagonal(np.ones(len(queries)))
        hop_queries = queries
        for hop in range(self.hops + 1):
            edges = (
                hop_queries.friends
                if hop < self.hops
                else hop_queries.matrix
                if self.by_items
                else hop_queries.attributes
            )
            if edges is None:
                return csr_array((len(queries), remaining_matrices[-1].shape[1]))
            step = binarize_matrix(edges, float) if hop < self.hops or self.by_items else edges @ allowed
            if hop == half:
                squared_norms = path_weights.power(2) @ (
                    compute_transition_probabilities(step) if is_odd else np.ones(step.shape[0])
                )
            path_weights = (
                path_weights @ _build_diagonal(compute_transition_probabilities(step))
                if hop < normalized_step_count
                else path_weights
            ) @ step
            hop_queries = hop_queries.friend_queries or hop_queries
        if measure == "hetesim":
            if half > self.hops:
                squared_norms = path_weights.power(2) @ midpoint_weights.diagonal()
            path_weights = _build_diagonal(compute_reciprocals(np.sqrt(squared_norms))) @ path_weights
        for matrix in remaining_matrices:
            path_weights = path_weights @ matrix
        return path_weights


def pack_user_paths(paths: list[UserPath]) -> tuple[list[dict[str, Any]], csr_array]:
    """Convert `paths` to a storable form: a JSON layout and one block-diagonal matrix."""
    layout = [
        vars(path) | {"matrices": [list(map(int, matrix.shape)) for matrix in path.matrices]}
        for path in paths
    ]
    matrices = [matrix for path in paths for matrix in path.matrices]
    return layout, csr_array(block_diag(matrices, "csr") if paths else (0, 0))


def unpack_user_paths(layout: list[dict[str, Any]], blocks: csr_array) -> list[UserPath]:
    paths, row, column = [], 0, 0
    for entry in layout:
        paths.append(replace(UserPath(**entry), matrices=[]))
        for height, width in entry["matrices"]:
            paths[-1].matrices.append(blocks[row : row + height, column : column + width])
            row, column = row + height, column + width
    return paths


def _build_diagonal(values: np.ndarray) -> csr_array:
    return diags_array(values, format="csr")
