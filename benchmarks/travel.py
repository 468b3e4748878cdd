"""Airbnb's objectives and its search ranker, on real hotel searches and on a simulated site."""

import lzma
from dataclasses import replace
from pathlib import Path
from typing import Any

import harness
import logs
import numpy as np
import polars as pl

from graphrec.data.arrays import ragged
from graphrec.data.dataset import Dataset
from graphrec.data.slates import HistoryTruncator
from graphrec.data.travel import Travel
from graphrec.evaluate.bookings import BookingHoldout, compute_booking_ranks, hold_out_bookings
from graphrec.evaluate.metrics import compute_margin_of_error
from graphrec.evaluate.reranking import (
    SlateHoldout,
    compute_reciprocal_ranks,
    hold_out_slates,
    score_holdout_slates,
)
from graphrec.models import registry
from graphrec.models.airbnb import role_detection as roles
from graphrec.models.airbnb.listing.model import ListingEmbedding
from graphrec.models.airbnb.search_ranker.item_statistics import compute_item_rates
from graphrec.models.airbnb.search_ranker.model import SearchRanker
from graphrec.models.base import Model, Run
from graphrec.models.embedding.vectors import impute_from_neighbors
from graphrec.models.fitted import FittedModel
from graphrec.readers.binning import assign_bin_labels, compute_bin_edges

SEEDS = range(3)
SITE_SEEDS = range(4)
TRAIN_FRACTION = 0.75
PRICE_BAND_RATIO = 1.3  # upper bound of a band over its lower bound
TRIVAGO_FILE = "trivago-2019/sessions.csv.xz"

# The paper's evaluation: cosine similarity to the latest click only, with no popularity prior and no cold start.
COSINE_ONLY_SETTINGS = {"prior": 0, "recency": 10, "neighbors": 0, "cohesion": 0}
DISABLED_OBJECTIVES = {"booked_context": 0, "market_negatives": 0, "skipped_negatives": 0, "oversample": 1}
COMPARED_MODELS = ("popular", "swing", "eges", "listing")


class ImpressionImputedListing(ListingEmbedding):
    """An item with only impressions gets the mean direction of the items clicked by the users who were shown it."""

    def set_vectors(self, vectors: np.ndarray, data: Dataset) -> None:
        events = data.events
        impute_from_neighbors(
            vectors, ragged.build_incidence_matrix(events.item, events.row, data.matrix.T.shape), data.matrix
        )
        super().set_vectors(vectors, data)


class ImpressionTokenListing(ListingEmbedding):
    """Treats every impression as a token of its session, so the objectives also train items that have no clicks."""

    def fit(self, data: Dataset, run: Run) -> None:
        super().fit(data.with_events(replace(data.events, passed=np.zeros(len(data.events), bool))), run)


class PriceBandListing(ListingEmbedding):
    """Shares one token among hotels of the same market and price band, so hotels with no clicks are also trained."""

    def fit(self, data: Dataset, run: Run) -> None:
        kinds = roles.get_attribute_spans(data, data.item_attributes)
        keys = roles.encode_attributes(data.item_attributes, [kinds[self.settings.market], kinds["band"]])
        _, first_items, token_indices = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        super().fit(
            data.with_events(replace(data.events, item=first_items[token_indices][data.events.item])), run
        )
        self.set_vectors(self.vectors[first_items[token_indices]], data)


class NoEmbeddingSearchRanker(SearchRanker):
    def _fit_item_state(self, data: Dataset, run: Run) -> None:
        self.members, self.item_rates = {}, compute_item_rates(data.events, self._type_mapping)


VARIANTS: dict[str, tuple[str, type[Model]]] = {
    "cold from lists": ("listing", ImpressionImputedListing),
    "lists as sentences": ("listing", ImpressionTokenListing),
    "by price": ("listing", PriceBandListing),
    "no embeddings": ("search-ranker", NoEmbeddingSearchRanker),
}


def get_model_class(name: str) -> type[Model]:
    return VARIANTS[name][1] if name in VARIANTS else registry.get_model_class(name)


def fit_model(name: str, settings: dict[str, Any], data: Dataset, seed: int = 0) -> FittedModel:
    model_name = VARIANTS[name][0] if name in VARIANTS else name
    model_class = get_model_class(name)
    return FittedModel.fit(
        model_name, model_class(model_class.settings_class.parse(settings)), data, Run(seed, threads=1)
    )


