"""The overview: summary statistics of the graph."""

from collections import Counter

from graphrec.data import times
from graphrec.jobs.views import View
from graphrec.serving.model_cache import ModelCache
from graphrec.store import browse, schema
from graphrec.store.driver import Store
from graphrec.store.read import lookups

TOP_ROW_COUNT = 8
MAX_TIMELINE_BINS = 200
HOUR_MILLISECONDS = 3_600_000
BIN_WIDTHS = {
    "hour": HOUR_MILLISECONDS,
    "day": 24 * HOUR_MILLISECONDS,
    "week": 168 * HOUR_MILLISECONDS,
    "30 days": 720 * HOUR_MILLISECONDS,
    "year": 8766 * HOUR_MILLISECONDS,
}


def build_overview(model_cache: ModelCache) -> View:
    """Return the overview. It scans every event, so the web server caches the result."""
    store = model_cache.connection.store
    marker = schema.read_marker(store)
    if marker is None or not schema.has_data(store):
        return {"counts": None}
    counts = lookups.read_counts(store)
    return {
        "counts": counts,
        "simulated": marker.get("demo", False),
        "timeline": _build_timeline(store, counts["first"], counts["last"]) if counts["first"] else None,
        "types": browse.count_events_by_type(store, TOP_ROW_COUNT),
        "lengths": _bin_history_lengths(browse.count_users_by_degree(store)),
        "popular": [
            (row, row["degree"])
            for row in browse.search_nodes(store, "Item", "", TOP_ROW_COUNT)
            if row["degree"]
        ],
        "attributes": browse.summarize_attribute_kinds(store),
    }


def _build_timeline(store: Store, first: str, last: str) -> View:
    start, end = times.parse_timestamp(first), times.parse_timestamp(last)
    unit = next(
        (unit for unit, bin_width in BIN_WIDTHS.items() if end - start < MAX_TIMELINE_BINS * bin_width),
        "year",
    )
    bin_width = BIN_WIDTHS[unit]
    start -= start % min(bin_width, BIN_WIDTHS["day"])
    counts = browse.count_events_by_time(store, start, bin_width)
    columns = [
        (
            times.format_timestamp(start + bin_index * bin_width)[: 16 if unit == "hour" else 10].replace(
                "T", " "
            ),
            counts.get(bin_index, 0),
        )
        for bin_index in range((end - start) // bin_width + 1)
    ]
    return {"unit": unit, "columns": columns}


def _bin_history_lengths(user_counts: dict[int, int]) -> list[tuple[str, int]]:
    """Count users in power-of-two bins of history length: 1, 2 to 3, 4 to 7, and so on."""
    bins: Counter[int] = Counter()
    for length, count in user_counts.items():
        bins[length.bit_length()] += count
    return [
        (f"{2**bits // 2:,}" + (f" to {2**bits - 1:,}" if bits > 1 else ""), bins[bits])
        for bits in sorted(bins)
    ]
