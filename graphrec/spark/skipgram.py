"""Sharded skip-gram. In each round, every shard trains a copy of the embedding tables, and the copies are merged."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from graphrec.kernels.skipgram.sgns import SkipGramTables
from graphrec.models.embedding.corpus import SentenceSpan, WalkCorpus
from graphrec.models.embedding.trainer import (
    MIN_MERGE_COUNT,
    MIN_MERGE_TOKENS,
    SkipGramTrainer,
    copy_tables,
    merge_tables,
)
from graphrec.spark.shared_directory import read_object, write_object
from graphrec.spark.task_runner import SparkTaskRunner

# Each shard transfers its full tables every round, which with more shards takes longer than the training.
MAX_SHARD_COUNT = 8


class ShardedSkipGram:
    def __init__(
        self, task_runner: SparkTaskRunner, trainer: SkipGramTrainer, tables: SkipGramTables
    ) -> None:
        assert isinstance(trainer.corpus, WalkCorpus)
        self.task_runner, self.walks, self.tables = task_runner, trainer.corpus, tables
        epochs = trainer.settings.epochs
        max_useful_shards = int(self.walks.counts.sum() * epochs // (MIN_MERGE_COUNT * MIN_MERGE_TOKENS))
        self.shard_count = max(1, min(task_runner.core_count, MAX_SHARD_COUNT, max_useful_shards))
        self.rounds_per_epoch = 1 if self.shard_count == 1 else -(-MIN_MERGE_COUNT // epochs)
        # A merge averages the updates on which shards agree. A higher learning rate compensates for that.
        learning_rate = trainer.settings.learning_rate * self.shard_count**0.5
        settings = trainer.settings.model_copy(update={"learning_rate": learning_rate})
        run = replace(trainer.run, initial_vectors=None, cluster=None)
        self._trainer_broadcast = task_runner.broadcast(replace(trainer, settings=settings, run=run))
        self._directory = task_runner.create_directory()

    def train_epoch(self, epoch: int) -> Iterator[int]:
        """Train the tables in place, and yield the sentence count of each round."""
        boundaries = (
            np.linspace(0, len(self.walks), self.rounds_per_epoch * self.shard_count + 1).astype(int).tolist()
        )
        spans = list(pairwise(boundaries))
        for first_span in range(0, len(spans), self.shard_count):
            round_spans = spans[first_span : first_span + self.shard_count]
            self._train_round(epoch, round_spans, self._directory / f"{epoch}-{first_span}")
            yield round_spans[-1][1] - round_spans[0][0]

    def _train_round(self, epoch: int, spans: list[SentenceSpan], path: Path) -> None:
        write_object(path, self.tables)
        trainer = self._trainer_broadcast
        results = self.task_runner.map_tasks(
            lambda shard: _train_shard(trainer, path, epoch, spans[shard]), len(spans)
        )
        for table, merged_table in zip(self.tables, self._merge_results(results, len(spans)), strict=True):
            table[:] = merged_table
        path.unlink()

    def _merge_results(
        self, results: Iterator[tuple[SkipGramTables, np.ndarray]], shard_count: int
    ) -> SkipGramTables:
        """Merge the next `shard_count` results pairwise, with the merge used for the two copies on one machine."""
        if shard_count == 1:
            tables, visited = next(results)
            self.walks.visited |= visited
            return tables
        left, right = (
            self._merge_results(results, shard_count // 2),
            self._merge_results(results, shard_count - shard_count // 2),
        )
        merge_tables(copy_tables(self.tables), left, right)
        return left


def _train_shard(
    trainer_broadcast: Any, path: Path, epoch: int, span: SentenceSpan
) -> tuple[SkipGramTables, np.ndarray]:
    # the copy has the memory alignment that the kernel requires
    trainer, tables = trainer_broadcast.value, copy_tables(read_object(path))
    for chunk in trainer.split_into_chunks(span):
        trainer.train_span(tables, epoch, chunk)
    return tables, trainer.corpus.visited
