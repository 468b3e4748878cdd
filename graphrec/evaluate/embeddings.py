"""The standard embedding evaluation tasks: link prediction and node classification."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, roc_auc_score

from graphrec.data.dataset import Dataset
from graphrec.errors import GraphRecError
from graphrec.models.checks import check_memory
from graphrec.models.embedding.vectors import normalize_rows

_MAX_SAMPLING_ROUNDS = 50


@dataclass(frozen=True, eq=False)
class LinkHoldout:
    train: Dataset
    pairs: np.ndarray  # shape (pairs, 2): held-out links, then equally many unlinked item pairs
    labels: np.ndarray  # True for a held-out link

    def mask_cold_pairs(self) -> np.ndarray:
        """Return a mask of the pairs in which an item has no link in the training data."""
        return (self.train.links.compute_degrees()[self.pairs] == 0).any(axis=1)

    def compute_auc(self, scores: np.ndarray, mask: np.ndarray | None = None) -> float | None:
        """Return the ROC AUC of the per-pair `scores` within `mask`, or None if only one class is present."""
        labels, scores = (self.labels, scores) if mask is None else (self.labels[mask], scores[mask])
        return float(roc_auc_score(labels, scores)) if labels.any() and not labels.all() else None


def hold_out_links(data: Dataset, test_fraction: float = 1 / 3, seed: int = 0) -> LinkHoldout:
    """Hold out `test_fraction` of the linked item pairs. All links of a pair are removed, so its reverse cannot
    leak.
    """
    links, n_items = data.links, len(data.items)
    rng = np.random.default_rng(seed)
    link_keys = _encode_pairs(links.source, links.target, links.n_nodes)
    is_item_link = (np.maximum(links.source, links.target) < n_items) & (links.source != links.target)
    linked_keys, first_indices = np.unique(link_keys[is_item_link], return_index=True)
    test_links = np.flatnonzero(is_item_link)[
        rng.permutation(first_indices)[: int(len(linked_keys) * test_fraction)]
    ]
    if not len(test_links):
        raise GraphRecError(
            "Too few item-item links to create a test set.",
            code="insufficient_data",
            field="split",
            hint="Load links with --links.",
        )
    nodes = np.union1d(links.source[is_item_link], links.target[is_item_link])
    negative_pairs = np.empty((0, 2), np.int64)
    for _ in range(_MAX_SAMPLING_ROUNDS):
        first, second = sampled_pairs = rng.choice(nodes, (2, len(test_links)))
        is_unlinked = (first != second) & ~np.isin(_encode_pairs(first, second, links.n_nodes), linked_keys)
        negative_pairs = np.concatenate((negative_pairs, sampled_pairs.T[is_unlinked]))[: len(test_links)]
        if len(negative_pairs) == len(test_links):
            break
    else:
        raise GraphRecError(
            "Cannot sample negative pairs: nearly every pair of items is linked.",
            code="insufficient_data",
            field="split",
        )
    is_train = ~np.isin(link_keys, link_keys[test_links])
    train_columns = {
        name: getattr(links, name)[is_train] for name in ("source", "target", "kind", "weight", "directed")
    }
    pairs = np.concatenate(
        (np.column_stack((links.source[test_links], links.target[test_links])), negative_pairs)
    )
    return LinkHoldout(
        replace(data, links=replace(links, **train_columns)), pairs, np.arange(len(pairs)) < len(test_links)
    )


def _encode_pairs(first: np.ndarray, second: np.ndarray, node_count: int) -> np.ndarray:
    return np.minimum(first, second).astype(np.int64) * node_count + np.maximum(first, second)


def compute_pair_cosines(vectors: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return each pair's cosine. An item without a vector has a zero row, which gives 0."""
    unit_vectors = normalize_rows(vectors)
    return np.einsum("ij,ij->i", unit_vectors[pairs[:, 0]], unit_vectors[pairs[:, 1]])


def compute_label_f1(
    vectors: np.ndarray, labels: csr_array, train_fraction: float = 0.5, repeat_count: int = 10, seed: int = 0
) -> dict[str, float]:
    """Return micro and macro F1 of one-vs-rest logistic regression, averaged over `repeat_count` random splits.

    `labels` has shape (nodes, labels). By convention, each node is predicted as many labels as it really has.
    """
    labeled_nodes = np.flatnonzero(np.diff(labels.indptr))
    if min(train_fraction, 1 - train_fraction) * len(labeled_nodes) < 2:
        raise GraphRecError(
            f"Too few labeled items for a train/test split: {len(labeled_nodes)}.",
            code="insufficient_data",
            field="labels",
        )
    subject = f"Predicting {labels.shape[1]:,} labels for {len(labeled_nodes):,} items"
    check_memory(16 * len(labeled_nodes) * labels.shape[1], subject, "Choose a kind with fewer values.")
    features, label_matrix = vectors[labeled_nodes].astype(np.float64), labels[labeled_nodes].toarray() > 0
    rng, scores = np.random.default_rng(seed), []
    for _ in range(repeat_count):
        train, test = np.split(
            rng.permutation(len(labeled_nodes)), [int(len(labeled_nodes) * train_fraction)]
        )
        logits = np.empty((len(test), label_matrix.shape[1]))
        for label, has_label in enumerate(label_matrix[train].T):
            if has_label.any() and not has_label.all():
                classifier = LogisticRegression(max_iter=1000).fit(features[train], has_label)
                logits[:, label] = classifier.decision_function(features[test])
            else:
                logits[:, label] = np.inf if has_label.any() else -np.inf
        predicted = np.argsort(np.argsort(-logits, axis=1), axis=1) < label_matrix[test].sum(
            axis=1, keepdims=True
        )
        scores.append(
            [
                f1_score(label_matrix[test], predicted, average=average, zero_division=0)
                for average in ("micro", "macro")
            ]
        )
    micro, macro = np.mean(scores, axis=0)
    return {"micro_f1": float(micro), "macro_f1": float(macro)}
