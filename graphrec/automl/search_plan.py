"""Plan the `auto` search: which members to try and at what size, from dataset statistics and cost estimates.

Costs are rough estimates in single-core seconds and never read the clock. With a seed they also ignore the thread
count and free memory, so the same log and budget give the same plan.
"""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from graphrec.data.arrays.sparse import LARGE_CATALOG_ITEM_COUNT
from graphrec.data.dataset import Dataset
from graphrec.data.ids import NO_TIME
from graphrec.data.splits.folds import WINDOW_EVENT_FRACTION
from graphrec.data.splits.history_order import HistoryOrder, infer_history_order
from graphrec.models.base import Run
from graphrec.models.baselines.content import has_content
from graphrec.models.checks import get_free_memory
from graphrec.models.ensemble.auto import AutoSettings
from graphrec.models.ensemble.members import REPEAT_MEMBER
from graphrec.models.ltr.trainer import MIN_QUERY_COUNT, RankerSettings
from graphrec.resources import get_memory_limit

FOLD_COUNT = 3  # the first is only trained on; the others are evaluated, then trained on
# Fractions of the compute budget. EASE is budgeted separately from the other members.
MEMBER_FIT_BUDGET_FRACTION = 0.35
EASE_BUDGET_FRACTION = 0.2
QUERY_BUDGET_FRACTION = 0.25
TREE_BUDGET_FRACTION = 0.2
MIN_EASE_COVERAGE, MAX_EASE_COVERAGE = 0.8, 0.95  # fraction of the interactions on EASE's items
CHEAP_EASE_ITEM_COUNT = 1500  # EASE's cost is negligible up to this size
STARTUP_SECONDS = 3.0  # import time, deducted from the budget
MAX_QUERY_COUNT = 8000
REPEAT_QUERIES_PER_SECOND, MAX_REPEAT_QUERY_COUNT = 300, 30_000  # per second of an explicit budget
MIN_TREE_COUNT, MAX_TREE_COUNT = 50, 100
MAX_EASE_ITEM_COUNT = 15_000
# The search holds several folds' training data in memory, so on a large log it samples users.
SAMPLE_EVENT_COUNT = 4_000_000
MIN_SAMPLE_FRACTION = 0.1
SAMPLE_EVENTS_PER_SECOND = 20_000  # of an explicit budget, which can enlarge the sample
BYTES_PER_SAMPLE_EVENT = 800
LARGE_LOG_EVENT_COUNT = 20_000_000  # above this, markov uses a smaller window
# Above this, members that scan every item per lookup or store a large row per item are excluded.
HUGE_CATALOG_ITEM_COUNT = 200_000
# What a seeded plan assumes in place of the thread count and the free memory.
SEEDED_THREAD_COUNT, SEEDED_MEMORY_FRACTION = 2, 0.5
MIN_HALF_LIFE_SECONDS = 3600

# The compute budget if `budget` is unset. A pair is a distinct (user, item) interaction.
DEFAULT_BASE_SECONDS = 4
DEFAULT_SECONDS_PER_PAIR = 2e-5
DEFAULT_SECONDS_PER_ITEM = 1e-3
MAX_BUDGETED_ITEM_COUNT = 50_000
EXTRA_QUERY_ITEM_THRESHOLD = 5000  # active items above this add time for more validation queries
MAX_EXTRA_QUERY_ITEM_COUNT = 15_000

# The conversion of an explicit wall-clock `budget` to a compute budget.
BUDGET_SAFETY_FACTOR = 0.4
MAX_EFFECTIVE_THREAD_COUNT = 4
OVERHEAD_SECONDS_PER_EVENT = 2e-6

# The cost of one validation query. Scoring costs are per source.
QUERY_BASE_SECONDS = 1e-4
SCORING_SECONDS_PER_ITEM = 3e-9
SCORING_SECONDS_PER_HISTORY_ITEM = 2e-7
TREE_SECONDS_PER_QUERY = 4e-6

# The cost of one member fit. A co-occurrence is an ordered pair of items in one history.
SCAN_SECONDS_PER_EVENT = 1e-7
PRODUCT_SECONDS_PER_PAIR = 1e-7  # the sparse item-item product
PRODUCT_SECONDS_PER_COOCCURRENCE = 3e-10
MARKOV_SECONDS_PER_PAIR = 6e-7
ALS_SECONDS_PER_PAIR = 1e-6
ALS_SECONDS_PER_NODE = 5e-6
SLIM_SECONDS_PER_PAIR = 2e-6
GRAPH_FILTER_SECONDS_PER_PAIR = 1.5e-6
GRAPH_FILTER_SECONDS_PER_ITEM = 2e-5
SWING_SECONDS_PER_PAIR = 3e-7
SWING_SECONDS_PER_COOCCURRENCE = 4e-9
SASREC_BASE_SECONDS = 20
SASREC_SECONDS_PER_PAIR = 1e-3
SASREC_SECONDS_PER_LOGIT = 1e-7
SASREC_MAX_COSTED_ITEM_COUNT = 20_000
EASE_OPERATIONS_PER_SECOND = 6e10  # a fit takes item_count**3 operations
EASE_BYTES_PER_ENTRY = 8  # of the item-item matrix


