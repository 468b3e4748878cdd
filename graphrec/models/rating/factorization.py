"""Matrix factorization of ratings: the SGD loop, and a fold-in that solves the same objective for one user.

With r the standardized ratings and n a user's or an item's rating count, training minimizes

    sum (r - p.q - b_user - b_item)^2 + sum (penalty * n + shrink) |p or q|^2 + sum bias_shrink * b^2
"""

from collections.abc import Callable
from typing import Any, NamedTuple, override

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from graphrec.data.arrays.matrices import binarize_matrix
from graphrec.data.dataset import Dataset
from graphrec.models.base import Queries, Range, Run
from graphrec.models.checks import check_memory, check_not_diverged
from graphrec.models.matrix.factor_model import FactorModel, create_dim_field
from graphrec.models.rating.base import RatingModel, RatingSettings
from graphrec.progress import track_progress

CHUNK_RATING_COUNT = 4_000_000  # ratings per kernel call, which bounds the delay of Ctrl-C
INITIAL_STANDARD_DEVIATION = 0.05  # of the initial factors
MIN_COMPONENT_MAGNITUDE = 1e-12  # a vector that regularization shrinks below this is set to zero

# A parameter row is the factors followed by two bias columns. Each bias multiplies a constant 1 in the other
# matrix.
USER_BIAS_OFFSET, ITEM_BIAS_OFFSET = 0, 1


def create_penalty_field(default: float) -> Any:
    return Field(default, ge=0, description="The L2 penalty on a vector, for each of its ratings.")


def create_shrink_field(default: float) -> Any:
    return Field(
        default, gt=0, description="A constant L2 penalty, which shrinks vectors with few ratings most."
    )


class RatingFactorSettings(RatingSettings):
    dim: int = create_dim_field(30)
    epochs: int = Field(20, gt=0, description="Passes over the ratings.")
    learning_rate: float = Field(0.07, gt=0, description="The initial learning rate. It decays to 0.")
    penalty: float = create_penalty_field(0.035)
    shrink: float = create_shrink_field(7)


class BiasedFactorSettings(RatingFactorSettings):
    bias_shrink: float = Field(
        4, gt=0, description="The L2 penalty on each bias, as a pseudo-count of ratings."
    )


# One gradient step on an additional loss term. It is called after each epoch with the user parameters and the
# learning rate.
type SocialStep = Callable[[np.ndarray, float], None]


class SGDParameters(NamedTuple):
    """One of the two parameter matrices of SGD, with its per-column update coefficients."""

    vectors: np.ndarray
    counts: np.ndarray  # the number of entries of each row
    gain: np.ndarray  # per column, the weight of the error; 0 freezes the column
    penalty: np.ndarray  # per column, the L2 penalty per entry
    shrink: np.ndarray  # per column, the L2 penalty per row, divided among its entries

    def get_kernel_arguments(self, learning_rate: float) -> tuple[np.ndarray, ...]:
        """Return the arrays that the kernel takes, limited so that no step shrinks a row past zero."""
        shrink_fractions = 1 / np.maximum(self.counts, max(learning_rate * self.shrink.max(), 1))
        coefficients = (
            learning_rate * self.gain,
            1 - learning_rate * self.penalty,
            -learning_rate * self.shrink,
        )
        return self.vectors, shrink_fractions.astype(np.float32), np.array(coefficients, np.float32)


def run_sgd_epoch(
    entries: np.ndarray, left: SGDParameters, right: SGDParameters, learning_rate: float
) -> None:
    """Run one SGD pass over `entries`."""
    from graphrec.kernels import ratings

    kernel_arguments = left.get_kernel_arguments(learning_rate), right.get_kernel_arguments(learning_rate)
    buffer = np.empty(ratings.RATING_GROUP_SIZE, np.float32)
    for start in range(0, len(entries), CHUNK_RATING_COUNT):
        ratings.run_sgd_epoch(entries[start : start + CHUNK_RATING_COUNT], *kernel_arguments, buffer)


