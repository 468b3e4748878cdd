"""The embedding map: a t-SNE layout of item vectors, with the attributes that can color it."""

import logging
import re
from collections import Counter, defaultdict

import numpy as np

from graphrec import progress
from graphrec.errors import UsageError
from graphrec.jobs.analysis.label_analysis import LabeledItems, load_labeled_items
from graphrec.jobs.views import View
from graphrec.models.embedding.vectors import normalize_rows
from graphrec.serving.model_cache import ModelCache
from graphrec.serving.responses import read_titles
from graphrec.store.model_registry import versions
from graphrec.store.read.dataset import read_attributes

logger = logging.getLogger(__name__)

DEFAULT_POINT_COUNT = 1200  # small enough for the interactive page
MAX_COLORS = 24
MAX_ATTRIBUTE_KINDS = 30
PERPLEXITY = 30
MAP_SIZE = 1000  # side of the square that the points fill


def list_vector_models(model_cache: ModelCache) -> dict[str, str]:
    """Return the live version's uuid for each model that has vectors."""
    return {
        version["model"]: version["uuid"]
        for version in versions.list_models(model_cache.connection.store)
        if "index" in version
    }


def build_map_view(
    model_cache: ModelCache, model: str | None, n: int = DEFAULT_POINT_COUNT, color: str | None = None
) -> View:
    """Map the `n` most popular items or, if `color` names an attribute, the most popular of each of its values."""
    items = load_labeled_items(model_cache, color, model)
    rows = _sample_items(items, n)
    if len(rows) < 2:
        raise UsageError("A map needs at least two items.", hint="Increase n.")
    store, ids = model_cache.connection.store, [items.ids[row] for row in rows]
    titles_by_id, coordinates = read_titles(store, ids), _compute_layout(items.vectors[rows]).tolist()
    return {
        "model": items.model,
        "version": items.version,
        "of": len(items.ids),
        "color": color,
        "points": [
            {"item": id, "title": titles_by_id.get(id), "users": int(items.user_counts[row]), "x": x, "y": y}
            for id, row, (x, y) in zip(ids, rows, coordinates, strict=True)
        ],
        "colorings": _build_colorings(ids, read_attributes(store, "Item", ids), color),
    }


def _sample_items(items: LabeledItems, n: int) -> np.ndarray:
    """Select `n` rows round-robin over the most frequent values. An item belongs to its rarest value."""
    counts = items.labels.sum(axis=0)
    top_values = np.argsort(-counts, kind="stable")[:MAX_COLORS]
    if (value_count := np.count_nonzero(counts)) > len(top_values):
        logger.info(f"Showing the {len(top_values)} most frequent of {value_count:,} values.")
    ranks = (
        (items.labels[:, top_values] * np.arange(1, len(top_values) + 1)).max(axis=1).toarray().astype(int)
    )
    round_indices = np.zeros(len(ranks))
    for rank in range(1, len(top_values) + 1):
        round_indices[ranks == rank] = np.arange(np.count_nonzero(ranks == rank))
    rows = np.flatnonzero(ranks)
    return rows[np.argsort(round_indices[rows], kind="stable")[:n]]


def _compute_layout(vectors: np.ndarray) -> np.ndarray:
    from sklearn.manifold import TSNE
    from threadpoolctl import threadpool_limits

    # a higher value collapses a small map's clusters
    perplexity = min(PERPLEXITY, len(vectors) ** 0.5 / 2)
    tsne = TSNE(perplexity=perplexity, init="random", max_iter=500, random_state=0)
    # A map of the default size is computed during serving, so it leaves the other cores to lookups.
    threads = 1 if len(vectors) <= DEFAULT_POINT_COUNT else None
    with progress.track_progress("Laying out the map", None, "items"), threadpool_limits(threads, "openmp"):
        points = tsne.fit_transform(normalize_rows(vectors)).astype(np.float64)
    return ((points - points.min(axis=0)) / np.ptp(points, axis=0).clip(1e-9) * MAP_SIZE).round(1)


def _build_colorings(
    ids: list[str], attributes: list[tuple[str, str, str]], preferred_kind: str | None
) -> list[View]:
    """For each kind, return its most frequent `values`, and in `of` the index of each item's rarest one, or -1."""
    pairs_by_kind: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for item, kind, value in sorted(attributes):
        pairs_by_kind[kind].append((item, value))
    colorings = []
    for kind, pairs in pairs_by_kind.items():
        counts = Counter(value for _, value in pairs)
        ranks = {value: rank for rank, (value, _) in enumerate(counts.most_common(MAX_COLORS))}
        values = sorted(ranks, key=_get_value_sort_key)
        rarest_values = dict(
            sorted((pair for pair in pairs if pair[1] in ranks), key=lambda pair: ranks[pair[1]])
        )
        value_indices = [values.index(rarest_values[item]) if item in rarest_values else -1 for item in ids]
        colorings.append({"kind": kind, "values": values, "of": value_indices})
    # The first coloring is the default: the kind that covers the most points, then with the most values.
    colorings.sort(
        key=lambda coloring: (
            coloring["kind"] != preferred_kind,
            coloring["of"].count(-1),
            -len(coloring["values"]),
            coloring["kind"],
        )
    )
    return colorings[:MAX_ATTRIBUTE_KINDS]


def _get_value_sort_key(value: str) -> tuple[float, str]:
    """Sort bins such as "under 5" and "5 to 20" numerically, and other values alphabetically."""
    bin_match = re.fullmatch(r"under .+|(-?\d+\.?\d*)( to .+| and over)?", value)
    return (float(bin_match[1] or "-inf") if bin_match else np.inf), value