class MemberPlan(NamedTuple):
    name: str
    views: tuple[str, ...]  # "" is the whole history
    fit_seconds: float  # estimated
    settings: dict[str, Any] = {}
    weight: float = 1  # the initial weight of each view


@dataclass(frozen=True)
class SearchPlan:
    default_blend_settings: dict[str, Any]  # used if the search is skipped or fails
    ranker_settings: RankerSettings | None = None
    skip_reason: str = ""  # set if `ranker_settings` is None
    dataset_summary: str = ""


def _get_memory_budget(run: Run) -> float:
    return SEEDED_MEMORY_FRACTION * get_memory_limit() if run.is_deterministic else get_free_memory()


def sample_search_data(data: Dataset, settings: AutoSettings, run: Run) -> Dataset:
    """Return the data to compare models on: all of `data`, or the complete histories of a random sample of users."""
    affordable_event_count = min(
        SAMPLE_EVENTS_PER_SECOND * (settings.budget or 0), _get_memory_budget(run) / BYTES_PER_SAMPLE_EVENT
    )
    user_fraction = max(
        max(SAMPLE_EVENT_COUNT, affordable_event_count) / max(len(data.events), 1), MIN_SAMPLE_FRACTION
    )
    if user_fraction >= 1:
        return data
    return data.select_users(
        np.flatnonzero(np.random.default_rng(run.seed).random(len(data.users)) < user_fraction)
    )


def create_plan(data: Dataset, settings: AutoSettings, run: Run, size_ratio: float = 1) -> SearchPlan:
    """Plan a search on `data`. The final fit uses a log with `size_ratio` times as many events."""
    pair_count = len(data.events.distinct)
    has_attributes = has_content(data)
    content_weights = {"content": 0.3} if has_attributes else {}
    if not pair_count:
        return SearchPlan(
            {"models": {"metapath": 2, "bge": 1}},
            skip_reason="the data has links but no events to validate on",
        )
    default_blend_settings = {"models": {"swing": 1, "rp3beta": 1, **content_weights}}
    thread_count = SEEDED_THREAD_COUNT if run.is_deterministic else run.threads
    order = infer_history_order(data, settings.order)
    compute_budget = _estimate_compute_budget(data, settings.budget, thread_count, size_ratio)
    fit_count = FOLD_COUNT + 1 if order == "times" else 2
    members, planned_seconds = [], 0.0
    # Some members are pruned before the later fits.
    budgeted_fit_count = min(fit_count, FOLD_COUNT) + (size_ratio - 1 if settings.budget else 0)
    for member in _adjust_for_scale(
        _list_eligible_members(data, order, has_attributes, settings.budget is not None), data, size_ratio
    ):
        if (
            planned_seconds + member.fit_seconds
            <= MEMBER_FIT_BUDGET_FRACTION * compute_budget / budgeted_fit_count
        ):
            members.append(member)
            planned_seconds += member.fit_seconds
    members += _plan_ease(
        data, order, EASE_BUDGET_FRACTION * compute_budget / fit_count, _get_memory_budget(run)
    )
    models = {
        f"{member.name}/{view}".rstrip("/"): member.weight for member in members for view in member.views
    }
    history_lengths = np.diff(data.events.distinct.indptr).astype(float)
    # Active users yield more queries. A query's cost grows with the catalog size and its history length.
    scored_item_count = min(
        len(data.items), LARGE_CATALOG_ITEM_COUNT
    )  # larger catalogs score only a candidate pool
    query_seconds = QUERY_BASE_SECONDS + len(models) * (
        SCORING_SECONDS_PER_ITEM * scored_item_count
        + SCORING_SECONDS_PER_HISTORY_ITEM * (history_lengths**1.5).sum() / (history_lengths**0.5).sum()
    )
    query_count = QUERY_BUDGET_FRACTION * compute_budget / FOLD_COUNT / query_seconds
    # In a large catalog few queries have a positive candidate, so more queries are needed.
    if settings.budget is None:
        extra_seconds = DEFAULT_SECONDS_PER_ITEM * np.clip(
            np.count_nonzero(data.item_degrees) - EXTRA_QUERY_ITEM_THRESHOLD, 0, MAX_EXTRA_QUERY_ITEM_COUNT
        )
        query_count = max(query_count + extra_seconds / FOLD_COUNT / query_seconds, 2 * MIN_QUERY_COUNT)
    query_count = int(min(query_count, MAX_QUERY_COUNT))
    if query_count < 2 * MIN_QUERY_COUNT or members[0].name != "rp3beta":
        return SearchPlan(
            {"models": {"rp3beta": 1, **content_weights}},
            skip_reason="the budget is too small to compare models",
        )
    ranker_settings = {
        "models": models,
        "each": {
            f"{member.name}.{name}": value for member in members for name, value in member.settings.items()
        },
        "related": {
            name: 1 for name in ("rp3beta", "swing", "content") if name in {member.name for member in members}
        },
        "cases": query_count,
        "trees": int(
            np.clip(
                TREE_BUDGET_FRACTION * compute_budget / (FOLD_COUNT * query_count * TREE_SECONDS_PER_QUERY),
                MIN_TREE_COUNT,
                MAX_TREE_COUNT,
            )
        ),
        "windows": FOLD_COUNT,
        "order": order,
        "events.target": settings.events.target,
    }
    return SearchPlan(
        default_blend_settings,
        RankerSettings.parse(ranker_settings),
        dataset_summary=_describe_dataset(data, order, has_attributes, size_ratio),
    )


