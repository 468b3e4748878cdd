"""The base class of models trained on sampled negatives: their settings and a linear fold-in."""

from typing import Annotated, Any, override

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from graphrec.data.arrays.matrices import normalize_row_sums, replace_values
from graphrec.data.dataset import Dataset
from graphrec.models.base import Queries, Range
from graphrec.models.matrix.factor_model import FactorModel, create_dim_field
from graphrec.models.settings import Settings, SettingsGroup
from graphrec.models.storage.schema import StoredAs

FOLD_IN_SAMPLE_SIZE = 4000  # users sampled to fit the fold-in, which has only a few hundred inputs
FOLD_IN_L2_PENALTY = 0.02  # relative to the mean squared norm of one user's inputs

PAIRWISE_RANGES: dict[str, Range | tuple[int, ...]] = {
    "dim": (32, 64, 128, 256),
    "epochs": Range(10, 100, log=True),
    "negatives": Range(1, 128, log=True),
    "learning_rate": Range(0.2, 4.0, log=True),
    "regularization": Range(0.002, 0.2, log=True),
}


def create_learning_rate_field(default: float) -> Any:
    return Field(default, gt=0, description="The initial Adagrad learning rate. It decays to 0.")


def create_temperature_field(default: float) -> Any:
    return Field(
        default,
        ge=0,
        le=100,
        description="The softmax temperature for choosing a negative; 0 takes the hardest.",
    )


class PairwiseTrainingSettings(SettingsGroup):
    epochs: int = Field(30, gt=0, description="Passes over the events.")
    negatives: int | None = Field(
        None,
        gt=0,
        le=1000,
        description="Negatives sampled per example, of which a hard one is used; by default 2 to 64.",
    )
    temperature: float = create_temperature_field(0.5)
    learning_rate: float = create_learning_rate_field(1.5)
    regularization: float | None = Field(
        None,
        ge=0,
        le=1,
        description="The L2 penalty on the vectors of each update; by default higher on sparser data.",
    )


class PairwiseSettings(PairwiseTrainingSettings, Settings):
    dim: int = create_dim_field(64)


class PairwiseModel[S: PairwiseSettings](FactorModel[S]):
    """Subclasses call `finalize_fit` at the end of `fit`.

    The vector that training would find for a new history has no closed form. The fold-in is therefore a ridge
    regression, fitted on the trained users, from the mean of a user's item vectors to the user's vector.
    """

    ranges = PAIRWISE_RANGES

    fold_in_weights: Annotated[np.ndarray, StoredAs("mapping")]  # one row per input, then the intercept

    def compute_context_vectors(self, queries: Queries) -> np.ndarray | None:
        """Return the component of each query vector that is computed exactly, as from attributes or the last item."""
        return None

    def compute_history_means(self, queries: Queries) -> np.ndarray:
        return self.average_item_vectors(queries.matrix)

    def average_item_vectors(self, histories: csr_array) -> np.ndarray:
        return (
            normalize_row_sums(
                replace_values(histories, histories.data * self._embedded_mask[histories.indices])
            )
            @ self.factors
        )

    def finalize_fit(
        self, data: Dataset, factors: np.ndarray, user_vectors: np.ndarray, bias: np.ndarray
    ) -> None:
        """Store the item vectors and biases and `user_vectors` plus their context vectors, then fit the fold-in."""
        self.set_factors(data, factors, bias=bias)
        context_vectors = self.compute_context_vectors(Queries(data.events, attributes=data.user_attributes))
        self.set_factors(
            data, factors, user_vectors if context_vectors is None else user_vectors + context_vectors
        )

        active_users = np.flatnonzero(np.diff(data.events.positive.indptr))
        sample = active_users[:: -(-len(active_users) // FOLD_IN_SAMPLE_SIZE)]
        inputs = _concatenate_inputs(
            self.average_item_vectors(data.matrix[sample]),
            None if context_vectors is None else context_vectors[sample],
        )
        input_mean, target_mean = inputs.mean(axis=0), user_vectors[sample].mean(axis=0)
        inputs -= input_mean
        gram = inputs.T @ inputs
        gram += np.eye(len(gram)) * (FOLD_IN_L2_PENALTY * gram.trace() / len(sample) + 1e-9)
        coefficients = np.linalg.solve(gram, inputs.T @ user_vectors[sample])
        self.fold_in_weights = np.vstack((coefficients, target_mean - input_mean @ coefficients)).astype(
            np.float32
        )

    @override
    def fold_in(self, queries: Queries) -> np.ndarray:
        means, context_vectors = self.compute_history_means(queries), self.compute_context_vectors(queries)
        user_vectors = (
            _concatenate_inputs(means, context_vectors) @ self.fold_in_weights[:-1] + self.fold_in_weights[-1]
        )
        user_vectors *= means.any(axis=1, keepdims=True)
        return user_vectors if context_vectors is None else user_vectors + context_vectors


def _concatenate_inputs(means: np.ndarray, context_vectors: np.ndarray | None) -> np.ndarray:
    return np.hstack([means] if context_vectors is None else [means, context_vectors], dtype=float)


def compute_distance_biases(vectors: np.ndarray) -> np.ndarray:
    """Return the biases that make a dot product rank `vectors` by Euclidean distance."""
    return -0.5 * np.einsum("ij,ij->i", vectors, vectors)
