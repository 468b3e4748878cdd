"""A seeded synthetic shop: the demo's data, and an event log of any size for benchmarks.

Items form clusters of one category, ordered by popularity. A user prefers a few clusters, a brand and a price
level. A session browses one cluster, often moving from an item to its substitute. An item added to the cart tends
to be followed by its complement from the paired cluster.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from graphrec.errors import UsageError

# Four consecutive categories form a department, and each consecutive pair is complementary.
BASE_PRICE_BY_CATEGORY = {
    "Tent": 180, "Sleeping Bag": 90, "Hiking Boots": 120, "Wool Socks": 14,
    "Coffee Grinder": 70, "Coffee Beans": 13, "Teapot": 35, "Loose Tea": 9,
    "Camera": 520, "Lens": 310, "Turntable": 240, "Headphones": 110,
    "Road Bike": 850, "Helmet": 60, "Running Shoes": 100, "Sports Watch": 190,
    "Frying Pan": 45, "Spatula": 10, "Chef's Knife": 75, "Cutting Board": 28,
    "Fountain Pen": 55, "Notebook": 12, "Easel": 80, "Paint Set": 32,
}  # fmt: skip
BRAND_PREFIXES = ("Alder", "Brack", "Corvi", "Dunmar", "Elso", "Fenni")
BRAND_SUFFIXES = ("wick", "ton", "vale", "mere", "holt")
STYLES = ("Classic", "Compact", "Everyday", "Heritage", "Light", "Nordic", "Pro", "Studio", "Urban")

ITEMS_PER_CLUSTER = 25
CLUSTERS_PER_DEPARTMENT = 4
EVENTS_PER_CHUNK = 500_000
START_TIME_MS = 1_735_689_600_000  # 2025-01-01
TIME_SPAN_MS = 180 * 86_400_000
GUEST_SESSION_FRACTION = 0.08

ColumnArrays = dict[str, np.ndarray]


class SyntheticShop:
    """A shop with exactly `event_count` events over six months.

    The number of users grows with `event_count`. So does the catalog, unless `item_count` sets its approximate
    size.
    """

    def __init__(self, event_count: int = 60_000, seed: int = 0, item_count: int | None = None) -> None:
        if event_count < 1:
            raise UsageError("A synthetic shop requires at least one event.")
        self.event_count = event_count
        self.seed = seed
        rng = np.random.default_rng([seed, 0])
        department_count = (
            item_count / (CLUSTERS_PER_DEPARTMENT * ITEMS_PER_CLUSTER)
            if item_count
            else 6 * (event_count / 60_000) ** 0.7
        )
        self._cluster_count = CLUSTERS_PER_DEPARTMENT * max(2, round(department_count))
        self._generate_items(rng)
        self._generate_users(rng, max(5, event_count // 30))

    def build_catalog(self) -> pl.DataFrame:
        """Return the catalog: item, title, brand, category and price. A few items have no events."""
        categories = pl.Series(list(BASE_PRICE_BY_CATEGORY)).gather(self._category)
        brand_prefixes = pl.Series(BRAND_PREFIXES).gather(self._category // CLUSTERS_PER_DEPARTMENT)
        brands = brand_prefixes + pl.Series(BRAND_SUFFIXES).gather(self._brand)
        styles = pl.Series(STYLES).gather(self._id_number % len(STYLES))
        return (
            pl.DataFrame(
                {"number": self._id_number, "brand": brands, "category": categories, "price": self._price}
            )
            .with_columns(
                item=pl.format("i{}", "number"),
                title=pl.format("{} {} {} {}", "brand", styles, "category", pl.col("number") + 100),
            )
            .sort("number")
            .select("item", "title", "brand", "category", "price")
        )

    def generate_event_chunks(self) -> Iterator[pl.DataFrame]:
        """Yield the log, oldest first: user (null for a guest), item, time, type, session and dwell."""
        for first_event_index in range(0, self.event_count, EVENTS_PER_CHUNK):
            rng = np.random.default_rng([self.seed, 1, first_event_index])
            event_count = min(EVENTS_PER_CHUNK, self.event_count - first_event_index)
            # A session averages more than six events, so this many fill the chunk. Surplus events are dropped.
            session_count = event_count // 6 + 100
            columns = self._add_carts_and_purchases(rng, self._sample_views(rng, session_count))
            kept_indices = np.argsort(columns["step"], kind="stable")[:event_count]
            yield self._build_event_frame(
                rng, {name: column[kept_indices] for name, column in columns.items()}, first_event_index
            )

    def generate_events(self) -> pl.DataFrame:
        """Return the whole log in one frame."""
        return pl.concat(self.generate_event_chunks())

    def write(self, output_directory: str | Path) -> tuple[Path, Path]:
        """Write events.csv and items.csv into `output_directory`, and return their paths."""
        events_path, items_path = Path(output_directory) / "events.csv", Path(output_directory) / "items.csv"
        events_path.parent.mkdir(parents=True, exist_ok=True)
        self.build_catalog().write_csv(items_path)
        with events_path.open("wb") as file:
            for chunk_index, chunk in enumerate(self.generate_event_chunks()):
                chunk.write_csv(file, include_header=chunk_index == 0, datetime_format="%Y-%m-%dT%H:%M:%SZ")
        return events_path, items_path

    def _generate_items(self, rng: np.random.Generator) -> None:
        warm_item_count = self._cluster_count * ITEMS_PER_CLUSTER
        cold_item_clusters = rng.integers(self._cluster_count, size=max(3, warm_item_count // 100))
        cluster = np.concatenate([np.arange(warm_item_count) // ITEMS_PER_CLUSTER, cold_item_clusters])
        self._category = cluster % len(BASE_PRICE_BY_CATEGORY)
        self._brand = rng.integers(len(BRAND_SUFFIXES), size=len(cluster))
        self._price_level = rng.normal(size=len(cluster))
        self._price = (
            np.array(list(BASE_PRICE_BY_CATEGORY.values()))[self._category] * np.exp(0.4 * self._price_level)
        ).round() - 0.01
        # shuffled, so that an id does not leak its item's cluster
        self._id_number = rng.permutation(len(cluster)) + 1
        position = np.arange(warm_item_count) % ITEMS_PER_CLUSTER
        self._substitute = (
            cluster[:warm_item_count] * ITEMS_PER_CLUSTER
            + (position + rng.integers(1, ITEMS_PER_CLUSTER, warm_item_count)) % ITEMS_PER_CLUSTER
        )
        self._complement = (cluster[:warm_item_count] ^ 1) * ITEMS_PER_CLUSTER + _sample_skewed_integers(
            rng, ITEMS_PER_CLUSTER, warm_item_count, 1.5
        )
        self._clusters_by_popularity = rng.permutation(self._cluster_count)

    def _generate_users(self, rng: np.random.Generator, user_count: int) -> None:
        primary_cluster = self._sample_clusters(rng, user_count)
        same_department_cluster = primary_cluster ^ rng.integers(1, CLUSTERS_PER_DEPARTMENT, user_count)
        self._preferred_clusters = np.stack(
            [primary_cluster, same_department_cluster, self._sample_clusters(rng, user_count)], axis=1
        ).astype(np.int32)
        self._preferred_brand = rng.integers(len(BRAND_SUFFIXES), size=user_count, dtype=np.int8)
        self._preferred_price_level = rng.standard_normal(user_count, dtype=np.float32)
        self._cumulative_activity = np.cumsum(rng.lognormal(sigma=0.8, size=user_count))

    def _sample_clusters(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return self._clusters_by_popularity[_sample_skewed_integers(rng, self._cluster_count, count, 1.6)]

    def _sample_views(self, rng: np.random.Generator, session_count: int) -> ColumnArrays:
        """Sample the views of `session_count` sessions, in order."""
        user = np.searchsorted(
            self._cumulative_activity, rng.random(session_count) * self._cumulative_activity[-1]
        )
        session_cluster = self._preferred_clusters[user, rng.choice(3, session_count, p=[0.55, 0.25, 0.2])]
        session_cluster = np.where(
            rng.random(session_count) < 0.15, self._sample_clusters(rng, session_count), session_cluster
        )
        session = np.repeat(np.arange(session_count), 1 + rng.geometric(0.28, session_count))
        view_count, user = len(session), user[session]
        cluster = np.where(
            rng.random(view_count) < 0.08, self._sample_clusters(rng, view_count), session_cluster[session]
        )

        # Multinomial logit choice among three candidates, by the Gumbel-max trick.
        candidates = cluster * ITEMS_PER_CLUSTER + _sample_skewed_integers(
            rng, ITEMS_PER_CLUSTER, (3, view_count), 1.8
        )
        item = candidates[
            (self._compute_utility(user, candidates) + rng.gumbel(size=candidates.shape)).argmax(axis=0),
            np.arange(view_count),
        ]
        substitute_view_indices = 1 + np.flatnonzero(
            (session[1:] == session[:-1]) & (rng.random(view_count - 1) < 0.35)
        )
        for _ in range(4):  # each iteration resolves one more step of a chain of substitutes
            item[substitute_view_indices] = self._substitute[item[substitute_view_indices - 1]]
        return {"session": session, "user": user, "item": item}

    def _compute_utility(self, user: np.ndarray, item: np.ndarray) -> np.ndarray:
        is_preferred_brand = self._brand[item] == self._preferred_brand[user]
        return 2.0 * is_preferred_brand - np.abs(self._price_level[item] - self._preferred_price_level[user])

    def _add_carts_and_purchases(self, rng: np.random.Generator, views: ColumnArrays) -> ColumnArrays:
        """Add cart, complement and purchase events to `views`. The `step` column is their sort key."""
        session, user, item = views["session"], views["user"], views["item"]
        utility = self._compute_utility(user, item)
        view_indices = np.arange(len(item))
        cart_indices = np.flatnonzero(rng.random(len(item)) < 0.4 / (1 + np.exp(0.5 - utility)))
        complement_indices = cart_indices[rng.random(len(cart_indices)) < 0.45]
        has_checkout = rng.random(session[-1] + 1) < 0.6
        purchase_indices, complement_purchase_indices = (
            cart_indices[has_checkout[session[cart_indices]]],
            complement_indices[has_checkout[session[complement_indices]]],
        )
        last_view_indices = np.cumsum(np.bincount(session))[session] - 1
        complement = self._complement[item]
        event_groups = [  # source view indices, items, event type index, preceding view indices
            (view_indices, item, 0, view_indices),
            (cart_indices, item, 1, view_indices),
            (complement_indices, complement, 0, view_indices),
            (complement_indices, complement, 1, view_indices),
            (purchase_indices, item, 2, last_view_indices),
            (complement_purchase_indices, complement, 2, last_view_indices),
        ]
        source_view_indices = np.concatenate([rows for rows, *_ in event_groups])
        return {
            "session": session[source_view_indices],
            "user": user[source_view_indices],
            "appeal": utility[source_view_indices],
            "item": np.concatenate([items[rows] for rows, items, _, _ in event_groups]),
            "type": np.concatenate(
                [np.full(len(rows), type_index) for rows, _, type_index, _ in event_groups]
            ),
            "step": np.concatenate([preceding_views[rows] for rows, _, _, preceding_views in event_groups]),
        }

    def _build_event_frame(
        self, rng: np.random.Generator, columns: ColumnArrays, first_event_index: int
    ) -> pl.DataFrame:
        """Distribute the sessions over this chunk's part of the time span, and format the ids."""
        session, event_count = columns["session"], len(columns["session"])
        session_count = session[-1] + 1
        session_start_times = (
            START_TIME_MS
            + TIME_SPAN_MS
            * (first_event_index + event_count * np.sort(rng.random(session_count)))
            / self.event_count
        )
        dwell = np.ceil(rng.lognormal(3 + 0.25 * columns["appeal"], 0.7))
        durations = np.where(columns["type"] == 0, dwell, 5).astype(np.int64)
        start_offsets = np.cumsum(durations) - durations
        elapsed = start_offsets - start_offsets[np.searchsorted(session, np.arange(session_count))][session]
        seconds = (session_start_times // 1000).astype(np.int64)[session] + elapsed
        is_guest = pl.Series((rng.random(session_count) < GUEST_SESSION_FRACTION)[session])
        return pl.select(
            user=pl.when(~is_guest).then(pl.format("u{}", pl.Series(columns["user"] + 1))),
            item=pl.format("i{}", pl.Series(self._id_number[columns["item"]])),
            time=pl.Series(seconds * 1000).cast(pl.Datetime("ms", "UTC")),
            type=pl.Series(["view", "cart", "buy"]).gather(columns["type"]),
            session=pl.format("s{}", pl.Series(session + first_event_index + 1)),
            dwell=pl.when(pl.Series(columns["type"] == 0)).then(pl.Series(dwell)),
        ).sort("time", maintain_order=True)


def _sample_skewed_integers(
    rng: np.random.Generator, upper_bound: int, size: int | tuple[int, int], skew: float
) -> np.ndarray:
    """Sample integers in [0, `upper_bound`). A `skew` above 1 favors small values."""
    return (upper_bound * rng.random(size) ** skew).astype(np.int64)
