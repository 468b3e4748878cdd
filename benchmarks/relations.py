"""Substitutes against TF-IDF and item2vec, with the finest category hidden, and complements against Swing by basket.

graphrec runs with no settings. Each peer is tuned on validation data, and its result is cached in `.peers/relations`.
`complete-journey` is skipped unless the data directory has it; see `relation_logs.GROCER_DIRECTORY`.
"""

import json
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import harness
import numpy as np
import relation_logs
from relation_logs import BasketHoldout
from scipy.sparse import csr_array, hstack
from sklearn.feature_extraction.text import TfidfTransformer, TfidfVectorizer
from sklearn.preprocessing import normalize

from graphrec.data.arrays import ragged
from graphrec.data.arrays.top_k import select_top_k
from graphrec.data.dataset import Dataset
from graphrec.data.ids import NO_TIME
from graphrec.models import registry
from graphrec.models.base import Run
from graphrec.models.fitted import FittedModel
from graphrec.models.relations.ranking import rank_entries
from graphrec.models.relations.training import fit_relation_models

CACHE_DIRECTORY = harness.BENCHMARK_DIRECTORY / ".peers" / "relations"  # delete it to tune the peers again
UNTOUCHED_LOGS = ("tafeng",)  # nothing was designed or chosen on them
TARGET_RATIO, MAX_SHARED_ITEM_COUNT = 1.1, 2
LIST_LENGTH = 10
MIN_SEED_POPULARITY = 5  # so that item2vec has a trained vector
VALIDATION_SEED_COUNT, TEST_SEED_COUNT = 300, 2000
SEED_BATCH_SIZE = 200
BESTSELLER_COUNT = 20
SWING_GRID = [
    {},
    *(
        {"max_users": 600, "damping": damping, "alpha": alpha, "beta": beta}
        for damping, alpha, beta in product((0, 0.3), (1, 10), (0.5, 1))
    ),
]

type PeerResult = dict[str, Any]  # "settings", and metrics on the test data
type PeerVectors = Iterator[tuple[dict[str, Any], Any]]  # settings, and a dense or sparse row per item


def fit_model(kind: str, settings: dict[str, Any], data: Dataset) -> Any:
    return FittedModel.fit(kind, registry.create_model(kind, settings), data, Run()).model


def fit_relations(data: Dataset) -> tuple[csr_array, csr_array, float]:
    """Return the substitutes, the complements and the CPU seconds of both."""
    start = time.process_time()
    models = fit_relation_models(data, Run())
    return (
        models["substitutes"].model.neighbors,
        models["complements"].model.neighbors,
        time.process_time() - start,
    )


def get_top_items(neighbors: csr_array, seeds: np.ndarray) -> np.ndarray:
    """Return a ranked list per seed, padded with -1."""
    rows = neighbors[seeds]
    ranks, top_items = rank_entries(rows), np.full((len(seeds), LIST_LENGTH), -1)
    is_top = ranks < LIST_LENGTH
    top_items[ragged.get_row_indices(rows.indptr)[is_top], ranks[is_top]] = rows.indices[is_top]
    return top_items


def get_cached_result(name: str, tune: Callable[[], PeerResult | None]) -> PeerResult | None:
    path = CACHE_DIRECTORY / f"{name}.json"
    if not path.exists():
        CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(tune()))
    return json.loads(path.read_text())


def iter_logs[Log](
    data_directory: Path, loaders: dict[str, Callable[[Path], Log]]
) -> Iterator[tuple[str, Log]]:
    for name, load in loaders.items():
        if name != relation_logs.GROCER_DIRECTORY or (data_directory / name).exists():
            print(f"{name}{' (untouched)' if name in UNTOUCHED_LOGS else ''}", flush=True)
            yield name, load(data_directory)


def format_ratio(value: float, peer_value: float) -> str:
    ratio = value / peer_value
    return f"{ratio:.2f}x (target {TARGET_RATIO}x: {'met' if ratio >= TARGET_RATIO else 'MISSED'})"


