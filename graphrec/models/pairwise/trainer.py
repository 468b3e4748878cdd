"""Training on sampled negatives. Models differ in how they compose query and item vectors, and in the loss."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.kernels.pairwise.adagrad import AdagradTable, WeightedRows
from graphrec.kernels.pairwise.pairwise_sgd import PairwiseExamples, PairwiseLoss, PairwiseTables
from graphrec.kernels.skipgram import sgns
from graphrec.models.base import Run
from graphrec.models.checks import check_memory
from graphrec.models.pairwise.base import PairwiseTrainingSettings
from graphrec.models.pairwise.epochs import PairwiseEpochRunner

INITIAL_NORM = 0.3  # the approximate norm of a vector before training


class PairwiseTrainer:
    """Create parameter tables with `create_table`, then train them with `fit`."""

    def __init__(
        self, data: Dataset, settings: PairwiseTrainingSettings, run: Run, regularization_scale: float = 1
    ) -> None:
        """`regularization_scale` multiplies the default regularization."""
        self.settings, self.run, self.rng = settings, run, np.random.default_rng(run.seed)
        self.negative_items = np.flatnonzero(data.item_degrees)
        pair_count, item_count = data.matrix.nnz, len(self.negative_items)
        pairs_per_user, pairs_per_item = (
            pair_count / np.count_nonzero(np.diff(data.matrix.indptr)),
            pair_count / item_count,
        )
        # The smaller a user's fraction of the catalog, the more samples it takes to find an informative negative.
        default_negative_count = int(np.clip(2 * round(0.75 * (item_count / pairs_per_user) ** 0.5), 2, 64))
        # The penalty applies at every update, so rows with many updates need a smaller one.
        default_regularization = regularization_scale * min(
            0.3 * (pairs_per_user * pairs_per_item) ** -0.3, 0.1
        )
        regularization = settings.regularization
        self.loss = PairwiseLoss(
            settings.negatives or default_negative_count,
            default_regularization if regularization is None else float(regularization),
            float(settings.temperature),
        )

    def create_table(self, row_count: int, dim: int, radius: float = 0) -> AdagradTable:
        # Scoring and publishing each copy the table, so reserve memory for three.
        check_memory(
            3 * 4 * row_count * sgns.get_padded_width(dim), f"Training {row_count:,} vectors", "Lower dim."
        )
        vectors = sgns.allocate_table(row_count, dim)
        if dim:
            vectors[:, :dim] = (self.rng.random((row_count, dim), np.float32) - 0.5) * (
                INITIAL_NORM * (12 / dim) ** 0.5
            )
        return AdagradTable(
            vectors, np.zeros(row_count, np.float32), np.ones(row_count, np.float32), float(radius)
        )

    def fit(
        self,
        positives: Events,
        items: AdagradTable,
        users: AdagradTable | None = None,
        sources: AdagradTable | None = None,
        *,
        context: tuple[np.ndarray, np.ndarray] | None = None,
        query_features: csr_array | None = None,
        excluded_negatives: csr_array | None = None,
        intermediate_items: csr_array | None = None,
        item_features: csr_array | None = None,
        **loss: Any,
    ) -> None:
        """Train the tables in place on one example per event of `positives`.

        The keyword arguments set the fields of the pairwise kernel's examples and loss.
        """
        empty_table = self.create_table(0, 0)
        tables = PairwiseTables(items, users or empty_table, sources or empty_table)
        empty_matrix = csr_array((positives.n_rows, 0))
        matrices = (
            empty_matrix if matrix is None else matrix
            for matrix in (query_features, excluded_negatives, intermediate_items, item_features)
        )
        examples = PairwiseExamples(
            _build_weighted_rows(
                positives.indptr, positives.item, positives.weight / positives.weight.mean()
            ),
            _build_weighted_rows(positives.indptr, *(context or ((), ()))),
            *(_build_weighted_rows(matrix.indptr, matrix.indices, matrix.data) for matrix in matrices),
        )
        configured_loss = self.loss._replace(**loss)
        PairwiseEpochRunner(
            examples, configured_loss, self.negative_items, self.settings, self.run, self.rng
        ).fit(tables)


def _build_weighted_rows(indptr: np.ndarray, rows: object, weights: object) -> WeightedRows:
    return WeightedRows(indptr.astype(np.int64), np.asarray(rows, np.uint32), np.asarray(weights, np.float32))
