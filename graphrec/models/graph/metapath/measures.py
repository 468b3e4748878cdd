"""The four meta-path measures, each expressed as factors on a path's steps and endpoints.

With M the number of path instances from x to y:

- `count` is M.
- `walk` is the probability that a random walk along the path leads from x to y (Lao and Cohen, 2010).
- `pathsim` is 2 M(x, y) / (M(x, x) + M(y, y)), for a symmetric path (Sun et al., 2011).
- `hetesim` is the cosine between the distributions of walks from x and from y at the path's midpoint. With an odd
number of steps, the midpoint is the edges of the middle step (Shi et al., 2014).
"""

from typing import TYPE_CHECKING, Literal

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.metapath_graph import MetaPathGraph
from graphrec.data.metapaths import ITEM, USER, PathSteps

if TYPE_CHECKING:
    from graphrec.kernels.metapaths import PathMatrices

PathMeasure = Literal["count", "walk", "pathsim", "hetesim"]


def compute_reciprocals(values: np.ndarray) -> np.ndarray:
    """Return 1 / values, and 0 for 0."""
    return np.divide(1, values, out=np.zeros(len(values)), where=values > 0)


def compute_transition_probabilities(step: csr_array) -> np.ndarray:
    """Return, for each row of `step`, the probability of each of its edges in a uniform random walk."""
    return compute_reciprocals(np.diff(step.indptr))


def count_normalized_steps(length: int, measure: PathMeasure) -> int:
    """Return how many leading steps of a path of `length` are row-normalized, as in a random walk."""
    return {"walk": length, "hetesim": (length + 1) // 2}.get(measure, 0)


def count_user_steps(path: PathSteps) -> int:
    """Return the number of steps from a user to the first item or attribute. `max_degree` does not limit them."""
    return next(k for k, step in enumerate((*path, None)) if step is None or step.source != USER)


def compute_midpoint_weights(steps: list[csr_array]) -> np.ndarray:
    """Return each midpoint node's weight in a squared norm: 1 / degree for an odd path length, else 1."""
    half, is_odd = divmod(len(steps), 2)
    return compute_transition_probabilities(steps[half]) if is_odd else np.ones(steps[half].shape[0])


def build_route(
    graph: MetaPathGraph,
    path: PathSteps,
    weight: float,
    measure: PathMeasure,
    max_degree: int | None,
    threads: int,
) -> "PathMatrices":
    """Convert `path` to the kernel's matrices and factors. For a user path, the lookup computes the start factors."""
    from graphrec.kernels.metapaths import PathMatrices, compute_squared_norms

    def compute_step_factors(steps: list[csr_array]) -> list[np.ndarray]:
        normalized_step_count = count_normalized_steps(len(path), measure)
        return [
            compute_transition_probabilities(step) if k < normalized_step_count else np.ones(step.shape[0])
            for k, step in enumerate(steps)
        ]

    uncapped_steps = [graph.get_step_matrix(step) for step in path]
    half = len(path) // 2
    steps = [
        graph.get_truncated_step_matrix(step, max_degree if k >= count_user_steps(path) else None)
        for k, step in enumerate(path)
    ]
    step_factors = compute_step_factors(uncapped_steps)
    start_factors, end_factors = np.ones(uncapped_steps[0].shape[0]), np.ones(uncapped_steps[-1].shape[1])
    if measure in ("count", "walk"):
        return PathMatrices(steps, step_factors, start_factors, end_factors * weight)
    reverse_steps = [graph.get_step_matrix(graph.schema.reverse_step(step)) for step in reversed(path)]
    end_squared_norms = compute_squared_norms(
        reverse_steps[:half],
        compute_step_factors(reverse_steps)[:half],
        compute_midpoint_weights(reverse_steps),
        threads,
    )
    if path[0].source == ITEM:
        start_factors = compute_squared_norms(
            steps[:half], step_factors[:half], compute_midpoint_weights(uncapped_steps), threads
        )
    if measure == "pathsim":
        return PathMatrices(
            steps, step_factors, start_factors / (2 * weight), end_squared_norms / (2 * weight)
        )
    # After the midpoint, a step reverses the walk from y, so it is normalized by the degree of its target node.
    for target_factors, step in zip([*step_factors, end_factors][:half:-1], reverse_steps, strict=False):
        target_factors *= compute_transition_probabilities(step)
    return PathMatrices(
        steps,
        step_factors,
        compute_reciprocals(np.sqrt(start_factors)),
        end_factors * compute_reciprocals(np.sqrt(end_squared_norms)) * weight,
    )
