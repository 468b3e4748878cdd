"""Learn how much attributes, text and each vector column count, from the items that follow each other in histories."""

from dataclasses import replace

import numpy as np

from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.models.content.features import ContentFeatures
from graphrec.models.content.vectorizer import ContentVectorizer, FeatureBlocks

MIN_PAIR_COUNT = 500  # with fewer consecutive pairs, the weights stay equal
MAX_PAIR_COUNT = 10_000
MIN_BLOCK_WEIGHT = 0.1  # relative to the highest weight
L2_PENALTY = 0.05  # keeps the coefficients finite if a block separates the pairs perfectly


def fit_content_features(
    data: Dataset, events: Events, seed: int
) -> tuple[ContentVectorizer, ContentFeatures]:
    """Return a vectorizer whose block weights are learned from `events`, and the features of the items of `data`."""
    content = data.item_content
    vectorizer = ContentVectorizer.fit(content)
    blocks = vectorizer.compute_blocks(content)
    vectorizer = replace(vectorizer, block_weights=learn_block_weights(blocks, events, seed))
    return vectorizer, vectorizer.combine_blocks(blocks)


def learn_block_weights(blocks: FeatureBlocks, events: Events, seed: int) -> np.ndarray:
    """Return the coefficients of a logistic regression that separates consecutive items from shuffled pairs.

    Its inputs are the pair's cosines in each block. The result is scaled to a maximum of 1.
    """
    from scipy.optimize import minimize
    from scipy.special import expit

    equal_weights = np.ones(len(blocks), np.float32)
    events = events.distinct
    pair_starts = np.flatnonzero(events.row[1:] == events.row[:-1])
    if len(pair_starts) < MIN_PAIR_COUNT or sum(block.size > 0 for block in blocks) < 2:
        return equal_weights
    generator = np.random.default_rng(seed)
    pair_starts = generator.choice(pair_starts, min(len(pair_starts), MAX_PAIR_COUNT), replace=False)
    following = events.item[pair_starts + 1]
    left, right = np.tile(events.item[pair_starts], 2), np.append(following, generator.permutation(following))
    labels = np.repeat([1.0, 0.0], len(pair_starts))
    inputs = np.column_stack(
        [*((block[left] * block[right]).sum(axis=1) for block in blocks), np.ones(len(left))]
    )

    def compute_loss(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        logits = inputs @ coefficients
        loss = np.logaddexp(0, logits).sum() - labels @ logits + L2_PENALTY * coefficients @ coefficients
        return loss, (expit(logits) - labels) @ inputs + 2 * L2_PENALTY * coefficients

    bounds = [(0, None)] * len(blocks) + [(None, None)]
    weights = minimize(compute_loss, np.zeros(len(bounds)), jac=True, method="L-BFGS-B", bounds=bounds).x[:-1]
    # Adding 1 keeps the weights nearly equal if no block predicts the pairs.
    return np.maximum((weights + 1) / (weights.max() + 1), MIN_BLOCK_WEIGHT).astype(np.float32)
