"""Batch recommendation on Spark. The driver reads the graph, and the executors score as a lookup does."""

from collections.abc import Iterable, Iterator

from graphrec import progress
from graphrec.data.events import Events
from graphrec.models.fitted import FittedModel
from graphrec.recommend import new_items
from graphrec.recommend.catalog import Catalog
from graphrec.recommend.catalog_source import InMemoryCatalogSource
from graphrec.recommend.recommender import Recommender
from graphrec.recommend.request import RecommendationRequest
from graphrec.recommend.rules import ListRules
from graphrec.recommend.top_k import RankedLists
from graphrec.recommend.user_batch import UserBatch
from graphrec.serving.model_cache import LoadedModel
from graphrec.serving.recommend import ListReasons, compute_ranked_lists
from graphrec.spark.engine import SparkEngine
from graphrec.spark.partitions import ParquetPartitions
from graphrec.spark.shared_directory import read_object, write_object

type UserPage = tuple[list[str], UserBatch, Events | None]  # user ids, their data, and their deliveries
type PageResult = tuple[list[str], RankedLists, ListReasons]


def recommend_pages(
    engine: SparkEngine, loaded_model: LoadedModel, request: RecommendationRequest, pages: Iterable[UserPage]
) -> Iterator[PageResult]:
    """Yield the ranked lists of each page, in order."""
    partitions = ParquetPartitions(engine.create_directory(), len(loaded_model.recommender.catalog.items))
    for users, user_batch, deliveries in pages:
        write_object(
            partitions.directory / f"{partitions.partition_count}.rest",
            (len(users), vars(user_batch) | {"events": None}, deliveries),
        )
        # friend rows come last
        partitions.write_partition(
            [(users + [""] * (user_batch.events.n_rows - len(users)), user_batch.events)]
        )
    recommender = loaded_model.recommender
    broadcast = engine.broadcast(
        (recommender.fitted.to_bytes(), _create_catalog_snapshot(recommender, request.rules))
    )
    spans = engine.assign_partitions(partitions.partition_count)
    name, metadata, item_nodes = loaded_model.name, loaded_model.metadata, loaded_model.item_nodes

    def run_task(task: int) -> list[PageResult]:
        serialized, catalog = broadcast.value
        executor_model = LoadedModel(
            name, Recommender(FittedModel.from_bytes(serialized), catalog), metadata, item_nodes
        )
        page_results = []
        for partition in spans[task]:
            users, events = partitions.read_partition(partition)
            user_count, batch_fields, deliveries = read_object(partitions.directory / f"{partition}.rest")
            page_results.append(
                (
                    users[:user_count],
                    *compute_ranked_lists(
                        executor_model,
                        UserBatch(**batch_fields | {"events": events}),
                        user_count,
                        request,
                        deliveries,
                    ),
                )
            )
        return page_results

    with progress.track_progress("Scoring on Spark", len(spans), "tasks") as update_progress:
        results = engine.map_tasks(run_task, len(spans), update_progress)
    return (page for result in results for page in result)


def _create_catalog_snapshot(recommender: Recommender, rules: ListRules) -> Catalog:
    """Return an in-memory catalog with the data that the model and `rules` read. Executors have no connection."""
    catalog = recommender.catalog
    cold_items = new_items.find_cold_items(recommender.fitted, catalog)
    field_names = {
        *(condition.field for condition in rules.where),
        *(boost.condition.field for boost in rules.boost),
        *(cap.field for cap in rules.max_per),
        *(new_items.get_numeric_field_names(recommender.fitted.model) if cold_items else ()),
    }
    source = InMemoryCatalogSource.from_source(catalog.source, field_names=field_names, item_ids=cold_items)
    return Catalog(catalog.items, catalog.hidden, source)