def read_trivago_rows(data_directory: Path) -> pl.DataFrame:
    with lzma.open(data_directory / TRIVAGO_FILE) as file:
        return pl.read_csv(file.read(), infer_schema=False)


def load_trivago(data_directory: Path) -> Dataset:
    """Return trivago's log. Every hotel shown gets its search's city, so having a city does not leak clicks."""
    events = logs.load_events(
        data_directory / TRIVAGO_FILE, column={"item": "reference"}, keep="action_type LIKE '%item%'"
    )
    rows = read_trivago_rows(data_directory).filter(pl.col("action_type").str.contains("item"))
    hotels = rows.select("city", item=pl.col("impressions").fill_null(pl.col("reference")).str.split("|"))
    cities = hotels.explode("item").unique("item", keep="first", maintain_order=True)
    return logs.build_dataset(
        events, item_attributes=cities.select("item", pl.lit("city").alias("kind"), "city").rows()
    )


def load_trivago_with_prices(data_directory: Path) -> Dataset:
    """Return trivago's log with each hotel's city, country, and price band at its first impression."""
    events = logs.load_events(
        data_directory / TRIVAGO_FILE, column={"item": "reference"}, keep="action_type LIKE '%item%'"
    )
    list_columns = {"item": pl.col("impressions").str.split("|"), "price": pl.col("prices").str.split("|")}
    hotels = (
        read_trivago_rows(data_directory)
        .drop_nulls("impressions")
        .select("city", **list_columns)
        .explode(*list_columns)
    )
    hotels = hotels.unique("item", keep="first", maintain_order=True).select(
        "item",
        "city",
        country=pl.col("city").str.split(", ").list.last(),
        band=pl.col("price").cast(float).log(PRICE_BAND_RATIO).floor().cast(pl.String),
    )
    return logs.build_dataset(events, item_attributes=hotels.unpivot(index="item").rows())


def simulate_site(seed: int) -> Dataset:
    site = Travel(seed=seed)
    items = site.build_catalog()
    numeric_rows = items.select("item", pl.selectors.numeric()).unpivot(index="item").rows()
    data = logs.build_dataset(
        logs.load_events(site.generate_events()),
        item_attributes=logs.load_item_attributes(items) + create_band_attributes(items),
        user_attributes=site.build_users().unpivot(index="user").rows(),
    )
    return data.with_numeric_columns(numeric_rows)


def create_band_attributes(items: pl.DataFrame) -> list[tuple[str, str, str]]:
    """Return the band attributes that ingest derives from the numeric columns of `items`."""
    return [
        (item, column.name, band)
        for column in items.select(pl.selectors.numeric())
        for item, band in zip(
            items["item"], assign_bin_labels(column, compute_bin_edges(column)), strict=True
        )
    ]


