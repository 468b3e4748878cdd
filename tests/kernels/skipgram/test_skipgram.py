from itertools import pairwise

import numpy as np
import pytest
from scipy.special import expit, softmax

from graphrec.kernels.skipgram import sgns
from graphrec.kernels.skipgram.sampling import NegativeDistribution, SamplingOptions, Sentences
from graphrec.kernels.skipgram.sgns import InputMixture, SkipGramTables

VOCABULARY_SIZE = 12
UNIFORM_DISTRIBUTION = NegativeDistribution.from_weights(np.ones(VOCABULARY_SIZE))
BASE_OPTIONS = SamplingOptions(
    2, False, False, np.empty(0, np.float32), 3, UNIFORM_DISTRIBUTION, 0, UNIFORM_DISTRIBUTION, reuse=2
)
POOLS = (np.arange(VOCABULARY_SIZE) % 3).astype(np.int32)


def create_random_tables(dim, input_count=VOCABULARY_SIZE):
    tables, rng = (
        SkipGramTables(sgns.allocate_table(input_count, dim), sgns.allocate_table(VOCABULARY_SIZE, dim)),
        np.random.default_rng(dim),
    )
    for table in tables[:2]:
        table[:, :dim] = rng.normal(size=(len(table), dim)) / dim**0.25
    return tables


def create_sentences(lengths, repeats=1):
    tokens = np.random.default_rng(0).integers(VOCABULARY_SIZE, size=sum(lengths), dtype=np.int32)
    return Sentences(np.cumsum([0, *lengths * repeats]), np.tile(tokens, repeats))


def compute_reference_gradient(tables, sampling, sentences, weights=None, mixture=None):
    """Return the gradient of word2vec's objective, pair by pair, with the negatives' exact expectation."""
    weights = np.ones(VOCABULARY_SIZE) if weights is None else weights
    inputs, outputs, logits = (table.astype(float) for table in tables)
    gradient = SkipGramTables(*map(np.zeros_like, (inputs, outputs, logits)))

    def add_pair(center, other, label, weight):
        span = slice(*mixture.indptr[center : center + 2]) if mixture else None
        component_rows, mixture_weights = (
            (mixture.component_rows[span], softmax(logits[span])) if mixture else ([center], np.ones(1))
        )
        hidden = mixture_weights @ inputs[component_rows]
        error = weight * (label - expit(hidden @ outputs[other]))
        gradient.outputs[other] += error * hidden
        gradient.inputs[component_rows] += np.outer(mixture_weights, error * outputs[other])
        if mixture and mixture.learns_weights:
            gradient.logits[span] += (
                mixture_weights * ((inputs[component_rows] - hidden) @ outputs[other]) * error
            )

    def add_negatives(center, distribution, pool_token, count):
        probabilities = weights * (
            distribution.pool_indices == distribution.pool_indices[pool_token]
            if len(distribution.pool_indices)
            else 1
        )
        for other, probability in enumerate(probabilities / probabilities.sum()):
            add_pair(center, other, 0, count * probability)

    for sentence, (start, stop) in enumerate(pairwise(sentences.indptr)):
        tokens = sentences.tokens[start:stop]
        for i, center in enumerate(tokens):
            for j, context in enumerate(tokens):
                if 0 < (j - i if sampling.forward_only else abs(j - i)) <= sampling.window:
                    probability = (
                        1 - (abs(j - i) - 1) / sampling.window if sampling.weights_by_distance else 1
                    )
                    add_pair(center, context, 1, probability)
                    add_negatives(
                        center, sampling.negative_distribution, context, probability * sampling.negatives
                    )
                    add_negatives(
                        center, sampling.local_distribution, center, probability * sampling.local_negatives
                    )
            for entry in (
                range(*sentences.extra_indptr[sentence : sentence + 2]) if len(sentences.extra_tokens) else ()
            ):
                if sentences.extra_tokens[entry] != center:
                    weight = sentences.extra_weights[entry]
                    add_pair(center, sentences.extra_tokens[entry], weight > 0, abs(weight))
    return gradient


def measure_mean_update(tables, sampling, sentences, mixture=None, run_count=1):
    """Return the mean update of each table after a small step, per unit of learning rate."""
    learning_rate, total = 2e-4, [np.zeros(table.shape) for table in tables]
    for seed in range(run_count):
        updated_tables = SkipGramTables(*(table.copy() for table in tables))
        sgns.train_sentences(
            updated_tables,
            mixture or InputMixture(),
            sampling,
            sentences,
            (learning_rate, learning_rate),
            seed,
        )
        for update, before, after in zip(total, tables, updated_tables, strict=True):
            update += (after - before) / (learning_rate * run_count)
    return total


def assert_close(updates, gradient, tolerance):
    for update, expected in zip(updates, gradient, strict=True):
        assert np.linalg.norm(update - expected) <= tolerance * np.linalg.norm(expected)


@pytest.mark.parametrize("dim", [1, 7, 32, 100, 128])
@pytest.mark.parametrize("lengths", [[2], [1, 3, 0, 2], [23, 1, 6]])
@pytest.mark.parametrize("overrides", [{}, {"weights_by_distance": True, "window": 4}])
def test_update_matches_reference_gradient(dim, lengths, overrides):
    one_hot_weights = np.eye(VOCABULARY_SIZE)[5]  # with one possible negative, the update is deterministic
    tables, sampling = (
        create_random_tables(dim),
        BASE_OPTIONS._replace(
            negative_distribution=NegativeDistribution.from_weights(one_hot_weights), **overrides
        ),
    )
    sentences = create_sentences(lengths)
    updates = measure_mean_update(tables, sampling, sentences)
    assert_close(updates, compute_reference_gradient(tables, sampling, sentences, one_hot_weights), 0.05)
    assert not updates[0][:, dim:].any()
    assert not updates[1][:, dim:].any()


