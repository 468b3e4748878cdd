"""New items on Beauty, and the accuracy of `eges` and `node2vec` at their defaults on sparse logs with attributes.

A tenth of Beauty's items are removed with their events, and added to the catalog after training. They are ranked, among
themselves, for each user whose last item is one of them. The peers need the `text` extra.
"""

import json
import lzma
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product
from pathlib import Path

import auto_peers
import harness
import logs
import numpy as np
from auto_peers import format_target_status
from scipy.sparse import csr_array, issparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

from graphrec.data.arrays.top_k import select_top_k
from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.data.item_content import ItemProperties
from graphrec.data.vocabulary import Vocabulary
from graphrec.evaluate import ranking
from graphrec.jobs.new_items.text_encoding import load_encoder
from graphrec.models.base import Queries
from graphrec.recommend.catalog import Catalog
from graphrec.recommend.catalog_source import InMemoryCatalogSource, Popularity
from graphrec.recommend.recommender import Recommender
from graphrec.recommend.rules import ListRules

NEW_ITEM_FRACTION = 0.1
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
VECTOR_CACHE_DIRECTORY = harness.BENCHMARK_DIRECTORY / ".peers" / "beauty-vectors"
# A history item's weight, by the number of later items.
RECENCY_WEIGHTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    **{f"{base}^k": partial(np.power, base) for base in (0.4, 0.6, 0.8, 1.0)},
    **{f"(k+1)^-{power}": lambda rank, power=power: (rank + 1.0) ** -power for power in (0.5, 1)},
}
SPARSE_LOGS = ("beauty", "lastfm", "hin-yelp")


@dataclass(frozen=True)
class NewItemSplit:
    is_new: np.ndarray  # per item
    train_events: Events
    histories: Events  # a row per query
    targets: np.ndarray  # an item per query

    @classmethod
    def from_events(cls, events: Events, seed: int) -> "NewItemSplit":
        is_new = np.random.default_rng(seed).random(events.n_items) < NEW_ITEM_FRACTION
        train_events = events.filter_by_mask(~is_new[events.item])
        last_items = events.item[events.indptr[1:] - 1]
        users = np.flatnonzero(is_new[last_items] & (np.diff(train_events.indptr) > 0))
        return cls(is_new, train_events, train_events.select_rows(users), last_items[users])

    def compute_ndcg(self, ranked_lists: np.ndarray) -> float:
        ranks = np.nonzero(ranked_lists == self.targets[:, None])[1]
        return float((1 / np.log2(ranks + 2)).sum() / len(self.targets))


@cache
def load_beauty(data_directory: Path) -> Dataset:
    with lzma.open(data_directory / "s3rec/Beauty_text.jsonl.xz", "rt", encoding="utf-8") as lines:
        text_rows = [
            (row["item"], row["title"] or "", row["description"] or "") for row in map(json.loads, lines)
        ]
    return logs.load_with_side_data(data_directory, "beauty").with_text(text_rows)


def get_texts(data: Dataset) -> list[str]:
    return [
        f"{title}\n{description}"
        for title, description in zip(data.titles, data.item_text.descriptions, strict=True)
    ]


def encode_items(data: Dataset, encoder: str) -> np.ndarray:
    path = VECTOR_CACHE_DIRECTORY / f"{encoder.replace('/', '--')}.npy"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, load_encoder(encoder).encode(get_texts(data)))
    return np.load(path)


def evaluate_cosine(split: NewItemSplit, vectors: csr_array | np.ndarray, recency: str) -> float:
    histories, new_items = split.histories, np.flatnonzero(split.is_new)
    weights = RECENCY_WEIGHTS[recency](histories.recency_rank).astype(np.float32)
    seeds = csr_array(
        (weights, histories.item, histories.indptr), shape=(histories.n_rows, histories.n_items)
    )
    scores = seeds @ vectors @ vectors[new_items].T
    return split.compute_ndcg(new_items[select_top_k(scores.toarray() if issparse(scores) else scores, 10)])


def evaluate_peers(data: Dataset, test: NewItemSplit) -> dict[str, float]:
    """Return each peer's nDCG@10. Its variant and recency weights are chosen on a split with no user's last item."""
    validation = NewItemSplit.from_events(data.events.filter_by_mask(data.events.recency_rank > 0), seed=1)
    texts = get_texts(data)
    variants_by_peer = {
        "TF-IDF": {
            "raw counts": TfidfVectorizer().fit_transform(texts),
            "log counts": TfidfVectorizer(sublinear_tf=True).fit_transform(texts),
            "log counts, no stop words": TfidfVectorizer(
                sublinear_tf=True, stop_words="english"
            ).fit_transform(texts),
        }
    }
    vectors = normalize(encode_items(data, ENCODER))
    variants_by_peer[ENCODER] = {"plain": vectors, "centered": normalize(vectors - vectors.mean(axis=0))}
    results = {}
    for peer, variants in variants_by_peer.items():
        variant, recency = max(
            product(variants, RECENCY_WEIGHTS),
            key=lambda choice, variants=variants: evaluate_cosine(validation, variants[choice[0]], choice[1]),
        )
        results[peer] = evaluate_cosine(test, variants[variant], recency)
        print(f"{peer} ({variant}, {recency}): nDCG@10 {results[peer]:.4f}", flush=True)
    return results