class BookingRankTable:
    """Prints mean ranks over all queries, and over warm queries, whose clicked and booked items are both in
    training.
    """

    def __init__(self, holdouts: list[BookingHoldout], include_shown: bool = False) -> None:
        self.holdouts = holdouts
        offsets = np.cumsum([0, *(holdout.sessions.n_rows for holdout in holdouts)])
        self.booking_indices = np.concatenate(
            [holdout.session_indices + offset for holdout, offset in zip(holdouts, offsets, strict=False)]
        )
        is_warm = np.concatenate(
            [
                holdout.train.item_degrees[
                    [holdout.events.item[holdout.click_positions], holdout.booked_items]
                ].all(axis=0)
                for holdout in holdouts
            ]
        )
        self.subsets = {"all": np.ones(len(is_warm), bool)} | (
            {"warm": is_warm} if is_warm.mean() < 0.9 else {}
        )
        if include_shown:  # both hotels occur in training, at least as impressions
            self.subsets["shown"] = np.concatenate(
                [
                    np.isin(
                        [holdout.events.item[holdout.click_positions], holdout.booked_items],
                        holdout.train.events.item,
                    ).all(axis=0)
                    for holdout in holdouts
                ]
            )
        for name, mask in self.subsets.items():
            print(f"{name}: {mask.sum():,} clicks before {len(set(self.booking_indices[mask])):,} bookings")

    def print_row(
        self, name: str, model_name: str, settings: dict[str, Any], baseline_ranks: np.ndarray | None = None
    ) -> np.ndarray:
        """Print the mean rank, and its paired difference from `baseline_ranks`. The 95% intervals are over bookings."""
        seeds = SEEDS if "learning_rate" in get_model_class(model_name).settings_class.model_fields else [0]
        query_ranks = np.array(
            [
                np.concatenate(
                    [compute_query_ranks(holdout, model_name, settings, seed) for holdout in self.holdouts]
                )
                for seed in seeds
            ]
        )
        for subset, mask in self.subsets.items():
            booking_ranks = self._average_by_booking(query_ranks, mask)
            margin = compute_margin_of_error(booking_ranks.mean(axis=0))
            line = f"{name:22} {subset:5} {booking_ranks.mean():.3f} +/- {margin:.3f}"
            line += (
                f"  seeds {booking_ranks.mean(axis=1).min():.3f} to {booking_ranks.mean(axis=1).max():.3f}"
            )
            if baseline_ranks is not None:
                change = self._average_by_booking(query_ranks - baseline_ranks, mask).mean(axis=0)
                line += f"  change {change.mean():+.3f} +/- {compute_margin_of_error(change):.3f}"
            print(line, flush=True)
        return query_ranks

    def _average_by_booking(self, query_ranks: np.ndarray, mask: np.ndarray) -> np.ndarray:
        _, booking_indices, counts = np.unique(
            self.booking_indices[mask], return_inverse=True, return_counts=True
        )
        return np.array([np.bincount(booking_indices, row[mask]) / counts for row in query_ranks])

    def print_objective_rows(
        self,
        settings: dict[str, Any],
        model_name: str = "listing",
        objective_count: int = len(DISABLED_OBJECTIVES),
    ) -> None:
        """Enable the first `objective_count` objectives cumulatively, each at its default, and print a row for each
        step.
        """
        disabled = dict(DISABLED_OBJECTIVES)
        previous_ranks = self.print_row("plain", model_name, settings | disabled)
        for objective in list(DISABLED_OBJECTIVES)[:objective_count]:
            del disabled[objective]
            previous_ranks = self.print_row(f"+ {objective}", model_name, settings | disabled, previous_ranks)


def compute_query_ranks(
    holdout: BookingHoldout, model_name: str, settings: dict[str, Any], seed: int
) -> np.ndarray:
    return compute_booking_ranks(fit_model(model_name, settings, holdout.train, seed), holdout)[0]


def compare_models(holdouts: list[BookingHoldout]) -> BookingRankTable:
    table = BookingRankTable(holdouts)
    table.print_objective_rows(COSINE_ONLY_SETTINGS)
    for model_name in COMPARED_MODELS:
        table.print_row(model_name, model_name, {})
    return table


def benchmark_trivago(data_directory: Path) -> None:
    compare_models(hold_out_bookings(load_trivago(data_directory), "clickout item", TRAIN_FRACTION, 3))


def benchmark_simulation(data_directory: Path) -> None:
    table = compare_models(
        [hold_out_bookings(simulate_site(seed), "book", TRAIN_FRACTION)[0] for seed in SITE_SEEDS]
    )
    table.print_row("types", "types", {}, table.print_row("types, no rejections", "types", {"rejections": 0}))


def benchmark_cold_start(data_directory: Path) -> None:
    """Compare three methods of embedding the hotels that have no clicks in training."""
    table = BookingRankTable(
        hold_out_bookings(load_trivago(data_directory), "clickout item", TRAIN_FRACTION, 3),
        include_shown=True,
    )
    for title, model_name, settings in (
        ("cold from the market", "listing", {"neighbors": 3}),
        ("cold from lists", "cold from lists", {}),
        ("lists as sentences", "lists as sentences", {"epochs": 5}),
    ):
        print(title)
        table.print_objective_rows(COSINE_ONLY_SETTINGS | settings, model_name, objective_count=2)


def benchmark_price_bands(data_directory: Path) -> None:
    """Train the objectives on price bands. Evaluate on a validation split of the training data, then on the test
    split.
    """
    test = hold_out_bookings(load_trivago_with_prices(data_directory), "clickout item", TRAIN_FRACTION, 3)
    for title, holdouts in (
        ("validation", hold_out_bookings(test[0].train, "clickout item", 2 / 3)),
        ("test", test),
    ):
        print(title)
        table = BookingRankTable(holdouts)
        table.print_row("popular", "popular", {})
        table.print_objective_rows(
            COSINE_ONLY_SETTINGS | {"market": "country"}, "by price", objective_count=2
        )