def get_repeat_settings(settings: AutoSettings) -> dict[str, Any]:
    """Return the entries of `each` that pass `order` and `budget` on to `repeat-ranker`."""
    repeat_settings: dict[str, Any] = {"order": settings.order} if settings.order else {}
    if settings.budget:
        query_count = REPEAT_QUERIES_PER_SECOND * settings.budget
        repeat_settings["cases"] = int(np.clip(query_count, MIN_QUERY_COUNT, MAX_REPEAT_QUERY_COUNT))
    return {f"{REPEAT_MEMBER}.{name}": value for name, value in repeat_settings.items()}


def _estimate_compute_budget(
    data: Dataset, budget: float | None, thread_count: int, size_ratio: float
) -> float:
    """Return the compute budget in single-core seconds, for a wall-clock `budget` or by the size of `data`."""
    if budget is None:
        return (
            DEFAULT_BASE_SECONDS
            + DEFAULT_SECONDS_PER_PAIR * len(data.events.distinct)
            + DEFAULT_SECONDS_PER_ITEM
            * min(int(np.count_nonzero(data.item_degrees)), MAX_BUDGETED_ITEM_COUNT)
        )
    # Much of the work is single-threaded, and the cost estimates may be too low.
    return max(
        BUDGET_SAFETY_FACTOR
        * (budget - STARTUP_SECONDS)
        * min(thread_count, MAX_EFFECTIVE_THREAD_COUNT) ** 0.5
        - OVERHEAD_SECONDS_PER_EVENT * size_ratio * len(data.events),
        0,
    )


def _list_eligible_members(
    data: Dataset, order: HistoryOrder, has_attributes: bool, has_budget: bool
) -> list[MemberPlan]:
    """Return the members that apply to `data`, in descending order of benefit per cost."""
    history_lengths = np.diff(data.events.distinct.indptr).astype(float)
    pair_count, node_count = history_lengths.sum(), len(data.users) + len(data.items)
    scan_seconds = SCAN_SECONDS_PER_EVENT * len(data.events)
    product_seconds = (
        PRODUCT_SECONDS_PER_PAIR * pair_count + PRODUCT_SECONDS_PER_COOCCURRENCE * (history_lengths**2).sum()
    )
    is_ordered = order != "unordered"
    full_history = {"history": None}
    views = ("", "recent") if is_ordered else ("",)
    members = [MemberPlan("rp3beta", views, product_seconds, full_history), MemberPlan("popular", ("",), 0)]
    if has_attributes:
        members.append(MemberPlan("content", ("",), 0, {} if is_ordered else {"recency": 0}))
    if is_ordered:
        members += [
            MemberPlan("markov", ("", "last"), MARKOV_SECONDS_PER_PAIR * pair_count),
            MemberPlan("session-knn", ("",), scan_seconds, {"neighbors": 100}),
        ]
    if order == "times":
        members += [
            MemberPlan("trending", ("",), scan_seconds, weight=2),
            MemberPlan("trending@hot", ("",), scan_seconds, {"share": 0.004}),
        ]
        for label, window_count in (("late", 1), ("latest", 0.25)):
            members.append(
                MemberPlan(
                    f"rp3beta@{label}",
                    views,
                    2 * product_seconds + scan_seconds,
                    full_history | _get_decay_settings(data, window_count),
                )
            )
    if data.follows.nnz:
        members.append(MemberPlan("friends", ("",), 0, {"decay": 0}))
    members += [
        MemberPlan(
            "als", ("",), ALS_SECONDS_PER_PAIR * pair_count + ALS_SECONDS_PER_NODE * node_count, {"epochs": 6}
        ),
        MemberPlan(
            "slim",
            views,
            product_seconds + SLIM_SECONDS_PER_PAIR * pair_count,
            _get_decay_settings(data, 2) if order == "times" else {},
        ),
        MemberPlan(
            "graph-filter",
            views[-1:],
            product_seconds
            + GRAPH_FILTER_SECONDS_PER_PAIR * pair_count
            + GRAPH_FILTER_SECONDS_PER_ITEM * len(data.items),
        ),
        MemberPlan(
            "swing",
            views[-1:],
            SWING_SECONDS_PER_PAIR * pair_count + SWING_SECONDS_PER_COOCCURRENCE * (history_lengths**2).sum(),
            full_history | {"max_users": 40},
        ),
        MemberPlan("user-cf", views[-1:], scan_seconds, full_history),
    ]
    # sasrec makes every lookup import PyTorch, so it requires an explicit budget.
    if is_ordered and has_budget and find_spec("torch"):
        item_count = min(len(data.items), SASREC_MAX_COSTED_ITEM_COUNT)
        seconds_per_pair = SASREC_SECONDS_PER_PAIR + SASREC_SECONDS_PER_LOGIT * item_count
        members.append(MemberPlan("sasrec", ("",), SASREC_BASE_SECONDS + pair_count * seconds_per_pair))
    return members


