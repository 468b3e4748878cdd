"""A seeded synthetic lodging marketplace: searches, clicks, bookings and host rejections.

Each listing is in a district of a market. A trip has a market, a district and a party size, and its guest has a
budget and a style preference. A search shows pages of listings. Clicks depend on the utility of the result card,
and dwell time on that of the listing page. The guest may request the best listing, and hosts reject guests with
incomplete profiles more often.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from graphrec.data.synthetic.shop import START_TIME_MS, TIME_SPAN_MS, ColumnArrays
from graphrec.errors import UsageError

ROOM_TYPES = ("shared room", "private room", "entire home")
LANGUAGES = ("en", "es", "fr", "de")
DEVICES = ("android", "windows", "iphone", "mac")  # in ascending order of mean user budget
EVENT_TYPES = ("impression", "click", "reject", "book")

MEAN_LISTINGS_PER_MARKET = 150
DISTRICTS_PER_MARKET = 5
PAGE_SIZE = 10
MAX_PAGE_COUNT = 3
CANDIDATES_PER_SEARCH = 60
SEARCHES_PER_CHUNK = 20_000
LATITUDE_DEGREES_PER_KM = 1 / 111


class Travel:
    """A site with `searches` search sessions over six months. Listing and user counts grow with `searches`."""

    def __init__(self, searches: int = 20_000, seed: int = 0) -> None:
        if searches < 1:
            raise UsageError(f"Travel requires at least one search, but searches={searches}.")
        self.search_count = searches
        self.seed = seed
        rng = np.random.default_rng([seed, 0])
        self._market_count = max(3, round(20 * (searches / 20_000) ** 0.7))
        self._generate_listings(rng)
        self._generate_users(rng, max(5, searches // 6))

    def build_catalog(self) -> pl.DataFrame:
        """Return the listings. `acceptance` is the host's acceptance rate for new guests. A few have no events."""
        return (
            pl.DataFrame(
                {
                    "number": self._id_number,
                    "market": self._market + 1,
                    "room_type": pl.Series(ROOM_TYPES).gather(self._room_type),
                    "price": self._price,
                    "capacity": self._capacity,
                    "acceptance": (100 * (1 - self._rejection_rate)).round(),
                    "latitude": self._coordinates[:, 0].round(5),
                    "longitude": self._coordinates[:, 1].round(5),
                }
            )
            .sort("number")
            .with_columns(market=pl.format("Town {}", "market"))
            .select(pl.format("l{}", "number").alias("item"), pl.exclude("number"))
        )

    def build_users(self) -> pl.DataFrame:
        """Return the guests: user, home, language, device, profile and photo."""
        return pl.select(
            user=pl.format("u{}", pl.int_range(1, len(self._home) + 1)),
            home=pl.format("Town {}", pl.Series(self._home + 1)),
            language=pl.Series(LANGUAGES).gather(self._home % len(LANGUAGES)),
            device=pl.Series(DEVICES).gather(self._device),
            profile=pl.Series(np.where(self._is_profile_incomplete[0], "partial", "full")),
            photo=pl.Series(np.where(self._is_profile_incomplete[1], "missing", "given")),
        )

    def generate_event_chunks(self) -> Iterator[pl.DataFrame]:
        """Yield the log in chunks of whole searches, oldest first: user, item, time, type, session and dwell."""
        for first_search_index in range(0, self.search_count, SEARCHES_PER_CHUNK):
            rng = np.random.default_rng([self.seed, 1, first_search_index])
            results = self._sample_search_results(
                rng, min(SEARCHES_PER_CHUNK, self.search_count - first_search_index)
            )
            yield self._build_event_frame(
                rng, results, self._sample_actions(rng, results), first_search_index
            )

    def generate_events(self) -> pl.DataFrame:
        """Return the whole log in one frame."""
        return pl.concat(self.generate_event_chunks())

    def write(self, output_directory: str | Path) -> tuple[Path, Path, Path]:
        """Write events.csv, items.csv and users.csv into `output_directory`, and return their paths."""
        events_path, items_path, users_path = (
            Path(output_directory) / f"{name}.csv" for name in ("events", "items", "users")
        )
        events_path.parent.mkdir(parents=True, exist_ok=True)
        self.build_catalog().write_csv(items_path)
        self.build_users().write_csv(users_path)
        with events_path.open("wb") as file:
            for chunk_index, chunk in enumerate(self.generate_event_chunks()):
                chunk.write_csv(file, include_header=chunk_index == 0, datetime_format="%Y-%m-%dT%H:%M:%SZ")
        return events_path, items_path, users_path

    def _generate_listings(self, rng: np.random.Generator) -> None:
        market_count = self._market_count
        self._market_probabilities = np.arange(1, market_count + 1) ** -0.6
        self._market_probabilities /= self._market_probabilities.sum()
        self._market_sizes = (self._market_probabilities * market_count * MEAN_LISTINGS_PER_MARKET).astype(
            int
        )
        warm_listing_markets = np.repeat(np.arange(market_count), self._market_sizes)
        market = self._market = np.concatenate(
            (warm_listing_markets, rng.choice(warm_listing_markets, len(warm_listing_markets) // 50))
        )
        listing_count = len(market)
        self._district_centers = rng.normal(
            scale=3, size=(market_count, DISTRICTS_PER_MARKET, 2)
        )  # km from the market center
        self._location_km = self._district_centers[
            market, rng.integers(DISTRICTS_PER_MARKET, size=listing_count)
        ] + rng.normal(size=(listing_count, 2))
        market_center = rng.uniform((35, -10), (55, 30), (market_count, 2))[market]
        self._coordinates = market_center + LATITUDE_DEGREES_PER_KM * self._location_km / np.cos(
            np.radians(market_center[:, :1]) * (0, 1)
        )
        self._room_type = rng.choice(len(ROOM_TYPES), listing_count, p=[0.08, 0.34, 0.58])
        self._capacity = np.where(
            self._room_type == 2, 2 + rng.poisson(1.6, listing_count), 1 + (rng.random(listing_count) < 0.75)
        )
        self._quality, self._style = rng.normal(size=listing_count), rng.uniform(0, 2 * np.pi, listing_count)
        self._price_level = (
            0.4 * (self._room_type - 1.5) + 0.15 * self._quality + rng.normal(scale=0.3, size=listing_count)
        )
        base_price = 65 * rng.lognormal(sigma=0.25, size=market_count)[market] * self._capacity**0.3
        self._price = (base_price * np.exp(self._price_level)).round()
        self._rejection_rate = rng.beta(0.8, 2, listing_count)
        # shuffled, so that an id does not leak its listing's market
        self._id_number = rng.permutation(listing_count) + 1

    def _generate_users(self, rng: np.random.Generator, user_count: int) -> None:
        self._home = rng.choice(self._market_count, user_count, p=self._market_probabilities)
        self._frequent_destinations = rng.choice(
            self._market_count, (self._market_count, 3), p=self._market_probabilities
        )  # per home market
        self._device = rng.integers(len(DEVICES), size=user_count)
        self._budget = 0.15 * (self._device - 1.5) + rng.normal(scale=0.35, size=user_count)
        self._party_size = 1 + rng.poisson(1.2, user_count)
        self._preferred_style = rng.uniform(0, 2 * np.pi, user_count)
        self._is_profile_incomplete = rng.random((2, user_count)) < 0.35
        self._cumulative_activity = np.cumsum(rng.lognormal(sigma=0.8, size=user_count))

    def _sample_search_results(self, rng: np.random.Generator, search_count: int) -> ColumnArrays:
        """Return (searches, positions) arrays: the listing, its impression mask, and its card and page utilities."""
        user = np.searchsorted(
            self._cumulative_activity, rng.random((search_count, 1)) * self._cumulative_activity[-1]
        )
        frequent_destination = self._frequent_destinations[self._home[user], rng.integers(3, size=user.shape)]
        random_destination = rng.choice(self._market_count, user.shape, p=self._market_probabilities)
        market = np.where(rng.random(user.shape) < 0.5, frequent_destination, random_destination)
        party_size = np.where(
            rng.random(user.shape) < 0.75, self._party_size[user], rng.integers(1, 5, user.shape)
        )
        target_location = self._district_centers[market, rng.integers(DISTRICTS_PER_MARKET, size=user.shape)]

        first_listing = (np.cumsum(self._market_sizes) - self._market_sizes)[market]
        item = np.sort(
            first_listing
            + rng.integers(self._market_sizes[market], size=(search_count, CANDIDATES_PER_SEARCH))
        )
        is_available = (np.diff(item, prepend=-1) > 0) & (self._capacity[item] >= party_size)
        match_utility = (
            -2.5 * np.abs(self._price_level[item] - self._budget[user])
            - 0.25 * np.linalg.norm(self._location_km[item] - target_location, axis=2)
            - 0.3 * (self._capacity[item] - party_size)
        )
        # The logging policy ranks by quality, and weakly by the guest's preferences from the map and filters.
        ranking_scores = np.where(
            is_available,
            0.5 * self._quality[item] + 0.3 * match_utility + rng.gumbel(size=item.shape),
            -np.inf,
        )
        top_indices = np.argsort(-ranking_scores)[:, : PAGE_SIZE * MAX_PAGE_COUNT]
        item, match_utility, is_available = (
            np.take_along_axis(column, top_indices, axis=1) for column in (item, match_utility, is_available)
        )
        style_utility = np.cos(self._style[item] - self._preferred_style[user]) + 0.5 * self._quality[item]
        is_impression = is_available & (
            np.arange(PAGE_SIZE * MAX_PAGE_COUNT) < PAGE_SIZE * rng.geometric(0.4, user.shape)
        )
        return {
            "user": user,
            "item": item,
            "shown": is_impression,
            "card": match_utility + 0.4 * style_utility,
            "page": match_utility + style_utility,
        }

    def _sample_actions(self, rng: np.random.Generator, results: ColumnArrays) -> ColumnArrays:
        """Return the dwell time of each result (NaN if not clicked), and the masks of rejections and bookings."""
        item, page_utility = results["item"], results["page"]
        examination_probability = 0.96 ** np.arange(item.shape[1])
        is_intentional_click = rng.random(item.shape) < examination_probability / (
            1 + np.exp(-1.3 * (results["card"] + 1.8))
        )
        is_clicked = results["shown"] & (is_intentional_click | (rng.random(item.shape) < 0.02))
        dwell = np.ceil(rng.lognormal(np.where(is_intentional_click, 4.2 + 0.35 * page_utility, 1.5), 0.7))

        request_utility = np.where(
            is_clicked & is_intentional_click, page_utility + 0.5 * rng.gumbel(size=item.shape), -np.inf
        )
        request_utility[
            request_utility < rng.normal(0.7, 1, (len(item), 1))
        ] = -np.inf  # most searches end in no request
        preference_rank = np.argsort(np.argsort(-request_utility))
        rejection_multiplier = 0.1 + 0.4 * self._is_profile_incomplete.sum(axis=0)[results["user"]]
        would_reject = rng.random(item.shape) < self._rejection_rate[item] * rejection_multiplier
        is_first_choice, is_second_choice = (
            np.isfinite(request_utility) & (preference_rank == choice) for choice in (0, 1)
        )
        is_requested = is_first_choice | (
            is_second_choice & (is_first_choice & would_reject).any(axis=1, keepdims=True)
        )
        return {
            "dwell": np.where(is_clicked, dwell, np.nan),
            "reject": is_requested & would_reject,
            "book": is_requested & ~would_reject,
        }

    def _build_event_frame(
        self, rng: np.random.Generator, results: ColumnArrays, actions: ColumnArrays, first_search_index: int
    ) -> pl.DataFrame:
        """Order each page's impressions before its clicks, with booking requests last, and format the ids."""
        masks = results["shown"], np.isfinite(actions["dwell"]), actions["reject"], actions["book"]
        type_index, session, position = np.nonzero(np.stack(masks))
        sort_order = np.lexsort(
            (position, type_index, np.where(type_index < 2, position // PAGE_SIZE, MAX_PAGE_COUNT), session)
        )
        type_index, session, position = type_index[sort_order], session[sort_order], position[sort_order]
        dwell = np.where(type_index == 1, actions["dwell"][session, position], np.nan)
        durations = np.where(type_index == 1, dwell + 4, 60 * (type_index > 1)).astype(np.int64)
        start_offsets = np.cumsum(durations) - durations
        search_count = len(results["user"])
        session_start_times = (
            START_TIME_MS
            + TIME_SPAN_MS
            * (first_search_index + search_count * np.sort(rng.random(search_count)))
            / self.search_count
        )
        seconds = (
            (session_start_times // 1000).astype(np.int64)[session]
            + start_offsets
            - start_offsets[np.searchsorted(session, session)]
        )
        return pl.select(
            user=pl.format("u{}", pl.Series(results["user"][session, 0] + 1)),
            item=pl.format("l{}", pl.Series(self._id_number[results["item"][session, position]])),
            time=pl.Series(seconds * 1000).cast(pl.Datetime("ms", "UTC")),
            type=pl.Series(EVENT_TYPES).gather(type_index),
            session=pl.format("s{}", pl.Series(session + first_search_index + 1)),
            dwell=pl.Series(dwell).fill_nan(None),
        )
