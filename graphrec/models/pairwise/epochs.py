"""The epoch loop of pairwise training, and its scheduling over threads."""

import logging
import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from graphrec.kernels.neighbors import split_rows_by_cost
from graphrec.kernels.pairwise import pairwise_sgd
from graphrec.kernels.pairwise.adagrad import AdagradTable
from graphrec.kernels.pairwise.pairwise_sgd import PairwiseExamples, PairwiseLoss, PairwiseTables
from graphrec.kernels.skipgram import sgns
from graphrec.models.base import Run
from graphrec.models.checks import check_not_diverged
from graphrec.models.embedding.trainer import MAX_COPIED_BYTES
from graphrec.models.pairwise.base import PairwiseTrainingSettings
from graphrec.parallel import LOCK_FREE_MESSAGE, run_chunks
from graphrec.progress import track_progress

logger = logging.getLogger(__name__)

MAX_JOB_COST = 200_000_000  # approximate multiply-adds per job, which bounds the delay of Ctrl-C
MIN_JOBS_PER_EPOCH = 16  # for a dataset of at least MIN_PARALLEL_EXAMPLE_COUNT examples
MIN_PARALLEL_EXAMPLE_COUNT = 50_000  # with fewer, synchronization outweighs the parallel speedup
EXAMPLES_PER_ITEM_PER_MERGE = 2  # processed by each of the two replicas between merges
NEGATIVE_WARMUP_FRACTION = 0.25  # the fraction of training over which the negative count rises from 1


class PairwiseJob(NamedTuple):
    users: np.ndarray
    negative_samples: np.ndarray
    progress: float  # the fraction of training completed before this job
    seed: int


@dataclass(frozen=True, eq=False)
class PairwiseEpochRunner:
    examples: PairwiseExamples
    loss: PairwiseLoss
    negative_items: np.ndarray  # the items that negatives are sampled from
    settings: PairwiseTrainingSettings
    run: Run
    rng: np.random.Generator

    def fit(self, tables: PairwiseTables) -> None:
        epochs, example_counts = self.settings.epochs, np.diff(self.examples.positives.indptr)
        active_users, run_epoch = np.flatnonzero(example_counts), self._select_schedule(tables)
        with track_progress("Training", epochs * len(active_users), "users") as update_progress:
            for epoch in range(epochs):
                users, negative_samples = (
                    self.rng.permutation(active_users),
                    pairwise_sgd.build_negative_ring(self.negative_items, self.rng),
                )
                jobs = [
                    PairwiseJob(
                        users[start:stop],
                        negative_samples,
                        (epoch + start / len(users)) / epochs,
                        int(self.rng.integers(2**63)),
                    )
                    for start, stop in split_rows_by_cost(example_counts[users], self._get_job_size(tables))
                ]
                for user_count in run_epoch(jobs):
                    update_progress(user_count)
                check_not_diverged(epoch, *(table.vectors for table in tables))

    def _get_job_size(self, tables: PairwiseTables) -> int:
        """Return the number of examples per job. Updating the rows costs about as much as scoring 16 negatives."""
        max_example_count = MAX_JOB_COST // (tables.items.vectors.shape[1] * (self.loss.negatives + 16))
        return min(
            max(len(self.examples.positives.indices), MIN_PARALLEL_EXAMPLE_COUNT) // MIN_JOBS_PER_EPOCH + 1,
            max_example_count,
        )

    def _select_schedule(self, tables: PairwiseTables) -> Callable[[list[PairwiseJob]], Iterator[int]]:
        """Return the function that runs an epoch. For a deterministic run, the choice is independent of
        `run.threads`.

        Threads that write to one table contend for its cache lines, so a few threads are faster on replicas.
        """
        is_large = len(self.examples.positives.indices) >= MIN_PARALLEL_EXAMPLE_COUNT
        can_replicate = (
            is_large and sum(table.vectors.nbytes for table in _get_shared_tables(tables)) <= MAX_COPIED_BYTES
        )
        if is_large and not self.run.is_deterministic and self.run.threads > (3 if can_replicate else 1):
            logger.info(LOCK_FREE_MESSAGE)
            return partial(run_chunks, partial(self._run_job, tables), threads=self.run.threads)
        if can_replicate:
            return partial(
                self._run_on_replicas, tables, (_replicate_tables(tables), _replicate_tables(tables))
            )
        return partial(run_chunks, partial(self._run_job, tables), threads=1)

    def _run_job(self, tables: PairwiseTables, job: PairwiseJob) -> int:
        # Early in training, the hardest of many negatives is no more informative than a random one.
        negative_count = max(
            math.ceil(self.loss.negatives * min(job.progress / NEGATIVE_WARMUP_FRACTION, 1)), 1
        )
        learning_rate = self.settings.learning_rate * (1 - job.progress)
        loss = self.loss._replace(negatives=negative_count)
        pairwise_sgd.train_users(
            tables, self.examples, loss, job.users, job.negative_samples, learning_rate, job.seed
        )
        return len(job.users)

    def _run_on_replicas(
        self, tables: PairwiseTables, replicas: tuple[PairwiseTables, PairwiseTables], jobs: list[PairwiseJob]
    ) -> Iterator[int]:
        """Assign `jobs` alternately to the two `replicas`, and merge them after each round."""
        jobs_per_round = 2 * math.ceil(
            EXAMPLES_PER_ITEM_PER_MERGE * len(tables.items.vectors) / self._get_job_size(tables)
        )
        with ThreadPoolExecutor(min(2, self.run.threads)) as pool:
            for start in range(0, len(jobs), jobs_per_round):
                for job_index in range(start, min(start + jobs_per_round, len(jobs)), 2):
                    yield sum(pool.map(self._run_job, replicas, jobs[job_index : job_index + 2]))
                list(pool.map(lambda half: _merge_replicas(half, tables, *replicas), (0, 1)))


def _get_shared_tables(tables: PairwiseTables) -> tuple[AdagradTable, ...]:
    """Return the tables that any job may write to. Each user row is written by only one job."""
    has_one_table = tables.features is tables.items or not tables.features.vectors.size
    return (tables.items,) if has_one_table else (tables.items, tables.features)


def _replicate_tables(tables: PairwiseTables) -> PairwiseTables:
    def copy_table(table: AdagradTable) -> AdagradTable:
        vectors = sgns.allocate_table(*table.vectors.shape)
        vectors[:] = table.vectors
        return AdagradTable(vectors, table.bias.copy(), table.squared_gradient_sums.copy(), table.max_norm)

    items = copy_table(tables.items)
    return PairwiseTables(
        items, tables.users, items if tables.features is tables.items else copy_table(tables.features)
    )


def _merge_replicas(half: int, *versions: PairwiseTables) -> None:
    """Merge the first or the second half of each table's rows."""
    for base, left, right in zip(*map(_get_shared_tables, versions), strict=True):
        middle = len(base.bias) // 2
        rows = slice(middle, None) if half else slice(middle)
        sgns.merge_replicas(base.vectors[rows], left.vectors[rows], right.vectors[rows], 0.0)
        sgns.merge_replicas(*(table.bias[rows].reshape(-1, 1) for table in (base, left, right)), 0.0)
        squared_gradients = (
            left.squared_gradient_sums[rows]
            + right.squared_gradient_sums[rows]
            - base.squared_gradient_sums[rows]
        )
        base.squared_gradient_sums[rows] = left.squared_gradient_sums[rows] = right.squared_gradient_sums[
            rows
        ] = squared_gradients
