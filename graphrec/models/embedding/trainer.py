"""The skip-gram trainer. Models differ in their corpus, their input vectors and their negative sampling."""

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np

from graphrec.kernels.skipgram import sgns
from graphrec.kernels.skipgram.overlay import Overlay
from graphrec.kernels.skipgram.sampling import EMPTY_TOKENS, NegativeDistribution, SamplingOptions
from graphrec.kernels.skipgram.sgns import InputMixture, SkipGramTables
from graphrec.models.base import Run
from graphrec.models.checks import check_memory, check_not_diverged
from graphrec.models.embedding.corpus import CHUNK_TOKENS, Corpus, SentenceSpan, split_epoch
from graphrec.models.embedding.settings import SkipGramSettings
from graphrec.models.embedding.sharding import TRUST_RADIUS, ShardedTrainer
from graphrec.models.embedding.vectors import combine_tables
from graphrec.parallel import LOCK_FREE_MESSAGE, run_chunks
from graphrec.progress import track_progress

logger = logging.getLogger(__name__)

MIN_COPIED_TOKENS_PER_ROW = 256  # a shorter training does not use two copies
MERGE_TOKENS_PER_ROW = 4  # tokens per table row that each of two copies trains on between merges
MIN_MERGE_TOKENS = CHUNK_TOKENS // 8  # per copy between merges, for any table size
MIN_MERGE_COUNT = 16  # with fewer merges than this, two copies learn less than one
COPY_LEARNING_RATE_FACTOR = 1.1  # gives two copies the vector norms of sequential training
MAX_COPIED_BYTES = 1 << 28  # larger tables are not copied
MAX_CACHED_BYTES = 1 << 24  # above this, threads rarely contend for a row, and copies only evict the cache
NOISE_WINDOW = 1024  # negative rows kept in cache for tables above MAX_CACHED_BYTES
MIN_SHARDED_ROWS = 1 << 17  # with fewer rows, shards are too short to amortize their overhead
BLOCK_ELEMENTS = 1 << 19  # per task, in a parallel pass over a table
WARM_START_OFFSET = 1.5  # about sqrt(-score) of an unrelated pair


def check_table_memory(row_count: int, dim: int) -> None:
    """Raise if `row_count` input and output vectors of `dim`, and their copies, do not fit in memory."""
    table_bytes = 2 * 4 * row_count * sgns.get_padded_width(dim)
    required_bytes = 2 * table_bytes + 2 * min(table_bytes, MAX_COPIED_BYTES)
    check_memory(required_bytes, f"Training {row_count:,} vectors of dim={dim}", "Lower dim.")


