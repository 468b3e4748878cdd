"""Compute substitutes and complements together: each list depends on the other."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.arrays.matrices import filter_entries, replace_values
from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.models.base import Run
from graphrec.models.content.block_weights import learn_block_weights
from graphrec.models.content.features import ContentFeatures
from graphrec.models.content.vectorizer import ContentVectorizer, has_shared_content
from graphrec.models.relations import contexts
from graphrec.models.relations.complements import score_complements
from graphrec.models.relations.ranking import DEMAND_WEIGHT, rank_entries
from graphrec.models.relations.settings import COMPLEMENTS, SUBSTITUTES, ComplementSettings
from graphrec.models.relations.sparse_rows import keep_top_entries
from graphrec.models.relations.substitutes import score_substitutes

MAX_SHARED_ITEM_COUNT = 2  # in both lists of an item
SPARE_ENTRY_COUNT = 10  # per list, to replace the items that go to the other list
STORED_FEATURES_PER_ITEM = 16
DEMAND_HALF_LIFE = 0.05  # as a fraction of all events
TREND_HALF_LIVES = 0.02, 0.5  # an item's trend compares its demand at the first with that at the second
TREND_EXPONENT = 0.55
TREND_PRIOR_COUNT = 2.0


def compute_relations(data: Dataset, settings: ComplementSettings, run: Run) -> dict[str, dict[str, Any]]:
    """Return the fitted attributes of each `RelationModel`, by relation."""
    purchases, compared_events = contexts.split_purchases(data.events, settings.events)
    priority = _compute_priority(data)
    content = None
    content_fields: dict[str, Any] = {"profiles": csr_array((len(data.items), 0)), "content_arrays": {}}
    if has_shared_content(data.item_content):
        vectorizer, content = _fit_content(data, compared_events, run)
        content_fields = {
            "profiles": keep_top_entries(content.profiles, STORED_FEATURES_PER_ITEM, run.threads),
            "content_arrays": vectorizer.to_arrays() | {"vectors": content.vectors, "priority": priority},
        }
    count = settings.neighbors + SPARE_ENTRY_COUNT
    item_contexts = contexts.build_contexts(data, compared_events, settings.events)
    has_attributes = content is not None and bool(content.profiles[:, : len(data.attributes)].nnz)
    substitutes = score_substitutes(content, has_attributes, item_contexts, priority, count, run)
    baskets = contexts.build_baskets(purchases, settings.events)
    trends = _compute_trends(purchases) * priority
    complements = score_complements(baskets, substitutes, trends, settings.correction, count, run)
    substitutes, complements = separate_lists(substitutes, complements)
    return {
        relation: content_fields | {"neighbors": keep_top_entries(lists, settings.neighbors, run.threads)}
        for relation, lists in ((SUBSTITUTES, substitutes), (COMPLEMENTS, complements))
    }


def separate_lists(substitutes: csr_array, complements: csr_array) -> tuple[csr_array, csr_array]:
    """Return both matrices with at most MAX_SHARED_ITEM_COUNT items in common per row.

    The shared items with the lowest sum of ranks stay in both. Any other stays where it ranks better.
    """
    substitute_ranks, complement_ranks = (
        replace_values(lists, (rank_entries(lists) + 1).astype(np.float32))
        for lists in (substitutes, complements)
    )
    is_shared = (substitute_ranks * complement_ranks).sign()
    rank_sums = is_shared * (substitute_ranks + complement_ranks)
    is_contested = filter_entries(
        rank_sums, rank_entries(rank_sums.power(-1)) >= MAX_SHARED_ITEM_COUNT
    ).sign()
    # Adding 0.5 assigns an item with equal ranks to the substitutes.
    margins = is_contested * (complement_ranks - substitute_ranks) + 0.5 * is_contested
    return substitutes - substitutes * (margins < 0), complements - complements * (margins > 0)


def _fit_content(data: Dataset, events: Events, run: Run) -> tuple[ContentVectorizer, ContentFeatures]:
    """Learn the weights of text and vectors from `events`. Attributes, which hold the categories, have full weight."""
    content = data.item_content
    vectorizer = ContentVectorizer.fit(content)
    blocks = vectorizer.compute_blocks(content)
    block_weights = learn_block_weights(blocks, events, run.seed)
    block_weights[0] = 1
    vectorizer = replace(vectorizer, block_weights=block_weights)
    return vectorizer, vectorizer.combine_blocks(blocks)


def _compute_priority(data: Dataset) -> np.ndarray:
    """Return a factor per item, from 1 to 1 + DEMAND_WEIGHT, that grows with recent demand."""
    events = data.events.distinct
    demand = np.log1p(
        contexts.count_recent_events(events, DEMAND_HALF_LIFE) if len(events) else data.popularity
    )
    return (1 + DEMAND_WEIGHT * demand / max(demand.max(initial=0), 1)).astype(np.float32)


def _compute_trends(purchases: Events) -> np.ndarray:
    """Return a factor per item that is above 1 if its share of `purchases` has grown. It is 1 without times."""
    recent_counts, baseline_counts = (
        contexts.count_recent_events(purchases, life) for life in TREND_HALF_LIVES
    )
    expected_counts = baseline_counts * recent_counts.sum() / max(baseline_counts.sum(), 1)
    return ((recent_counts + TREND_PRIOR_COUNT) / (expected_counts + TREND_PRIOR_COUNT)) ** TREND_EXPONENT
