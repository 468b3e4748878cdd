"""item2vec's corpus: each user's items, as a set or in order. Only training imports this module."""

import numpy as np

from graphrec.data.arrays import ragged
from graphrec.data.events import Events
from graphrec.kernels.skipgram.sampling import Sentences
from graphrec.kernels.skipgram.subsampling import subsample_sequences

MIN_KEEP_PROBABILITY = 0.05


class BasketCorpus:
    """A corpus of the rows with at least two items. Unless `is_ordered`, each row is reshuffled in every epoch.

    An event is included in an epoch with a probability proportional to its weight.
    """

    def __init__(self, events: Events, is_ordered: bool, seed: int) -> None:
        events = collapse_repeats(events.positive) if is_ordered else events.distinct
        rows = np.flatnonzero(np.diff(events.indptr) > 1)
        self.indptr, positions = ragged.gather_rows(
            events.indptr, np.random.default_rng(seed).permutation(rows)
        )
        self.tokens, weights = events.item[positions], events.weight[positions]
        self.keep_probabilities = np.maximum(
            weights / weights.max(initial=0), np.float32(MIN_KEEP_PROBABILITY)
        )
        self.is_ordered, self.seed = is_ordered, seed
        self.counts = np.bincount(self.tokens, self.keep_probabilities, events.n_items)
        self.visited = np.zeros(events.n_items, bool)  # items in the sentences generated so far

    def __len__(self) -> int:
        return len(self.indptr) - 1

    def generate_sentences(self, epoch: int, start: int, stop: int) -> Sentences:
        indptr = self.indptr[start : stop + 1]
        sampled_indptr = np.zeros(len(indptr), np.int64)
        sampled_tokens = np.empty(indptr[-1] - indptr[0], np.int32)
        [seed] = np.random.SeedSequence((self.seed, epoch)).generate_state(1, np.uint64)
        subsample_sequences(
            indptr,
            self.tokens,
            self.keep_probabilities,
            not self.is_ordered,
            seed,
            sampled_indptr,
            sampled_tokens,
            self.visited,
        )
        return Sentences(sampled_indptr, sampled_tokens[: sampled_indptr[-1]])


def collapse_repeats(events: Events) -> Events:
    """Collapse consecutive events on the same item into one event with their maximum weight."""
    if not len(events):
        return events
    run_starts = ragged.find_run_starts(events.row, events.item)
    collapsed = events.take_indices(run_starts, np.searchsorted(run_starts, events.indptr))
    collapsed.weight[:] = np.maximum.reduceat(events.weight, run_starts)
    return collapsed
