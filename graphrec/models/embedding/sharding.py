"""Deterministic parallel skip-gram: rounds of shards that train on copy-on-write overlays and are then merged.

The shard count and sizes depend only on the corpus, so the result is the same for any number of threads.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import batched, pairwise
from typing import Protocol

import numpy as np

from graphrec.kernels.skipgram import sgns
from graphrec.kernels.skipgram.overlay import ASSIGNED, Overlay, merge_overlays
from graphrec.kernels.skipgram.sgns import SkipGramTables
from graphrec.models.base import Run
from graphrec.models.embedding.corpus import Corpus, SentenceSpan, split_epoch
from graphrec.models.embedding.settings import SkipGramSettings

SHARD_COUNT = 16
MIN_SHARD_TOKENS = 8192  # amortizes the Python overhead of a shard
TRUST_RADIUS = 25.0  # times the learning rate: a row's summed update up to this norm is never scaled down
LEARNING_RATE_FACTOR = 1.2  # stale updates compound more slowly than sequential ones
LARGE_ROUND_TOKENS = 1 << 20  # above this, a round has half a token per row, which bounds the copies' memory
MIN_ROUND_COUNT = 64  # per training


class OverlayPool:
    """The overlays of one table, one per shard."""

    def __init__(self, base: np.ndarray, capacity: int) -> None:
        self.base = base
        self.counters = np.zeros((SHARD_COUNT, 16), np.int64)  # padded against false sharing
        self.allocate(capacity)

    def allocate(self, capacity: int) -> None:
        """Discard all copies, and make room for `capacity` rows in each shard."""
        capacity = min(capacity, len(self.base)) + 1  # `locate_row` overwrites the first free slot
        self.copies = sgns.allocate_table(SHARD_COUNT * capacity, self.base.shape[1]).reshape(
            SHARD_COUNT, capacity, -1
        )
        self.rows = np.empty((SHARD_COUNT, capacity), np.int32)
        self.slots = np.zeros((SHARD_COUNT, len(self.base)), np.int32)
        self.counters[:] = 0

    def get_overlay(self, shard: int) -> Overlay:
        return Overlay(self.base, self.slots[shard], self.rows[shard], self.counters[shard])

    def get_required_capacity(self) -> int:
        return int(self.counters[:, ASSIGNED].max())

    def has_overflowed(self) -> bool:
        return self.get_required_capacity() >= self.rows.shape[1]


class SpanTrainer(Protocol):
    """The part of `SkipGramTrainer` that a shard uses."""

    @property
    def corpus(self) -> Corpus: ...

    @property
    def settings(self) -> SkipGramSettings: ...

    @property
    def run(self) -> Run: ...

    def scale_learning_rate(self, factor: float) -> "SpanTrainer": ...

    def get_rates_and_seed(self, epoch: int, span: SentenceSpan) -> tuple[tuple[float, float], int]: ...

    def train_span(
        self, tables: SkipGramTables, epoch: int, span: SentenceSpan, overlays: tuple[Overlay, Overlay]
    ) -> int: ...


class ShardedTrainer:
    def __init__(self, trainer: SpanTrainer, tables: SkipGramTables) -> None:
        self.trainer = trainer.scale_learning_rate(LEARNING_RATE_FACTOR)
        self.shard_tokens = get_shard_tokens(trainer.corpus.counts, trainer.settings.epochs)
        self.inputs = OverlayPool(tables.inputs, 2 * self.shard_tokens)
        is_tied = tables.outputs is tables.inputs
        self.outputs = self.inputs if is_tied else OverlayPool(tables.outputs, 3 * self.shard_tokens)
        self.pools = [self.inputs] if is_tied else [self.inputs, self.outputs]

    def run_epoch(self, epoch: int) -> Iterator[int]:
        """Train the tables for one epoch, and yield the number of sentences in each round."""
        threads = self.trainer.run.threads
        with ThreadPoolExecutor(threads) as executor:
            for round_spans in batched(split_epoch(self.trainer.corpus, self.shard_tokens), SHARD_COUNT):  # noqa: B911
                while True:
                    epochs = [epoch] * len(round_spans)
                    count = sum(executor.map(self._train_shard, range(SHARD_COUNT), epochs, round_spans))
                    if not any(pool.has_overflowed() for pool in self.pools):
                        break
                    self._grow_pools()  # the tables are unchanged, so the round can be repeated
                (learning_rate, _), _ = self.trainer.get_rates_and_seed(epoch, round_spans[0])
                merge_partition = partial(self._merge_partition, TRUST_RADIUS * learning_rate)
                list(executor.map(merge_partition, pairwise(np.linspace(0, 1, threads + 1).tolist())))
                for pool in self.pools:
                    pool.counters[:] = 0
                yield count

    def _train_shard(self, shard: int, epoch: int, span: SentenceSpan) -> int:
        copies = SkipGramTables(self.inputs.copies[shard], self.outputs.copies[shard])
        overlays = self.inputs.get_overlay(shard), self.outputs.get_overlay(shard)
        return self.trainer.train_span(copies, epoch, span, overlays)

    def _grow_pools(self) -> None:
        for pool in self.pools:
            pool.allocate(max(pool.rows.shape[1], 3 * pool.get_required_capacity() // 2))

    def _merge_partition(self, trust_radius: float, fractions: tuple[float, float]) -> None:
        for pool in self.pools:
            start, stop = (int(fraction * len(pool.base)) for fraction in fractions)
            merge_overlays(pool.base, pool.copies, pool.slots, start, stop, trust_radius)


def get_shard_tokens(counts: np.ndarray, epochs: int) -> int:
    """Return the tokens per shard and round, for a corpus with these token `counts` per epoch.

    A round has about one token per row. More makes updates staler, and fewer makes the merge's scan dominate.
    """
    round_tokens = max(min(len(counts), LARGE_ROUND_TOKENS), len(counts) / 2, SHARD_COUNT * MIN_SHARD_TOKENS)
    return max(1, int(min(round_tokens, epochs * counts.sum() / MIN_ROUND_COUNT) / SHARD_COUNT))