WEIGHTS = np.arange(1.0, VOCABULARY_SIZE + 1)


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"weights_by_distance": True, "window": 4},
        {"forward_only": True, "window": 1},
        {"reuse": 8},
        {"negative_distribution": NegativeDistribution.from_weights(WEIGHTS, POOLS)},
        {"local_negatives": 4, "local_distribution": NegativeDistribution.from_weights(WEIGHTS, POOLS)},
        {"negative_distribution": NegativeDistribution.from_weights(WEIGHTS).with_window(5, seed=0)},
        {"negative_distribution": NegativeDistribution.from_weights(WEIGHTS, POOLS).with_window(3, seed=0)},
    ],
    ids=[
        "base",
        "weights_by_distance",
        "forward_only",
        "reused",
        "context_pool",
        "center_pool",
        "windowed",
        "windowed pools",
    ],
)
def test_shared_negatives_are_unbiased(overrides):
    tables, sampling = (
        create_random_tables(8),
        BASE_OPTIONS._replace(
            **{"negative_distribution": NegativeDistribution.from_weights(WEIGHTS)} | overrides
        ),
    )
    sentences = create_sentences([9, 2, 4])
    updates = measure_mean_update(tables, sampling, sentences, run_count=1500)
    assert_close(updates, compute_reference_gradient(tables, sampling, sentences, WEIGHTS), 0.04)


def test_global_contexts_and_explicit_negatives_apply_to_every_token():
    extra = np.array([0, 2, 2, 3]), np.array([3, 4, 7], np.int32), np.array([1, -2, 1], np.float32)
    tables, sampling = create_random_tables(8), BASE_OPTIONS._replace(negatives=0)
    sentences = Sentences(*create_sentences([9, 2, 1])[:2], *extra)
    assert_close(
        measure_mean_update(tables, sampling, sentences),
        compute_reference_gradient(tables, sampling, sentences),
        0.02,
    )


@pytest.mark.parametrize("learned", [False, True])
def test_mixture_backpropagates_to_components_and_logits(learned):
    component_rows = [
        [token, *(VOCABULARY_SIZE + side for side in range(token % 4))] for token in range(VOCABULARY_SIZE)
    ]
    mixture = InputMixture(
        np.cumsum([0, *map(len, component_rows)]), np.concatenate(component_rows, dtype=np.int32), learned
    )
    logits = np.random.default_rng(0).normal(size=len(mixture.component_rows)).astype(np.float32)
    tables, sampling = (
        create_random_tables(20, VOCABULARY_SIZE + 3)._replace(logits=logits),
        BASE_OPTIONS._replace(negatives=0),
    )
    sentences = create_sentences([11, 6])
    gradient = compute_reference_gradient(tables, sampling, sentences, mixture=mixture)
    assert gradient.logits.any() == learned
    assert_close(measure_mean_update(tables, sampling, sentences, mixture), gradient, 0.03)


def test_one_table_can_be_both_input_and_output():
    table, sampling, sentences = (
        create_random_tables(8).inputs,
        BASE_OPTIONS._replace(negatives=0),
        create_sentences([2, 2, 2]),
    )
    gradient, before = (
        compute_reference_gradient(SkipGramTables(table, table), sampling, sentences),
        table.copy(),
    )
    sgns.train_sentences(SkipGramTables(table, table), InputMixture(), sampling, sentences, (1e-3, 1e-3), 0)
    assert_close([(table - before) / 1e-3], [gradient.inputs + gradient.outputs], 0.02)


def test_subsampling_makes_remaining_tokens_adjacent():
    tables, sampling = create_random_tables(8), BASE_OPTIONS._replace(negatives=0, window=1)
    subsampled_options = sampling._replace(
        keep_probabilities=(np.arange(VOCABULARY_SIZE) != 1).astype(np.float32)
    )
    updates = measure_mean_update(
        tables, subsampled_options, Sentences(np.array([0, 4]), np.array([0, 1, 1, 2], np.int32))
    )
    assert_close(
        updates,
        compute_reference_gradient(tables, sampling, Sentences(np.array([0, 2]), np.array([0, 2]))),
        0.02,
    )


def test_merge_sums_orthogonal_updates_and_averages_equal_ones():
    base = np.ones((4, 2), np.float32)
    left = base + np.array([[1, 0], [1, 0], [1, 0], [0, 0]], np.float32)
    right = base + np.array([[0, 1], [1, 0], [0, 0], [0, 0]], np.float32)
    sgns.merge_replicas(base, left, right, 0.0)
    assert base.tolist() == left.tolist() == right.tolist() == [[2, 2], [2, 1], [2, 1], [1, 1]]


@pytest.mark.parametrize(("trust_radius", "expected"), [(0.5, 1), (1.5, 1.5), (10.0, 2)])
def test_merge_sums_equal_updates_up_to_trust_radius(trust_radius, expected):
    base, left, right = np.float32([[[0, 0]], [[1, 0]], [[1, 0]]])
    sgns.merge_replicas(base, left, right, trust_radius)
    np.testing.assert_allclose([base, left, right], [[[expected, 0]]] * 3, rtol=1e-5)
