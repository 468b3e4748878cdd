"""An MLP with one hidden layer that predicts corrections to ranking scores.

It is averaged with the trees. Trees learn thresholds and the MLP learns smooth interactions, so on a few thousand
queries their errors differ.
"""

from dataclasses import dataclass, fields

import numpy as np

from graphrec.data.arrays import ragged
from graphrec.models.ltr.trees import RankingData, create_softmax_objective

HIDDEN_SIZE = 48
BATCH_SIZE = 64  # queries per step
LEARNING_RATE = 6e-3
WEIGHT_DECAY = 2e-3
MAX_Z_SCORE = 5  # standardized features are clipped to this magnitude
ADAM_BETAS = 0.9, 0.99


@dataclass(frozen=True, eq=False)
class MLP:
    """A model stores the result of `to_arrays`, and rebuilds the `MLP` from it to score."""

    feature_means: np.ndarray  # after arcsinh
    feature_scales: np.ndarray
    hidden_weights: np.ndarray  # shape (features, units); unit 0 is linear, and the others are ReLU
    hidden_biases: np.ndarray
    output_weights: np.ndarray

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def score(self, features: np.ndarray) -> np.ndarray:
        return self.compute_activations(self._standardize_features(features)) @ self.output_weights

    def _standardize_features(self, features: np.ndarray) -> np.ndarray:
        inputs = np.arcsinh(features, dtype=np.float32)
        inputs -= self.feature_means
        inputs *= self.feature_scales
        return np.clip(inputs, -MAX_Z_SCORE, MAX_Z_SCORE, out=inputs)

    def compute_activations(self, inputs: np.ndarray) -> np.ndarray:
        activations = inputs @ self.hidden_weights
        activations += self.hidden_biases
        linear = activations[:, 0].copy()
        np.maximum(activations, 0, out=activations)
        activations[:, 0] = linear
        return activations

    def compute_gradients(self, ranking_data: RankingData) -> list[np.ndarray]:
        """Return the gradients of the mean cross-entropy for `hidden_weights`, `hidden_biases` and `output_weights`."""
        activations = self.compute_activations(ranking_data.features)
        score_gradients = create_softmax_objective(ranking_data)(
            activations @ self.output_weights + ranking_data.initial_scores, None
        )[0] / len(ranking_data.group_sizes)
        is_active = activations > 0
        is_active[:, 0] = True
        hidden_gradients = score_gradients[:, None] * self.output_weights
        hidden_gradients *= is_active
        return [
            ranking_data.features.T @ hidden_gradients,
            hidden_gradients.sum(axis=0),
            score_gradients @ activations,
        ]


def train_mlp(ranking_data: RankingData, epochs: int, seed: int) -> MLP:
    """Fit with Adam. The learning rate is constant for the first half of the steps, then decays linearly to near 0."""
    assert ranking_data.initial_scores is not None
    rng = np.random.default_rng(seed)
    feature_count = ranking_data.features.shape[1]
    sample = np.arcsinh(ranking_data.features[:: 1 + len(ranking_data.labels) // 20_000], dtype=np.float32)
    feature_stds = sample.std(axis=0)
    hidden_weights = rng.standard_normal((feature_count, HIDDEN_SIZE), np.float32) * np.float32(
        0.5 / feature_count**0.5
    )
    output_weights = rng.standard_normal(HIDDEN_SIZE, np.float32) * np.float32(0.02)
    hidden_weights[:, 0], output_weights[0] = 0, 1
    # A constant feature has untrained weights, so its scale is 0 in case it varies at serving time.
    scales = (feature_stds > 1e-4) / (feature_stds + np.float32(1e-3))
    network = MLP(
        sample.mean(axis=0), scales, hidden_weights, np.zeros(HIDDEN_SIZE, np.float32), output_weights
    )

    inputs = np.ascontiguousarray(network._standardize_features(ranking_data.features))
    indptr = np.append(0, np.cumsum(ranking_data.group_sizes))
    parameters = network.hidden_weights, network.hidden_biases, network.output_weights
    first_moments, second_moments = ([np.zeros_like(parameter) for parameter in parameters] for _ in range(2))
    batch_count = -(-len(ranking_data.group_sizes) // BATCH_SIZE)
    batches = (
        query_indices
        for _ in range(epochs)
        for query_indices in np.array_split(rng.permutation(len(ranking_data.group_sizes)), batch_count)
    )
    for step, batch in enumerate(batches, 1):
        rows = ragged.gather_rows(indptr, batch)[1]
        batch_data = RankingData(
            inputs[rows],
            ranking_data.labels[rows],
            ranking_data.group_sizes[batch],
            ranking_data.initial_scores[rows],
        )
        learning_rate = LEARNING_RATE * min(1, 2.02 - 2 * step / (epochs * batch_count))
        learning_rate *= (1 - ADAM_BETAS[1] ** step) ** 0.5 / (1 - ADAM_BETAS[0] ** step)
        for parameter, gradient, first_moment, second_moment in zip(
            parameters, network.compute_gradients(batch_data), first_moments, second_moments, strict=True
        ):
            gradient += WEIGHT_DECAY * parameter
            first_moment += (1 - ADAM_BETAS[0]) * (gradient - first_moment)
            second_moment += (1 - ADAM_BETAS[1]) * (gradient**2 - second_moment)
            parameter -= learning_rate * first_moment / (np.sqrt(second_moment) + 1e-8)
    return network