def iter_tf_idf_vectors(data: Dataset) -> PeerVectors:
    texts = {"titles": data.titles} if data.titles else {}
    if descriptions := data.item_text.descriptions:
        texts["titles and descriptions"] = list(map(" ".join, zip(data.titles, descriptions, strict=True)))
    text_blocks = {
        name: TfidfVectorizer(sublinear_tf=True, stop_words="english").fit_transform(strings)
        for name, strings in texts.items()
    }
    if not data.item_attributes.nnz:
        yield from (({"text": name}, block) for name, block in text_blocks.items())
        return
    for use_idf in (True, False):
        attributes = TfidfTransformer(use_idf=use_idf).fit_transform(data.item_attributes)
        yield {"attribute_idf": use_idf}, attributes
        for (name, block), weight in product(text_blocks.items(), (0.5, 1)):
            settings = {"text": name, "attribute_idf": use_idf, "attribute_weight": weight}
            yield settings, hstack((block, weight * attributes), "csr")


def iter_item2vec_vectors(data: Dataset) -> PeerVectors:
    grid: list[dict[str, Any]] = [{"ordered": False}, {"ordered": True, "window": 3}]
    if data.events.last_time != NO_TIME:
        grid.append({"ordered": False, "events.group": "session"})
    if not len(data.events):  # each link is a session of two items
        items = np.column_stack((data.links.source, data.links.target)).ravel()
        sessions = (np.arange(len(items)) // 2).astype(str).tolist()
        data = Dataset.from_columns(sessions, [data.items[item] for item in items], items=data.items)
    for settings in grid:
        yield settings, fit_model("item2vec", settings, data).get_item_vectors()


def find_nearest_items(vectors: Any, seeds: np.ndarray, popularity: np.ndarray) -> np.ndarray:
    """Return each seed's items of the highest cosine. Ties go by `popularity`."""
    vectors, tie_breakers = normalize(vectors).astype(np.float32), 1e-4 * popularity / popularity.max()
    top_items = []
    for batch in np.split(seeds, range(SEED_BATCH_SIZE, len(seeds), SEED_BATCH_SIZE)):
        queries = vectors[batch] if isinstance(vectors, np.ndarray) else vectors[batch].toarray()
        scores = np.ascontiguousarray((vectors @ queries.T).T) + tie_breakers.astype(np.float32)
        scores[np.arange(len(batch)), batch] = -np.inf
        top_items.append(select_top_k(scores, LIST_LENGTH))
    return np.vstack(top_items)


def compute_precision(top_items: np.ndarray, seeds: np.ndarray, labels: np.ndarray) -> float:
    return float(((labels[top_items] == labels[seeds, None]) & (top_items >= 0)).mean())


def tune_vector_peer(
    iter_vectors: Callable[[Dataset], PeerVectors], data: Dataset, labels: np.ndarray, seeds: list[np.ndarray]
) -> PeerResult | None:
    """Select the settings on the validation `seeds`, and score the test `seeds`. Return None without input."""

    def evaluate(vectors: Any, items: np.ndarray) -> float:
        return compute_precision(find_nearest_items(vectors, items, np.log1p(data.popularity)), items, labels)

    best = max(iter_vectors(data), key=lambda candidate: evaluate(candidate[1], seeds[0]), default=None)
    return best and {"settings": best[0], "precision": evaluate(best[1], seeds[1])}


def split_seeds(data: Dataset, labels: np.ndarray) -> list[np.ndarray]:
    """Return random validation and test items whose category can fill a list."""
    is_eligible = (
        (labels > 0) & (data.popularity >= MIN_SEED_POPULARITY) & (np.bincount(labels)[labels] > LIST_LENGTH)
    )
    items = np.random.default_rng(0).permutation(np.flatnonzero(is_eligible))
    return [items[:VALIDATION_SEED_COUNT], items[VALIDATION_SEED_COUNT:][-TEST_SEED_COUNT:]]


def compare_substitutes(data_directory: Path) -> None:
    for name, (data, category_by_item) in iter_logs(data_directory, relation_logs.LABELED_LOGS):
        # The label 0 is an unknown category.
        labels = np.unique(
            ["", *(category_by_item.get(item, "") for item in data.items)], return_inverse=True
        )[1][1:]
        seeds = split_seeds(data, labels)
        peer_precisions = []
        for peer, iter_vectors in (("tf-idf", iter_tf_idf_vectors), ("item2vec", iter_item2vec_vectors)):
            tune = partial(tune_vector_peer, iter_vectors, data, labels, seeds)
            if result := get_cached_result(f"{name}-{peer}", tune):
                print(f"  {peer} {result['settings']}: precision@10 {result['precision']:.3f}", flush=True)
                peer_precisions.append(result["precision"])
        *lists, seconds = fit_relations(data)
        substitutes, complements = (get_top_items(neighbors, seeds[1]) for neighbors in lists)
        precision = compute_precision(substitutes, seeds[1], labels)
        shared_counts = ((substitutes[:, :, None] == complements[:, None]) & (complements[:, None] >= 0)).sum(
            axis=(1, 2)
        )
        print(
            f"  {name}: substitutes {precision:.3f}, {format_ratio(precision, max(peer_precisions))}; shared with "
            f"complements: mean {shared_counts.mean():.2f}, maximum {shared_counts.max()} "
            f"({'met' if shared_counts.max() <= MAX_SHARED_ITEM_COUNT else 'MISSED'}); {seconds:.1f} CPU s",
            flush=True,
        )


def evaluate_complements(neighbors: csr_array, holdout: BasketHoldout) -> dict[str, float]:
    """Return nDCG@10, recall@10 and the bestsellers' fraction of the lists. Short lists are padded with bestsellers."""
    basket_counts = holdout.train.group_by_session(relation_logs.SESSION_GAP_MS).item_degrees
    bestsellers = np.argsort(-basket_counts, kind="stable")[:BESTSELLER_COUNT].tolist()
    top_items = np.array(
        [
            [item for item in dict.fromkeys(items + bestsellers) if item not in (-1, seed)][:LIST_LENGTH]
            for seed, items in zip(
                holdout.seeds.tolist(), get_top_items(neighbors, holdout.seeds).tolist(), strict=True
            )
        ]
    )
    rows = np.arange(len(top_items)).repeat(LIST_LENGTH)
    hits = holdout.targets[rows, top_items.ravel()].reshape(top_items.shape) > 0
    discounts, target_counts = 1 / np.log2(np.arange(LIST_LENGTH) + 2), np.diff(holdout.targets.indptr)
    ideal_gains = discounts.cumsum()[np.minimum(target_counts, LIST_LENGTH) - 1]
    return {
        "ndcg": float((hits @ discounts / ideal_gains).mean()),
        "recall": float((hits.sum(axis=1) / target_counts).mean()),
        "bestsellers": float(np.isin(top_items, bestsellers).mean()),
    }


def tune_swing(holdout: BasketHoldout, grid: list[dict[str, Any]]) -> PeerResult:
    def evaluate(split: BasketHoldout, settings: dict[str, Any]) -> dict[str, float]:
        model = fit_model(
            "swing", settings | {"neighbors": LIST_LENGTH, "events.group": "session"}, split.train
        )
        return evaluate_complements(model.neighbors, split)

    validation = relation_logs.split_by_basket(holdout.train)
    best = (
        grid[0] if len(grid) == 1 else max(grid, key=lambda settings: evaluate(validation, settings)["ndcg"])
    )
    return {"settings": best, **evaluate(holdout, best)}


def format_metrics(metrics: dict[str, Any]) -> str:
    return f"nDCG@10 {metrics['ndcg']:.4f}, recall@10 {metrics['recall']:.4f}, bestsellers {metrics['bestsellers']:.0%}"


def compare_complements(data_directory: Path) -> None:
    for name, data in iter_logs(data_directory, relation_logs.BASKET_LOGS):
        holdout = relation_logs.split_by_basket(data)
        default = get_cached_result(f"{name}-default-swing", partial(tune_swing, holdout, SWING_GRID[:1]))
        tuned = get_cached_result(f"{name}-tuned-swing", partial(tune_swing, holdout, SWING_GRID))
        print(f"  swing at its defaults: {format_metrics(default)}")
        print(f"  swing {tuned['settings']}: {format_metrics(tuned)}")
        _, complements, seconds = fit_relations(holdout.train)
        metrics = evaluate_complements(complements, holdout)
        print(
            f"  {name}: complements {format_metrics(metrics)}, {format_ratio(metrics['ndcg'], tuned['ndcg'])}; "
            f"{seconds:.1f} CPU s",
            flush=True,
        )
        metrics = evaluate_complements(
            fit_model("complements", {"correction": 0}, holdout.train).neighbors, holdout
        )
        print(
            f"  with correction=0: {format_metrics(metrics)}, {metrics['ndcg'] / tuned['ndcg']:.2f}x",
            flush=True,
        )


if __name__ == "__main__":
    harness.main(__doc__, {"substitutes": compare_substitutes, "complements": compare_complements})