class RatingFactorModel[S: RatingFactorSettings](RatingModel[S], FactorModel[S]):
    """User biases are not stored: each is computed from the user's vector and ratings."""

    has_dot_product_score = False

    ranges = {
        "dim": (14, 30, 62, 126),
        "penalty": Range(0.003, 0.2, log=True),
        "shrink": Range(2.0, 40.0, log=True),
        "familiar": Range(0.1, 3.0, log=True),
    }

    has_ratings: np.ndarray  # a mask of items

    @override
    def fit_ratings(self, rated: csr_array, data: Dataset, run: Run) -> None:
        from graphrec.kernels.ratings import shuffle_entries

        settings, rng = self.settings, np.random.default_rng(run.seed)
        check_memory(12 * sum(rated.shape) * (settings.dim + 18) + 32 * rated.nnz, self.name, "Lower dim.")
        users = self._initialize_parameters(np.diff(rated.indptr), USER_BIAS_OFFSET, rng)
        items = self._initialize_parameters(
            np.bincount(rated.indices, minlength=rated.shape[1]), ITEM_BIAS_OFFSET, rng
        )
        if isinstance(settings, BiasedFactorSettings):
            initial_biases = _fit_baseline_biases(
                rated, users.counts + settings.bias_shrink, items.counts + settings.bias_shrink
            )
            (
                users.vectors[:, settings.dim + USER_BIAS_OFFSET],
                items.vectors[:, settings.dim + ITEM_BIAS_OFFSET],
            ) = initial_biases
        entries = shuffle_entries(rated, rng)
        social_step = self.create_social_step(rated, data, rng)
        with track_progress(f"Training {self.name}", settings.epochs, "epochs") as update_progress:
            for epoch in range(settings.epochs):
                learning_rate = settings.learning_rate * (1 - (epoch + 0.5) / settings.epochs)
                run_sgd_epoch(entries, users, items, learning_rate)
                check_not_diverged(epoch, users.vectors, items.vectors)
                if social_step:
                    social_step(users.vectors, learning_rate)
                    check_not_diverged(epoch, users.vectors)
                update_progress(1)
        self.has_ratings = items.counts > 0
        vectors = (
            _zero_negligible_vectors(users.vectors[:, : settings.dim])
            if "state" in self.required_inputs
            else None
        )
        bias = items.vectors[:, settings.dim + ITEM_BIAS_OFFSET]
        self.set_factors(
            data, _zero_negligible_vectors(items.vectors[:, : settings.dim]), vectors, bias, self.has_ratings
        )

    def create_social_step(
        self, rated: csr_array, data: Dataset, rng: np.random.Generator
    ) -> SocialStep | None:
        return None

    def compute_prior(self, queries: Queries) -> tuple[np.ndarray, np.ndarray]:
        """Return each query's prior: its strength, and the strength times its mean vector and bias."""
        return np.zeros(len(queries)), np.zeros((len(queries), self.settings.dim + 1))

    @override
    def predict_standardized(self, queries: Queries) -> tuple[np.ndarray, np.ndarray]:
        vectors, rated, prior = (
            self.compute_user_vectors(queries),
            self.get_residual_ratings(queries),
            self.compute_prior(queries),
        )
        predicted = vectors @ self.factors.T
        predicted += self.bias
        predicted += self.compute_user_biases(rated, vectors, prior)[:, None]
        has_input = (np.diff(rated.indptr) > 0) | (prior[0] > 0)
        return predicted, has_input[:, None] & self.has_ratings

    def get_residual_ratings(self, queries: Queries) -> csr_array:
        """Return the queries' standardized ratings of the items rated in training, minus the item biases."""
        events = queries.events
        rated = self.get_standardized_ratings(events.filter_by_mask(self.has_ratings[events.item]))
        rated.data -= self.bias[rated.indices]  # type: ignore[index]
        return rated

    def compute_user_biases(
        self, rated: csr_array, vectors: np.ndarray, prior: tuple[np.ndarray, np.ndarray]
    ) -> np.ndarray:
        """Return the least-squares bias of each user, given `vectors`."""
        if not isinstance(self.settings, BiasedFactorSettings):
            return np.zeros(len(vectors), np.float32)
        errors = rated.sum(axis=1) - np.einsum("ij,ij->i", binarize_matrix(rated) @ self.factors, vectors)
        counts = np.diff(rated.indptr) + self.settings.bias_shrink
        return ((errors + prior[1][:, -1]) / (counts + prior[0])).astype(np.float32)

    @override
    def fold_in(self, queries: Queries) -> np.ndarray:
        """Solve the ridge regression of each user's ratings on the items' factors."""
        settings = self.settings
        rated = self.get_residual_ratings(queries)
        strength, prior_term = self.compute_prior(queries)
        counts, parameter_count = (
            np.diff(rated.indptr),
            settings.dim + isinstance(settings, BiasedFactorSettings),
        )
        ridge = (
            np.full((len(queries), settings.dim + 1), settings.shrink) + settings.penalty * counts[:, None]
        )
        ridge[:, -1] = getattr(settings, "bias_shrink", 0)
        ridge, prior_term = (ridge + strength[:, None])[:, :parameter_count], prior_term[:, :parameter_count]
        solutions = prior_term / ridge
        for user in np.flatnonzero(counts).tolist():
            entry_slice = slice(rated.indptr[user], rated.indptr[user + 1])
            inputs = np.ones((counts[user], parameter_count))
            inputs[:, : settings.dim] = self.factors[rated.indices[entry_slice]]
            gram = inputs.T @ inputs
            gram.flat[:: parameter_count + 1] += ridge[user]
            solutions[user] = np.linalg.solve(gram, rated.data[entry_slice] @ inputs + prior_term[user])
        return solutions[:, : settings.dim]

    def _initialize_parameters(
        self, counts: np.ndarray, bias_offset: int, rng: np.random.Generator
    ) -> SGDParameters:
        from graphrec.kernels.skipgram.sgns import allocate_table

        settings = self.settings
        vectors = allocate_table(len(counts), settings.dim + 2)
        rng.random(dtype=np.float32, out=vectors)  # uniform: normal sampling costs several epochs
        vectors -= 0.5
        vectors *= INITIAL_STANDARD_DEVIATION * 12**0.5
        vectors[:, settings.dim :] = vectors[counts == 0] = 0
        gain, penalty, shrink = np.zeros((3, vectors.shape[1]))
        gain[: settings.dim], penalty[: settings.dim], shrink[: settings.dim] = (
            1,
            settings.penalty,
            settings.shrink,
        )
        if isinstance(settings, BiasedFactorSettings):
            vectors[:, settings.dim + 1 - bias_offset] = 1
            gain[settings.dim + bias_offset], shrink[settings.dim + bias_offset] = 1, settings.bias_shrink
        return SGDParameters(vectors, counts, gain, penalty, shrink)


def _fit_baseline_biases(
    rated: csr_array, user_denominators: np.ndarray, item_denominators: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the user and item biases of a bias-only model. Initializing from them saves several epochs."""
    mask, user_totals, item_totals = binarize_matrix(rated), rated.sum(axis=1), rated.sum(axis=0)
    user_biases = np.zeros(len(user_denominators), np.float32)
    for _ in range(3):
        item_biases = ((item_totals - user_biases @ mask) / item_denominators).astype(np.float32)
        user_biases = ((user_totals - mask @ item_biases) / user_denominators).astype(np.float32)
    return user_biases, item_biases


def _zero_negligible_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors * (np.abs(vectors) > MIN_COMPONENT_MAGNITUDE).any(axis=1, keepdims=True)