def _adjust_for_scale(members: list[MemberPlan], data: Dataset, size_ratio: float) -> list[MemberPlan]:
    """Drop or shrink the members whose lookup time or memory would be excessive on a large log or catalog."""
    overrides: dict[str, dict[str, Any] | None] = {}
    if size_ratio > 1:
        overrides["user-cf"] = None
    if size_ratio * len(data.events) > LARGE_LOG_EVENT_COUNT:
        overrides["markov"] = {"window": 5}
    if len(data.items) > HUGE_CATALOG_ITEM_COUNT:
        overrides |= dict.fromkeys(("als", "graph-filter", "sasrec", "slim", "user-cf"))
    member_overrides = [(member, overrides.get(member.name, {})) for member in members]
    return [
        member._replace(settings=member.settings | override)
        for member, override in member_overrides
        if override is not None
    ]


def _plan_ease(data: Dataset, order: HistoryOrder, seconds: float, memory_bytes: float) -> list[MemberPlan]:
    """Plan EASE on as many of the most popular items as `seconds` and `memory_bytes` allow. Its cost is cubic."""
    item_count = int(
        min(
            (EASE_OPERATIONS_PER_SECOND * seconds) ** (1 / 3),
            (memory_bytes / EASE_BYTES_PER_ENTRY) ** 0.5,
            MAX_EASE_ITEM_COUNT,
        )
    )
    cumulative_coverage = np.sort(data.item_degrees)[::-1].cumsum() / data.item_degrees.sum()
    min_item_count, max_item_count = (
        cumulative_coverage.searchsorted([MIN_EASE_COVERAGE, MAX_EASE_COVERAGE]) + 1
    ).tolist()
    if item_count < min_item_count:
        return []
    settings = {"items": min(item_count, max(max_item_count, CHEAP_EASE_ITEM_COUNT))} | (
        _get_decay_settings(data, 2) if order == "times" else {}
    )
    return [MemberPlan("ease", ("", "recent") if order == "sequence" else ("",), seconds, settings)]


def _get_decay_settings(data: Dataset, window_count: float) -> dict[str, Any]:
    """Return an `events.half_life` setting of `window_count` times the median duration of a validation window."""
    events = data.events.positive
    window_boundaries = np.quantile(
        events.time[events.time > NO_TIME], 1 - WINDOW_EVENT_FRACTION * np.arange(FOLD_COUNT + 1)
    )
    half_life_seconds = round(window_count * np.median(-np.diff(window_boundaries)) / 1000)
    return {"events.half_life": f"{max(half_life_seconds, MIN_HALF_LIFE_SECONDS)}s"}


def _describe_dataset(data: Dataset, order: HistoryOrder, has_attributes: bool, size_ratio: float) -> str:
    events = data.events
    properties = {
        "timestamps": order == "times",
        "an order but no timestamps": order == "sequence",
        "no timestamps and no meaningful order": order == "unordered",
        "guest sessions": data.guest_mask.any(),
        "repeated interactions": len(events.positive) > len(events.distinct),
        "item content": has_attributes,
        "friends": data.follows.nnz,
    }
    subject = (
        "The log" if size_ratio == 1 else f"The search samples {1 / size_ratio:.0%} of the users. The sample"
    )
    return (
        f"{subject} has {len(events):,} events, with "
        f"{', '.join(name for name, is_present in properties.items() if is_present)}."
    )
