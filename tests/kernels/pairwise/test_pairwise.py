"""The pairwise SGD kernel against reference losses. Every item is sampled, so each step is deterministic."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from graphrec.kernels.pairwise import pairwise_sgd
from graphrec.kernels.pairwise.adagrad import AdagradTable, WeightedRows
from graphrec.kernels.pairwise.pairwise_sgd import PairwiseExamples, PairwiseLoss, PairwiseTables
from graphrec.kernels.skipgram import sgns

ITEM_COUNT, DIM = 7, 16
POSITIVES = np.array([[1, 0, 2, 0, 0, 0, 0], [0, 0.5, 1, 0, 1, 0, 0]])  # (users, items), weighted
CONTEXT = np.array([3, 0, 5, 1, 6]), np.array([1, -0.5, 1, 0.3, 1])
QUERY_FEATURES = np.array([[0, 1, 0, 0.5, 0, 0, 0], [0, 0, 0, 1, 0, 0, 0.2]])
INTERMEDIATE_ITEMS = np.array([[0, 0, 0, 0, 0, 0.25, 0], [0, 0, 0, 0, 0, 0, 0]])
ITEM_FEATURES = np.eye(ITEM_COUNT) + np.eye(ITEM_COUNT, k=2) / 2
VARIANTS = {
    "bpr": {},
    "cml": {"uses_distance": True, "margin": 0.5},
    "fism": {"query_features": QUERY_FEATURES, "context": CONTEXT},
    "fpmc": {"context": CONTEXT, "concatenated": True},
    "transrec": {"query_features": QUERY_FEATURES, "context": CONTEXT, "uses_distance": True, "tied": True},
    "fm": {"query_features": QUERY_FEATURES, "item_features": ITEM_FEATURES},
    "sbpr": {"intermediate_items": INTERMEDIATE_ITEMS, "intermediate_fraction": 1.0},
}


def create_tables(variant, squared_gradient_sum=1.0, max_norm=0.0):
    rng = np.random.default_rng(0)

    def create_table(row_count, dim):
        vectors = sgns.allocate_table(row_count, dim)
        vectors[:] = rng.normal(0, 0.3, (row_count, dim))
        bias = rng.normal(0, 0.1 * ("margin" not in variant), row_count).astype(np.float32)
        return AdagradTable(vectors, bias, np.full(row_count, squared_gradient_sum, np.float32), max_norm)

    items = create_table(ITEM_COUNT, DIM * (1 + ("concatenated" in variant)))
    tables = PairwiseTables(
        items,
        create_table(len(POSITIVES), DIM),
        items if "tied" in variant else create_table(ITEM_COUNT, DIM),
    )
    if "item_features" in variant:
        items.vectors[:], items.bias[:] = (
            ITEM_FEATURES @ tables.features.vectors,
            ITEM_FEATURES @ tables.features.bias,
        )
    return tables


def to_weighted_rows(dense):
    matrix = csr_array(dense)
    return WeightedRows(
        matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32), np.float32(matrix.data)
    )


def train_variant(tables, variant, learning_rate, weight_decay=0.0, excluded_negatives=POSITIVES):
    rows, weights = variant.get("context", ((), ()))
    examples = PairwiseExamples(
        to_weighted_rows(POSITIVES),
        to_weighted_rows(POSITIVES)._replace(
            indices=np.array(rows, np.uint32), weights=np.array(weights, np.float32)
        ),
        to_weighted_rows(variant.get("query_features", 0 * POSITIVES)),
        to_weighted_rows(excluded_negatives),
        to_weighted_rows(variant.get("intermediate_items", 0 * POSITIVES)),
        to_weighted_rows(variant.get("item_features", 0 * POSITIVES)),
    )
    loss = PairwiseLoss(
        ITEM_COUNT, weight_decay, **{name: variant[name] for name in PairwiseLoss._fields if name in variant}
    )
    negative_ring = pairwise_sgd.build_negative_ring(np.arange(ITEM_COUNT), np.random.default_rng(0))
    pairwise_sgd.train_users(
        tables, examples, loss, np.arange(len(POSITIVES)), negative_ring, learning_rate, 0
    )


def reference_loss(tables, variant):
    items, users, features = tables
    vectors, bias = items.vectors, items.bias * ("margin" not in variant)
    if "item_features" in variant:
        vectors, bias = ITEM_FEATURES @ features.vectors, ITEM_FEATURES @ features.bias
    total = 0
    for k, (user, item) in enumerate(zip(*POSITIVES.nonzero(), strict=True)):
        feature_sum = variant.get("query_features", 0 * POSITIVES)[user] @ features.vectors
        if "context" in variant:
            feature_sum = feature_sum + CONTEXT[1][k] * features.vectors[CONTEXT[0][k]]
        query = (
            np.append(users.vectors[user], feature_sum)
            if "concatenated" in variant
            else users.vectors[user] + feature_sum
        )
        scores = bias + (
            -((vectors - query) ** 2).sum(axis=1) / 2 if "uses_distance" in variant else vectors @ query
        )
        intermediate_items = variant.get("intermediate_items", 0 * POSITIVES)[user]
        negatives = scores[(POSITIVES[user] == 0) & (intermediate_items == 0)]
        if "margin" in variant:
            violations = variant["margin"] + negatives - scores[item]
            loss = np.log1p((violations > 0).sum()) * max(violations.max(), 0)
        elif intermediate_items.any():
            intermediate_score = scores[intermediate_items.argmax()]
            loss = np.logaddexp(
                0,
                [
                    intermediate_items.max() * (intermediate_score - scores[item]),
                    negatives.max() - intermediate_score,
                ],
            ).sum()
        else:
            loss = np.logaddexp(0, negatives.max() - scores[item])
        total += POSITIVES[user, item] * loss
    return total


def to_float64(tables):
    copies = {id(t): t._replace(vectors=t.vectors.astype(float), bias=t.bias.astype(float)) for t in tables}
    return PairwiseTables(*(copies[id(table)] for table in tables))


@pytest.mark.parametrize("name", VARIANTS)
def test_small_steps_follow_the_gradient_of_the_loss(name):
    variant = VARIANTS[name]
    tables = create_tables(variant, squared_gradient_sum=1e8)  # fixes the step size at 1e-4
    before = to_float64(tables)
    train_variant(tables, variant, learning_rate=1)
    trained_tables = slice(1 if "item_features" in variant else 0, None)
    max_gradient = 0
    for old, new in zip(before[trained_tables], tables[trained_tables], strict=True):
        for values, updated_values in ((old.vectors, new.vectors), (old.bias, new.bias)):
            gradient = np.zeros(values.shape)
            for index in np.ndindex(values.shape):
                base_loss, value = reference_loss(before, variant), values[index]
                values[index] += 1e-6
                gradient[index] = (reference_loss(before, variant) - base_loss) / 1e-6
                values[index] = value
            np.testing.assert_allclose((updated_values - values) / 1e-4, -gradient, atol=0.01)
            max_gradient = max(max_gradient, np.abs(gradient).max())
    assert max_gradient > 0.5


@pytest.mark.parametrize("excluded_negatives", [POSITIVES, 0 * POSITIVES])
@pytest.mark.parametrize("max_norm", [0.0, 1.0])
def test_large_steps_are_adagrad_with_decay_and_clipping(excluded_negatives, max_norm):
    tables, learning_rate, weight_decay = create_tables({}, max_norm=max_norm), 0.8, 0.05
    items, users, _ = (
        table._replace(squared_gradient_sums=table.squared_gradient_sums.copy())
        for table in to_float64(tables)
    )

    def apply_reference_update(table, row, gradient, bias_gradient, weight):
        table.squared_gradient_sums[row] += gradient @ gradient + bias_gradient**2
        step = learning_rate / table.squared_gradient_sums[row] ** 0.5
        table.bias[row] += step * (bias_gradient - weight * weight_decay * table.bias[row])
        table.vectors[row] += step * (gradient - weight * weight_decay * table.vectors[row])
        if max_norm:
            table.vectors[row] /= max(np.linalg.norm(table.vectors[row]), 1)

    for _ in range(3):
        train_variant(tables, {}, learning_rate, weight_decay, excluded_negatives)
        for user, item in zip(*POSITIVES.nonzero(), strict=True):
            query, weight = users.vectors[user].copy(), POSITIVES[user, item]
            scores = items.vectors @ query + items.bias
            negative = np.where(
                (excluded_negatives[user] > 0) | (np.arange(ITEM_COUNT) == item), -np.inf, scores
            ).argmax()
            loss_gradient = weight / (1 + np.exp(scores[item] - scores[negative]))
            apply_reference_update(
                users, user, loss_gradient * (items.vectors[item] - items.vectors[negative]), 0, weight
            )
            apply_reference_update(items, item, loss_gradient * query, loss_gradient, weight)
            apply_reference_update(items, negative, -loss_gradient * query, -loss_gradient, weight)
    np.testing.assert_allclose(tables.items.vectors, items.vectors, atol=1e-5)
    np.testing.assert_allclose(tables.items.bias, items.bias, atol=1e-5)
    np.testing.assert_allclose(tables.users.vectors, users.vectors, atol=1e-5)


def test_negatives_are_sampled_by_softmax_of_scores():
    tables, user_count = create_tables({}), 4000
    tables.items.vectors[:], tables.items.squared_gradient_sums[:] = 0, 1
    tables.items.bias[:] = [
        -30,
        0,
        0.2,
        0.4,
        0.6,
        0.8,
        1,
    ]  # the positive's score is so low that every loss gradient is 1
    positives, empty_rows = (
        to_weighted_rows(np.eye(ITEM_COUNT)[[0] * user_count]),
        to_weighted_rows(np.zeros((user_count, 1))),
    )
    tables = tables._replace(
        users=AdagradTable(sgns.allocate_table(user_count, DIM), *np.ones((2, user_count), np.float32), 0.0)
    )
    negative_ring = pairwise_sgd.build_negative_ring(np.arange(ITEM_COUNT), np.random.default_rng(0))
    examples = PairwiseExamples(positives, *[empty_rows] * 5)
    pairwise_sgd.train_users(
        tables,
        examples,
        PairwiseLoss(ITEM_COUNT, 0.0, temperature=0.5),
        np.arange(user_count),
        negative_ring,
        0,
        0,
    )
    odds = np.exp(tables.items.bias[1:] / 0.5)
    np.testing.assert_allclose(
        (tables.items.squared_gradient_sums[1:] - 1) / user_count, odds / odds.sum(), atol=0.03
    )


def test_user_with_no_negatives_causes_no_update():
    tables = create_tables({})
    train_variant(tables, {}, learning_rate=1, weight_decay=0.1, excluded_negatives=POSITIVES + 1)
    np.testing.assert_array_equal(tables.items.vectors, create_tables({}).items.vectors)