def create_tables(
    input_count: int, output_count: int, dim: int, seed: int, threads: int = 1
) -> SkipGramTables:
    """Return small random inputs and zero outputs."""
    tables = SkipGramTables(sgns.allocate_table(input_count, dim), sgns.allocate_table(output_count, dim))
    width = tables.inputs.shape[1]
    scales = np.where(np.arange(width) < dim, np.float32(2 / dim), np.float32(0))

    def initialize_rows(rows: slice) -> None:
        generator = np.random.PCG64(seed).advance(rows.start * width // 2)  # two float32 values per draw
        block = np.random.Generator(generator).random(dtype=np.float32, out=tables.inputs[rows])
        block -= 0.5
        block *= scales
        tables.outputs[rows] = 0  # takes the page faults in parallel

    _process_blocks(initialize_rows, tables.inputs, threads)
    return tables


def _process_blocks(process_rows: Callable[[slice], object], table: np.ndarray, threads: int) -> None:
    """Call `process_rows` on consecutive row ranges that cover `table`, in parallel if there are several."""
    step = max(1, BLOCK_ELEMENTS // table.shape[1])
    blocks = [slice(start, start + step) for start in range(0, len(table), step)]
    list(run_chunks(process_rows, blocks, max(1, min(threads, len(blocks)))))


def warm_start_tables(
    tables: SkipGramTables, initial_vectors: np.ndarray | None, context: float
) -> SkipGramTables:
    """Set the first rows so that `combine_tables` reproduces the nonzero rows of `initial_vectors`."""
    if initial_vectors is not None:
        warm_rows = np.flatnonzero(initial_vectors.any(axis=1))
        dim = initial_vectors.shape[1]
        scaled_vectors = initial_vectors[warm_rows] / (1 + context**2)
        # Trained input and output tables have opposite offsets, which keep most scores low and cancel in
        # `combine_tables`. Without them the first gradients are very large. The offset is along the vectors' least
        # used direction.
        offset = (
            WARM_START_OFFSET * np.linalg.eigh(scaled_vectors.T @ scaled_vectors)[1][:, 0] / max(1, context)
        )
        tables.outputs[warm_rows, :dim] = context * scaled_vectors - offset * (context > 0)
        tables.inputs[warm_rows, :dim] = scaled_vectors + context * offset
    return tables


def train_vectors(
    corpus: Corpus, sampling: SamplingOptions, settings: SkipGramSettings, run: Run
) -> np.ndarray:
    """Return a vector for each token, from the run's engine. Items must be the first tokens."""
    token_count = len(corpus.counts)
    tables = warm_start_tables(
        create_tables(token_count, token_count, settings.dim, run.seed, run.threads),
        run.initial_vectors,
        settings.context,
    )
    if run.engine == "gensim":
        from graphrec.models.embedding import gensim_engine

        gensim_engine.train_tables(tables, corpus, settings, run)
    else:
        SkipGramTrainer(corpus, sampling, settings, run).fit(tables)
    _process_blocks(
        lambda rows: combine_tables(tables.inputs[rows], tables.outputs[rows], settings),
        tables.inputs,
        run.threads,
    )
    return tables.inputs[:, : settings.dim]


def create_sampling(
    settings: SkipGramSettings, counts: np.ndarray, token_pools: np.ndarray = EMPTY_TOKENS
) -> SamplingOptions:
    """Return word2vec's sampling parameters. With `token_pools`, negatives come from the context token's pool."""
    noise = NegativeDistribution.from_weights(
        np.where(counts > 0, np.maximum(counts, 1e-9) ** settings.negative_exponent, 0), token_pools
    )
    keep_probabilities = (
        np.sqrt(settings.subsample * counts.sum() / np.maximum(counts, 1)) if settings.subsample else ()
    )
    return SamplingOptions(
        window=settings.window,
        weights_by_distance=True,
        forward_only=False,
        keep_probabilities=np.asarray(keep_probabilities, np.float32),
        negatives=settings.negatives,
        negative_distribution=noise,
        local_negatives=0,
        local_distribution=noise,
        reuse=settings.reuse,
    )


@dataclass(frozen=True, eq=False)
class SkipGramTrainer:
    corpus: Corpus
    sampling: SamplingOptions
    settings: SkipGramSettings
    run: Run
    mixture: InputMixture = InputMixture()  # noqa: RUF009

    def fit(self, tables: SkipGramTables) -> None:
        """Train `tables` in place."""
        cluster = self.run.cluster
        run_epoch = (
            cluster.create_epoch_runner(self, tables) if cluster else self._create_epoch_runner(tables)
        )
        with track_progress(
            "Training", self.settings.epochs * len(self.corpus), "sentences"
        ) as update_progress:
            for epoch in range(self.settings.epochs):
                for count in run_epoch(epoch):
                    update_progress(count)
                self._check_not_diverged(tables, epoch)

    def _check_not_diverged(self, tables: SkipGramTables, epoch: int) -> None:
        def check_rows(rows: slice) -> None:
            check_not_diverged(epoch, tables.inputs[rows], tables.outputs[rows])

        _process_blocks(check_rows, max(tables[:2], key=len), self.run.threads)
        check_not_diverged(epoch, tables.logits)

    def _create_epoch_runner(self, tables: SkipGramTables) -> Callable[[int], Iterator[int]]:
        """Select a parallelization strategy. For a deterministic run, the choice is independent of the thread count."""
        token_count, row_count = self.corpus.counts.sum() * self.settings.epochs, len(tables.outputs)
        table_bytes = sum(table.nbytes for table in tables)
        is_large = token_count > 4 * CHUNK_TOKENS
        min_copied_tokens = max(MIN_COPIED_TOKENS_PER_ROW * row_count, 2 * MIN_MERGE_TOKENS * MIN_MERGE_COUNT)
        can_copy = token_count >= min_copied_tokens and table_bytes <= MAX_COPIED_BYTES
        # the thread count that a deterministic schedule matches
        deterministic_threads = 2 if can_copy and table_bytes <= MAX_CACHED_BYTES else 1
        windowed = self._with_noise_window() if table_bytes > MAX_CACHED_BYTES else self
        if is_large and not self.run.is_deterministic and self.run.threads > deterministic_threads:
            logger.info(LOCK_FREE_MESSAGE)
            return lambda epoch: windowed._train_in_place(tables, epoch, self.run.threads)
        # A mixture's attribute rows are in every shard, and merging them costs accuracy.
        is_shardable = row_count >= MIN_SHARDED_ROWS and not len(self.mixture.component_rows)
        if is_large and self.run.is_deterministic and is_shardable:
            return ShardedTrainer(windowed, tables).run_epoch
        if can_copy:
            copies = copy_tables(tables), copy_tables(tables)
            scaled = self.scale_learning_rate(COPY_LEARNING_RATE_FACTOR)
            return lambda epoch: scaled._train_on_copies(tables, copies, epoch)
        return lambda epoch: windowed._train_in_place(tables, epoch, 1)

    def _with_noise_window(self) -> "SkipGramTrainer":
        noise = self.sampling.negative_distribution.with_window(NOISE_WINDOW, self.run.seed)
        return replace(self, sampling=self.sampling._replace(negative_distribution=noise))

    def scale_learning_rate(self, factor: float) -> "SkipGramTrainer":
        """Return a copy whose learning rate is multiplied by `factor`."""
        learning_rate = factor * self.settings.learning_rate
        return replace(self, settings=self.settings.model_copy(update={"learning_rate": learning_rate}))

    def get_rates_and_seed(self, epoch: int, span: SentenceSpan) -> tuple[tuple[float, float], int]:
        """Return the learning rates at the start and end of a range of sentences, and the range's seed."""
        progress_fractions = (epoch + np.array(span) / len(self.corpus)) / self.settings.epochs
        first, last = self.settings.learning_rate * np.maximum(1 - progress_fractions, 0.004)
        seed = np.random.SeedSequence((self.run.seed, epoch, span[0])).generate_state(1, np.uint64)[0]
        return (float(first), float(last)), int(seed)

    def train_span(
        self,
        tables: SkipGramTables,
        epoch: int,
        span: SentenceSpan,
        overlays: tuple[Overlay, Overlay] | None = None,
    ) -> int:
        """Train on the sentences in `span` of `epoch`, and return their count."""
        sentences = self.corpus.generate_sentences(epoch, *span)
        rates, seed = self.get_rates_and_seed(epoch, span)
        sgns.train_sentences(tables, self.mixture, self.sampling, sentences, rates, seed, overlays)
        return span[1] - span[0]

    def _get_chunk_tokens(self) -> float:
        """Return the tokens per kernel call, which then takes well under a second."""
        operations_per_token = self.settings.dim * self.settings.window * (self.settings.negatives + 2)
        return min(CHUNK_TOKENS / 2, 2e9 / operations_per_token)

    def split_into_chunks(self, within: SentenceSpan | None = None) -> list[SentenceSpan]:
        return split_epoch(self.corpus, self._get_chunk_tokens(), within)

    def _train_in_place(self, tables: SkipGramTables, epoch: int, threads: int) -> Iterator[int]:
        return run_chunks(
            lambda span: self.train_span(tables, epoch, span), self.split_into_chunks(), threads
        )

    def _train_on_copies(
        self,
        tables: SkipGramTables,
        copies: tuple[SkipGramTables, SkipGramTables],
        epoch: int,
    ) -> Iterator[int]:
        """Train two private copies on alternating chunks, and merge them whenever each has had `merge_tokens`."""
        merge_tokens = max(MERGE_TOKENS_PER_ROW * len(tables.outputs), MIN_MERGE_TOKENS)
        round_count = max(1, round(self.corpus.counts.sum() / (2 * merge_tokens)))
        steps_per_round = int(merge_tokens // self._get_chunk_tokens()) + 1
        boundaries = (
            np.linspace(0, len(self.corpus), 2 * steps_per_round * round_count + 1).astype(int).tolist()
        )
        chunks = list(pairwise(boundaries))
        with ThreadPoolExecutor(min(2, self.run.threads)) as executor:
            for step in range(steps_per_round * round_count):
                yield sum(
                    executor.map(self.train_span, copies, (epoch, epoch), chunks[2 * step : 2 * step + 2])
                )
                if (step + 1) % steps_per_round == 0:
                    (learning_rate, _), _ = self.get_rates_and_seed(epoch, chunks[2 * step])
                    merge = partial(merge_tables, tables, *copies, trust_radius=TRUST_RADIUS * learning_rate)
                    list(executor.map(merge, ((0, 2), (1, 2))))


def copy_tables(tables: SkipGramTables) -> SkipGramTables:
    inputs = sgns.allocate_table(*tables.inputs.shape)
    outputs = inputs if tables.outputs is tables.inputs else sgns.allocate_table(*tables.outputs.shape)
    inputs[:], outputs[:] = tables.inputs, tables.outputs
    return SkipGramTables(inputs, outputs, tables.logits.copy())


def merge_tables(
    base: SkipGramTables,
    left: SkipGramTables,
    right: SkipGramTables,
    partition: tuple[int, int] = (0, 1),
    trust_radius: float = 0.0,
) -> None:
    """Merge the updates of `left` and `right` since `base`, and write the result to all three.

    A `partition` of (k, n) restricts the merge to the k-th of n row ranges. `trust_radius` is that of
    `merge_replicas`.
    """
    for arrays in zip(base, left, right, strict=True):
        rows = (array if array.ndim == 2 else array[:, None] for array in arrays)
        sgns.merge_replicas(
            *(np.array_split(array, partition[1])[partition[0]] for array in rows), trust_radius
        )
