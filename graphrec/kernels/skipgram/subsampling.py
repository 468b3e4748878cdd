"""Per-epoch subsampling of stored sequences, with a Fisher-Yates shuffle for unordered ones."""

import numpy as np
from numpy import uint64

from graphrec.kernels import random_sampling
from graphrec.kernels.caching import kernel
from graphrec.kernels.random_sampling import SPLITMIX_INCREMENT, random_below, random_fraction, splitmix64


@kernel(random_sampling)
def subsample_sequences(
    indptr: np.ndarray,
    tokens: np.ndarray,
    keep_probabilities: np.ndarray,
    shuffle: bool,
    seed: uint64,
    output_indptr: np.ndarray,
    output_tokens: np.ndarray,
    visited: np.ndarray,
) -> None:
    """Copy each of `tokens` to `output_tokens` with its probability, and fill `output_indptr`.

    A sequence left with one token is emptied. `visited` is set for each token kept. A token's random draw depends
    only on `seed` and its position, so the result does not depend on how an epoch is chunked.
    """
    token_count = 0
    for sequence in range(len(indptr) - 1):
        sequence_start = token_count
        for position in range(indptr[sequence], indptr[sequence + 1]):
            bits = splitmix64(seed + uint64(position) * SPLITMIX_INCREMENT)
            if random_fraction(bits) < keep_probabilities[uint64(position)]:
                swap_index = (
                    sequence_start + random_below(bits, token_count - sequence_start + 1)
                    if shuffle
                    else token_count
                )
                output_tokens[uint64(token_count)] = output_tokens[uint64(swap_index)]
                output_tokens[uint64(swap_index)] = tokens[uint64(position)]
                token_count += 1
        token_count -= token_count - sequence_start == 1
        output_indptr[sequence + 1] = token_count
    for position in range(token_count):
        visited[uint64(output_tokens[uint64(position)])] = True
