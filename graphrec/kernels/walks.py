"""Random walks on a CSR graph, with node2vec's bias by rejection sampling (after Yang et al., 2019).

Each trial samples a height under the envelope. Below the smaller of the common-neighbor and outward biases, any
proposed edge onward is accepted. The middle band accepts only a step with the larger bias. If that is a step to a
common neighbor, it is proposed from the shorter of the two adjacency rows, and the band shrinks in proportion. The
top band holds the rest of the return bias.

Nothing is stored per pair of edges, so memory is linear in the graph. A block of walks advances in lockstep with
almost no branches, so that their memory reads overlap.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64
from scipy.sparse import csr_array

from graphrec.kernels import random_sampling, simd
from graphrec.kernels.caching import inline_kernel, kernel
from graphrec.kernels.random_sampling import (
    SPLITMIX_INCREMENT,
    random_below,
    random_fraction,
    sample_alias,
    splitmix64,
)
from graphrec.kernels.simd import prefetch

WALKS_PER_BLOCK = 256  # walks that advance in lockstep
# Finding an edge's weight takes a binary search, so a weighted graph proposes from the previous node only below
# this fraction.
MAX_WEIGHTED_BAND_FRACTION = 0.05
BITS_PER_WORD = 64  # A row's bitset has one or two words per neighbor, up to one bit per node.

# The state of one walk. `last_nodes`, `edge_starts` and `last_degrees` are indexed by CURRENT or PREVIOUS, which
# selects without a branch. The bands end at `middle_bound` and `upper_bound`, and a return step is accepted below
# `return_bound`. The middle band proposes from the edges of `proposal_side`. `bitset_start` and `bitset_mask`
# locate the other node's bitset; if `is_inexact`, a set bit is inconclusive. `read_offset` is what the next stage
# of a trial reads: an edge, then a bitset word.
CURRENT, PREVIOUS = 0, 1
WALK_STATE_DTYPE = np.dtype(
    [("edge_starts", np.int64, 2), ("last_nodes", np.int32, 2), ("last_degrees", np.int32, 2)]
    + [(name, np.uint64) for name in ("rng_state", "bitset_start", "read_offset")]
    + [(name, np.float64) for name in ("trial_height", "middle_bound", "upper_bound", "return_bound")]
    + [
        (name, np.uint32)
        for name in ("next_node", "walk_length", "proposal_side", "bitset_mask", "is_inexact")
    ]
)


class RandomWalker(NamedTuple):
    """A graph preprocessed for random walks. Unused arrays are empty, except `neighbor_bitsets`, which has one word."""

    indptr: np.ndarray
    indices: np.ndarray  # sorted within a row
    alias_table: np.ndarray  # empty if all edge weights are equal
    # One bitset per row, indexed by the low bits of its neighbors. A hub has one bit per node, so its bitset is
    # exact. Any other row's is a filter that rules out most nodes.
    bitset_indptr: np.ndarray  # the offset of each row's bitset, in words
    neighbor_bitsets: np.ndarray
    relative_weights: np.ndarray  # each edge's weight divided by the maximum of its row
    max_probabilities: np.ndarray  # each row's maximum weight divided by its sum
    # The biases of a step to the previous node, to a neighbor of that node, and to any other node.
    return_bias: float
    common_neighbor_bias: float
    outward_bias: float

    @classmethod
    def from_graph(
        cls, graph: csr_array, p: float = 1, q: float = 1, is_bipartite: bool = False, threads: int = 1
    ) -> "RandomWalker":
        """`graph` must have positive weights and sorted indices. `p` and `q` are node2vec's parameters."""
        indptr, indices = graph.indptr.astype(np.int64), graph.indices.astype(np.int32, copy=False)
        biases = np.array([1 / p, 1 / q if is_bipartite else 1, 1 / q])
        return_bias, common_neighbor_bias, outward_bias = (biases / biases[1:].max()).tolist()
        alias_table, degrees = np.empty((0, 3), np.int32), np.diff(indptr)
        if graph.nnz and graph.data.min() < graph.data.max():
            alias_table = random_sampling.build_alias_table(indptr, indices, graph.data, threads)
        bitset_indptr, neighbor_bitsets = np.empty(0, np.int64), np.zeros(1, np.uint64)
        if common_neighbor_bias != outward_bias:
            word_counts = 2 ** np.ceil(
                np.log2(np.clip(np.minimum(degrees, len(degrees) / BITS_PER_WORD), 1, None))
            )
            bitset_indptr = np.concatenate(([0], word_counts.astype(np.int64).cumsum()))
            neighbor_bitsets = np.zeros(bitset_indptr[-1], np.uint64)
            _fill_bitsets(indptr, indices, bitset_indptr, neighbor_bitsets)
        relative_weights, max_probabilities = np.empty(0, np.float32), 1 / np.maximum(degrees, 1)
        if len(alias_table) and not return_bias == common_neighbor_bias == outward_bias:
            max_weights = np.maximum.reduceat(np.append(graph.data, 1), indptr[:-1])
            relative_weights = (graph.data / np.repeat(max_weights, degrees)).astype(np.float32)
            max_probabilities = max_weights / np.maximum(graph.sum(axis=1, dtype=np.float64), max_weights)
        return cls(
            indptr,
            indices,
            alias_table,
            bitset_indptr,
            neighbor_bitsets,
            relative_weights,
            max_probabilities,
            return_bias,
            common_neighbor_bias,
            outward_bias,
        )

    def generate_walks(
        self, start_nodes: np.ndarray, length: int, seed: int, first_walk_index: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return (indptr, nodes) of one walk from each of `start_nodes`, of `length` nodes or until a dead end.

        Walk i depends only on `seed` and `first_walk_index + i`, so the result does not depend on batching.
        """
        indptr, nodes = (
            np.zeros(len(start_nodes) + 1, np.int64),
            np.empty(len(start_nodes) * length, np.int32),
        )
        scratch = np.zeros(WALKS_PER_BLOCK, WALK_STATE_DTYPE), *np.empty((3, WALKS_PER_BLOCK + 1), np.uint32)
        _generate_walks(
            self,
            start_nodes.astype(np.int32, copy=False),
            length,
            uint64(seed),
            first_walk_index,
            indptr,
            nodes,
            *scratch,
        )
        return indptr, nodes[: indptr[-1]]


@kernel()
def _fill_bitsets(
    indptr: np.ndarray, indices: np.ndarray, bitset_indptr: np.ndarray, neighbor_bitsets: np.ndarray
) -> None:
    for row in range(len(indptr) - 1):
        mask = BITS_PER_WORD * (bitset_indptr[row + 1] - bitset_indptr[row]) - 1
        for edge in range(indptr[row], indptr[row + 1]):
            bit = uint64(indices[edge] & mask)
            neighbor_bitsets[uint64(bitset_indptr[row]) + bit // uint64(BITS_PER_WORD)] |= uint64(
                1
            ) << bit % uint64(BITS_PER_WORD)


@inline_kernel
def _find_relative_weight(walker: RandomWalker, walk: Any, side: int) -> float:
    """Return the relative weight of the edge from the node at `side` to `walk.next_node`, or 0 if there is none."""
    edge, remaining_count = walk.edge_starts[side], walk.last_degrees[side]
    while remaining_count > 1:
        half = remaining_count >> 1
        edge += half * (walker.indices[uint64(edge + half)] <= walk.next_node)
        remaining_count -= half
    is_found = walker.indices[uint64(edge)] == walk.next_node
    return is_found * (
        walker.relative_weights[uint64(edge)] if len(walker.relative_weights) else np.float32(1)
    )


@inline_kernel
def _generate_bits(walk: Any) -> uint64:
    walk.rng_state += SPLITMIX_INCREMENT
    return splitmix64(walk.rng_state)


@inline_kernel
def _sample_neighbor(walker: RandomWalker, walk: Any) -> int:
    bits, start, degree = _generate_bits(walk), walk.edge_starts[CURRENT], walk.last_degrees[CURRENT]
    if len(walker.alias_table):
        return sample_alias(walker.alias_table, start, degree, bits)
    return walker.indices[uint64(start + random_below(bits, degree))]


@inline_kernel
def _sample_trial(walker: RandomWalker, walk: Any) -> None:
    """Sample a trial height, and an edge from the proposal distribution of its band."""
    bits = _generate_bits(walk)
    walk.trial_height = walk.upper_bound * random_fraction(bits)
    side = uint64(walk.proposal_side) & uint64(walk.trial_height >= walker.outward_bias)
    if not len(walker.alias_table):
        walk.read_offset = walk.edge_starts[side] + random_below(bits, walk.last_degrees[side])
        prefetch(walker.indices, walk.read_offset)
    elif side == CURRENT:
        walk.next_node = _sample_neighbor(walker, walk)
    else:
        walk.next_node = walker.indices[
            uint64(walk.edge_starts[PREVIOUS] + random_below(bits, walk.last_degrees[PREVIOUS]))
        ]


@inline_kernel
def _load_proposal(walker: RandomWalker, walk: Any) -> None:
    """Load the proposed node, and prefetch its bitset word if the trial height requires it."""
    if not len(walker.alias_table):
        walk.next_node = walker.indices[walk.read_offset]
    needs_bitset = uint64(walk.trial_height >= min(walker.common_neighbor_bias, walker.outward_bias))
    walk.read_offset = (
        walk.bitset_start + uint64(walk.next_node & walk.bitset_mask) // uint64(BITS_PER_WORD)
    ) & (uint64(0) - needs_bitset)
    prefetch(walker.neighbor_bitsets, walk.read_offset)


@inline_kernel
def _test_proposal(walker: RandomWalker, walk: Any) -> tuple[bool, bool]:
    """Return whether the proposal is rejected, and whether it instead needs the slower `_resolve_proposal`."""
    height, is_return = walk.trial_height, walk.next_node == walk.last_nodes[PREVIOUS]
    is_bit_set = (
        np.int64(walker.neighbor_bitsets[walk.read_offset] >> uint64(walk.next_node) % uint64(BITS_PER_WORD))
        & 1
    )
    needs_bitset = ~is_return & (height >= min(walker.common_neighbor_bias, walker.outward_bias))
    is_undecided = (height >= walk.middle_bound) | (needs_bitset & is_bit_set & walk.is_inexact)
    is_rejected = (is_return & (height >= walk.return_bound)) | (
        needs_bitset & (is_bit_set ^ (walker.common_neighbor_bias > walker.outward_bias))
    )
    return is_rejected & ~is_undecided, is_undecided


@inline_kernel
def _resolve_proposal(walker: RandomWalker, walk: Any) -> bool:
    """Return whether an undecided proposal is accepted, by a binary search for its edge."""
    if walk.trial_height >= walk.middle_bound:
        walk.next_node, band_start, band_end = walk.last_nodes[PREVIOUS], walk.middle_bound, walk.upper_bound
    elif walk.proposal_side == PREVIOUS:
        band_start, band_end = walker.outward_bias, walk.middle_bound
    else:
        return (_find_relative_weight(walker, walk, PREVIOUS) > 0) == (
            walker.common_neighbor_bias > walker.outward_bias
        )
    return walk.trial_height - band_start < (band_end - band_start) * _find_relative_weight(
        walker, walk, CURRENT
    )


@inline_kernel
def _run_trials(
    walker: RandomWalker,
    walk_states: np.ndarray,
    pending_walks: np.ndarray,
    count: int,
    rejected_walks: np.ndarray,
    undecided_walks: np.ndarray,
) -> int:
    """Run one trial for each of `count` `pending_walks`. Fill `rejected_walks`, and return their count."""
    for k in range(uint64(count)):  # each loop prefetches what the next one reads
        _sample_trial(walker, walk_states[pending_walks[k]])
    for k in range(uint64(count)):
        _load_proposal(walker, walk_states[pending_walks[k]])
    rejected_count = undecided_count = 0
    for k in range(uint64(count)):
        walk_index = rejected_walks[uint64(rejected_count)] = undecided_walks[uint64(undecided_count)] = (
            pending_walks[k]
        )
        outcome = _test_proposal(walker, walk_states[walk_index])
        rejected_count, undecided_count = rejected_count + outcome[0], undecided_count + outcome[1]
    for k in range(uint64(undecided_count)):
        rejected_walks[uint64(rejected_count)] = undecided_walks[k]
        rejected_count += not _resolve_proposal(walker, walk_states[undecided_walks[k]])
    return rejected_count


@inline_kernel
def _advance_walk(walker: RandomWalker, walk: Any) -> bool:
    """Move to `walk.next_node`. Return whether that node has outgoing edges."""
    start = walker.indptr[walk.next_node]
    degree = walker.indptr[uint64(walk.next_node + 1)] - start
    walk.last_nodes[PREVIOUS], walk.last_nodes[CURRENT] = walk.last_nodes[CURRENT], walk.next_node
    walk.edge_starts[PREVIOUS], walk.edge_starts[CURRENT] = walk.edge_starts[CURRENT], start
    walk.last_degrees[PREVIOUS], walk.last_degrees[CURRENT] = walk.last_degrees[CURRENT], degree
    walk.walk_length += 1
    return degree > 0


@inline_kernel
def _set_band_bounds(walker: RandomWalker, walk: Any) -> None:
    max_probability = walker.max_probabilities[walk.next_node]
    # an upper bound on the probability of common neighbors
    max_common_probability = min(walk.last_degrees[PREVIOUS] * max_probability, 1.0)
    walk.proposal_side = side = uint64(
        (walker.common_neighbor_bias > walker.outward_bias)
        & (max_common_probability < (MAX_WEIGHTED_BAND_FRACTION if len(walker.relative_weights) else 1.0))
    )
    band_height = side * (1 - walker.outward_bias)
    walk.middle_bound, walk.return_bound = (
        1 - band_height * (1 - max_common_probability),
        min(walker.return_bias, 1 - band_height),
    )
    walk.upper_bound = (walk.middle_bound + (walker.return_bias - walk.return_bound) * max_probability) * (
        walk.last_degrees[CURRENT] > 1
    )
    if len(walker.bitset_indptr):
        other_node = uint64(walk.last_nodes[side ^ uint64(1)])
        walk.bitset_start = walker.bitset_indptr[other_node]
        walk.bitset_mask = (
            BITS_PER_WORD * (walker.bitset_indptr[other_node + uint64(1)] - walk.bitset_start) - 1
        )
        walk.is_inexact = (walk.bitset_mask < len(walker.indptr) - 2) | (
            side & (len(walker.relative_weights) > 0)
        )


@kernel(random_sampling, simd)
def _generate_walks(
    walker: RandomWalker,
    start_nodes: np.ndarray,
    length: int,
    seed: uint64,
    first_walk_index: int,
    indptr: np.ndarray,
    nodes: np.ndarray,
    walk_states: np.ndarray,
    active_walks: np.ndarray,
    rejected_walks: np.ndarray,
    undecided_walks: np.ndarray,
) -> None:
    is_biased = not walker.return_bias == walker.common_neighbor_bias == walker.outward_bias
    for block_start in range(0, len(start_nodes), WALKS_PER_BLOCK):
        walk_count = active_count = min(WALKS_PER_BLOCK, len(start_nodes) - block_start)
        for i in range(walk_count):
            walk, active_walks[i] = walk_states[i], i
            walk.rng_state = splitmix64(
                seed + uint64(first_walk_index + block_start + i) * SPLITMIX_INCREMENT
            )
            walk.next_node, walk.walk_length = start_nodes[block_start + i], 0
        for position in range(length):
            if is_biased and position > 1:
                for k in range(uint64(active_count)):
                    _set_band_bounds(walker, walk_states[active_walks[k]])
                pending_walks, count = active_walks, active_count
                while count:
                    pending_walks, count = (
                        rejected_walks,
                        _run_trials(
                            walker, walk_states, pending_walks, count, rejected_walks, undecided_walks
                        ),
                    )
            elif position:
                for k in range(uint64(active_count)):
                    walk_states[active_walks[k]].next_node = _sample_neighbor(
                        walker, walk_states[active_walks[k]]
                    )
            remaining_count = 0
            for k in range(uint64(active_count)):
                walk_index = active_walks[uint64(remaining_count)] = active_walks[k]
                nodes[uint64((block_start + walk_index) * length + position)] = walk_states[
                    walk_index
                ].next_node
                remaining_count += _advance_walk(walker, walk_states[walk_index])
            active_count = remaining_count
            if not active_count:
                break
        for i in range(walk_count):  # compact the walks that stopped at a dead end
            source, target, size = (
                (block_start + i) * length,
                indptr[block_start + i],
                walk_states[i].walk_length,
            )
            for k in range(size if target != source else 0):
                nodes[uint64(target + k)] = nodes[uint64(source + k)]
            indptr[block_start + i + 1] = target + size