def evaluate_model(kind: str, data: Dataset, split: NewItemSplit) -> tuple[float, float]:
    """Train `kind` without the new items, and return its nDCG@10 on them and the CPU seconds of the training."""
    attribute_rows = [
        (data.items[item], *data.attributes[attribute])
        for item, attribute in zip(*data.item_attributes.nonzero(), strict=True)
    ]
    properties = ItemProperties(
        [],
        list(zip(data.items, data.titles, data.item_text.descriptions, strict=True)),
        [
            (item, name, row)
            for name, rows in data.item_vector_columns.items()
            for item, row in zip(data.items, rows, strict=True)
        ],
    )
    old_items = Vocabulary([data.items[item] for item in np.flatnonzero(~split.is_new)])
    events = split.train_events.remap_items(old_items.get_indices(data.items), len(old_items))
    old_attribute_rows = [row for row in attribute_rows if row[0] in old_items]
    train = Dataset.from_events(data.users, old_items, events, old_attribute_rows, (), (), ())
    train = train.with_text(properties.text_rows).with_vector_columns(properties.vector_rows)
    fitted, seconds = auto_peers.fit_default_model(kind, train)

    popularity = Popularity(data.with_events(split.train_events).popularity)
    source = InMemoryCatalogSource(popularity, attributes=attribute_rows, item_properties=properties)
    recommender = Recommender(fitted, Catalog(data.items, np.zeros(len(data.items), bool), source))
    batches = np.array_split(np.arange(len(split.targets)), len(split.targets) // recommender.batch_size + 1)
    ranked_lists = [
        recommender.recommend(Queries(split.histories.select_rows(rows)), 10, ListRules(), split.is_new).items
        for rows in batches
    ]
    return split.compute_ndcg(np.vstack(ranked_lists)), seconds


def benchmark_new_items(data_directory: Path, kinds: tuple[str, ...], encoder: str | None = None) -> None:
    """With `encoder`, the models also get its vectors, as after `graphrec encode`."""
    data = load_beauty(data_directory)
    split = NewItemSplit.from_events(data.events, seed=0)
    print(f"{np.count_nonzero(split.is_new):,} new items, {len(split.targets):,} queries")
    best_peer_ndcg = max(evaluate_peers(data, split).values())
    if encoder:
        data = replace(data, item_vector_columns={"text": encode_items(data, encoder)})
    for kind in kinds:
        ndcg, seconds = evaluate_model(kind, data, split)
        ratio = ndcg / best_peer_ndcg
        status = "" if kind == "eges" else format_target_status(ratio, 1.25)
        print(f"{kind}: nDCG@10 {ndcg:.4f}, {seconds:.1f} CPU s, {ratio:.2f}x {status}", flush=True)


def compare_embeddings(data: Dataset) -> None:
    holdout, results = auto_peers.split_dataset(data), {}
    for kind in ("bge", "deepwalk", "item2vec", "eges"):
        fitted, seconds = auto_peers.fit_default_model(kind, holdout.train)
        results[kind] = ranking.evaluate_ranking(fitted, holdout)["ndcg@10"]
        print(f"  {kind}: nDCG@10 {results[kind]:.4f}, {seconds:.1f} CPU s", flush=True)
    ratio = results.pop("eges") / max(results.values())
    print(f"  {holdout.description}: eges {ratio:.2f}x {format_target_status(ratio, 1.1)}")


def benchmark_eges(data_directory: Path) -> None:
    for name in SPARSE_LOGS:
        print(f"{name}, attributes")
        compare_embeddings(logs.load_with_side_data(data_directory, name))
    print("beauty, attributes and text")
    compare_embeddings(load_beauty(data_directory))


def benchmark_node2vec(data_directory: Path) -> None:
    """Compare the extremes of p / q, which is all that matters on the user-item graph, with DeepWalk."""
    for name in SPARSE_LOGS:
        holdout = auto_peers.split_dataset(logs.load_dataset(data_directory, name))
        for p, q in ((1, 1), (0.25, 4), (4, 0.25)):
            fitted, _ = auto_peers.fit_default_model("node2vec", holdout.train, {"p": p, "q": q})
            print(
                f"{name}, p={p}, q={q}: nDCG@10 {ranking.evaluate_ranking(fitted, holdout)['ndcg@10']:.4f}",
                flush=True,
            )


if __name__ == "__main__":
    harness.main(
        __doc__,
        {
            "defaults": partial(benchmark_new_items, kinds=("content", "eges", "auto")),
            "encoder": partial(benchmark_new_items, kinds=("content",), encoder=ENCODER),
            "eges": benchmark_eges,
            "node2vec": benchmark_node2vec,
        },
    )