def score_by_recency(searches: SlateHoldout) -> np.ndarray:
    """A baseline with no model: items that the user has clicked rank first, most recent at the top."""
    events, slates = searches.events, searches.slates
    histories = (
        HistoryTruncator(events, [~events.passed])
        .truncate_histories(events.row[searches.start_positions], searches.start_positions)
        .distinct
    )
    recency = replace(histories, weight=1 / (histories.recency_rank + 1.0)).matrix
    return recency[slates.row, slates.item]


def compare_rerankers(holdouts_by_task: dict[str, list[SlateHoldout]]) -> None:
    """Print each model's MRR and its paired gain over the order shown. All tasks share the same training sets."""
    train_sets = [searches.train for searches in next(iter(holdouts_by_task.values()))]
    holdouts_by_task = {
        task: [
            replace(holdout, train=train_set) for holdout, train_set in zip(holdouts, train_sets, strict=True)
        ]
        for task, holdouts in holdouts_by_task.items()
    }
    original_order_ranks = {}
    for name in (
        "order shown",
        "last touched first",
        "popular",
        "swing",
        "listing",
        "no embeddings",
        "search-ranker",
    ):
        models = [
            None if name in ("order shown", "last touched first") else fit_model(name, {}, train_set)
            for train_set in train_sets
        ]
        for task, holdouts in holdouts_by_task.items():
            scores = (
                score_by_recency(holdout)
                if name == "last touched first"
                else score_holdout_slates(model, holdout)
                for model, holdout in zip(models, holdouts, strict=True)
            )
            query_reciprocal_ranks = np.concatenate(
                [compute_reciprocal_ranks(*pair) for pair in zip(scores, holdouts, strict=True)]
            )
            gain = query_reciprocal_ranks - original_order_ranks.setdefault(task, query_reciprocal_ranks)
            print(
                f"{name:20} {task:9} {len(query_reciprocal_ranks):,} lists, "
                f"MRR {query_reciprocal_ranks.mean():.3f} "
                f"+/- {compute_margin_of_error(query_reciprocal_ranks):.3f}"
                f"  gain {gain.mean():+.3f} +/- {compute_margin_of_error(gain):.3f}",
                flush=True,
            )
    assert models[0] is not None
    print(
        ", ".join(
            f"{name} {fraction:.1%}" for name, fraction in models[0].model.get_feature_importance().items()
        )
    )


def benchmark_trivago_reranking(data_directory: Path) -> None:
    [searches] = hold_out_slates(load_trivago(data_directory), "clickout item", TRAIN_FRACTION)
    # Compute the MRR of the order shown directly from the file, to check the slates that graphrec reconstructs.
    is_test = pl.col("timestamp").cast(pl.Int64) * 1000 > searches.train.events.last_time
    has_multiple_items = pl.col("impressions").str.contains("|", literal=True)
    rows = read_trivago_rows(data_directory).filter(is_test, has_multiple_items, action_type="clickout item")
    clickouts = zip(rows["reference"], rows["impressions"].str.split("|").to_list(), strict=True)
    file_reciprocal_ranks = [
        1 / (impressions.index(item) + 1) if item in impressions else 0 for item, impressions in clickouts
    ]
    print(
        f"in the file: {len(file_reciprocal_ranks):,} click-outs, "
        f"{file_reciprocal_ranks.count(0)} not in their list, "
        f"MRR {np.mean(file_reciprocal_ranks):.3f}"
    )
    compare_rerankers({"click-out": [searches]})


def benchmark_simulated_reranking(data_directory: Path) -> None:
    sites = [simulate_site(site) for site in SITE_SEEDS[:2]]
    compare_rerankers(
        {
            task: [hold_out_slates(site, task, TRAIN_FRACTION)[0] for site in sites]
            for task in ("book", "click")
        }
    )


if __name__ == "__main__":
    parts = {
        "trivago": benchmark_trivago,
        "simulated": benchmark_simulation,
        "cold": benchmark_cold_start,
        "prices": benchmark_price_bands,
    }
    harness.main(
        __doc__,
        parts
        | {"rank-trivago": benchmark_trivago_reranking, "rank-simulated": benchmark_simulated_reranking},
    )
