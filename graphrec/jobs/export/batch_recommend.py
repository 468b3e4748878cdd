"""Write recommendations for all non-guest users in batches, and optionally record them as deliveries."""

from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, TYPE_CHECKING, Any

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from graphrec import fork, progress
from graphrec.data.events import Events
from graphrec.data.times import get_current_time
from graphrec.errors import NotFoundError, UsageError, format_unknown_name_error
from graphrec.jobs import spark_support
from graphrec.jobs.export.table_writer import open_table_writer
from graphrec.models.base import get_default_thread_count
from graphrec.parallel import run_chunks
from graphrec.recommend.request import RecommendationRequest
from graphrec.recommend.results import FALLBACK
from graphrec.recommend.top_k import RankedLists
from graphrec.recommend.user_batch import UserBatch
from graphrec.serving.model_cache import LoadedModel, ModelCache
from graphrec.serving.recommend import ListReasons, compute_ranked_lists, get_user_batch_size
from graphrec.serving.responses import REASON_FIELD, format_reasons, read_field_values
from graphrec.serving.user_context import read_deliveries
from graphrec.serving.user_loader import build_user_batch
from graphrec.store import deliveries
from graphrec.store.driver import Store
from graphrec.store.read import histories, lookups

if TYPE_CHECKING:
    from graphrec.spark.engine import SparkEngine

ENGINES = ("native", "spark")
USERS_PER_PAGE = 2000
MAX_CORES = 8
DELIVERIES_PER_WRITE = 10_000
BASE_COLUMNS = {
    "user": pl.String,
    "rank": pl.Int32,
    "item": pl.String,
    "score": pl.Float64,
    "source": pl.String,
}


def write_all_recommendations(
    model_cache: ModelCache,
    file: Path | IO[bytes],
    format: str | None,
    request: RecommendationRequest,
    record: str | None,
    engine: str = "native",
    master: str | None = None,
) -> dict[str, Any]:
    """Write a row for each user and rank, all from one model version. Record deliveries once the file is complete."""
    if engine not in ENGINES:
        raise UsageError(format_unknown_name_error("engine", engine, ENGINES))
    spark_support.check_master(engine, master)
    fork.check_polars_threads()
    user_count = row_count = recorded_count = 0
    with TemporaryDirectory(prefix="graphrec-") as directory:
        temporary_directory = Path(directory)
        with open_table_writer(file, format, temporary_directory) as write:
            _, loaded_model = model_cache.read_snapshot([], request.model)
            store = model_cache.connection.get_writable_store() if record else model_cache.connection.store
            if engine == "spark" and loaded_model.version is None:
                raise NotFoundError(
                    "The spark engine requires a trained model.",
                    hint=f"Run `graphrec train {loaded_model.name}`.",
                )
            with (
                spark_support.start_engine(master) if engine == "spark" else nullcontext() as spark_engine,
                progress.track_progress(
                    "Listing", lookups.count_non_guest_users(store), "users"
                ) as update_progress,
            ):
                for page_index, (page_user_count, frame) in enumerate(
                    _iter_page_frames(model_cache, loaded_model, request, spark_engine)
                ):
                    write(frame)
                    if record:
                        frame.select("user", "item").write_parquet(
                            temporary_directory / f"{page_index:09}.sent"
                        )
                    user_count, row_count = user_count + page_user_count, row_count + frame.height
                    update_progress(page_user_count)
        if record:
            recorded_count = _record_deliveries(
                store, sorted(temporary_directory.glob("*.sent")), record, row_count
            )
    return {
        "model": loaded_model.name,
        "version": loaded_model.version,
        "users": user_count,
        "rows": row_count,
        "recorded": recorded_count,
    }


def _iter_page_frames(
    model_cache: ModelCache,
    loaded_model: LoadedModel,
    request: RecommendationRequest,
    spark_engine: "SparkEngine | None",
) -> Iterator[tuple[int, pl.DataFrame]]:
    """Yield the user count and the rows of each page of users. The first frame is empty and carries the schema."""
    store, catalog = model_cache.connection.store, loaded_model.recommender.catalog
    # Resolve the rules now, so that an invalid one raises before anything is written.
    request.rules.get_allowed_mask(catalog)
    request.rules.resolve_boosts_and_caps(catalog)
    frame_builder = _FrameBuilder(store, loaded_model, request)
    read_histories = histories.create_history_reader(store, loaded_model.required_fields.event_fields)

    def read_page(users: list[str]) -> tuple[list[str], UserBatch, Events | None]:
        events = histories.build_events(
            read_histories(users, loaded_model.item_nodes), (len(users), len(catalog.items))
        )
        user_batch = build_user_batch(store, users, events, loaded_model)
        return users, user_batch, read_deliveries(model_cache, loaded_model, users, request.rules)

    def recommend_page(users: list[str]) -> tuple[int, pl.DataFrame]:
        _, user_batch, deliveries = read_page(users)
        return len(users), frame_builder.build_frame(
            users, *compute_ranked_lists(loaded_model, user_batch, len(users), request, deliveries)
        )

    yield 0, frame_builder.empty_frame
    pages = lookups.iterate_non_guest_users(store, get_user_batch_size(request, USERS_PER_PAGE))
    # One more thread than cores, because some threads wait for Neo4j.
    threads = min(get_default_thread_count(), MAX_CORES) + 1
    if spark_engine:
        from graphrec.jobs.export.spark_recommend import recommend_pages

        for users, ranked_lists, reasons in recommend_pages(
            spark_engine, loaded_model, request, run_chunks(read_page, pages, threads)
        ):
            yield len(users), frame_builder.build_frame(users, ranked_lists, reasons)
        return
    with threadpool_limits(1):
        yield from run_chunks(recommend_page, pages, threads)


class _FrameBuilder:
    """Converts ranked lists to frames. Item fields are read once, so each column has the same dtype in all frames."""

    def __init__(self, store: Store, loaded_model: LoadedModel, request: RecommendationRequest) -> None:
        self._store, self._loaded_model, self._offset = store, loaded_model, request.offset
        ids = loaded_model.recommender.catalog.items.keys
        column_names = {name: f"item_{name}" if name in BASE_COLUMNS else name for name in request.fields}
        stored_names = [name for name in request.fields if name != REASON_FIELD]
        values = read_field_values(store, loaded_model, ids, stored_names) if stored_names else {}
        fields = (
            _build_column(column_names[name], [values[item][index] for item in ids])
            for index, name in enumerate(stored_names)
        )
        self._items = pl.DataFrame([pl.Series("item", ids, pl.String), *fields])
        types = {name: self._items.schema.get(name, pl.String) for name in column_names.values()}
        self.empty_frame = pl.DataFrame(schema=BASE_COLUMNS | types)

    def build_frame(self, users: list[str], ranked_lists: RankedLists, reasons: ListReasons) -> pl.DataFrame:
        row, position = np.nonzero(ranked_lists.items[:, self._offset :] >= 0)
        position += self._offset
        scored_mask = position < ranked_lists.scored_counts[row]
        items = self._items[ranked_lists.items[row, position]]
        columns: dict[str, Any] = {name: items.get_column(name) for name in items.columns} | {
            "user": pl.Series(users, dtype=pl.String).gather(row),
            "rank": position + 1,
            "score": np.where(scored_mask, ranked_lists.scores[row, position], 0),
            "source": pl.Series([FALLBACK, self._loaded_model.name]).gather(scored_mask.astype(np.int32)),
        }
        if reasons is not None:
            flat_reasons = [reason for list_reasons in reasons for reason in list_reasons]
            columns[REASON_FIELD] = list(
                map(format_reasons(self._store, self._loaded_model, flat_reasons).get, flat_reasons)
            )
        return pl.DataFrame(
            {name: columns[name] for name in self.empty_frame.columns}, self.empty_frame.schema
        )


def _build_column(name: str, values: list[Any]) -> pl.Series:
    if any(isinstance(value, list) for value in values):
        list_values = [value if isinstance(value, list | None) else [str(value)] for value in values]
        return pl.Series(name, list_values, pl.List(pl.String), strict=False)
    column = pl.Series(name, values, strict=False)
    return column.cast(pl.String) if column.dtype == pl.Null else column


def _record_deliveries(store: Store, page_paths: list[Path], type: str, total_rows: int) -> int:
    recorded_count, time = 0, get_current_time()
    with progress.track_progress(f"Recording {type}", total_rows, "rows") as update_progress:
        for page_path in page_paths:
            for rows in pl.read_parquet(page_path, glob=False).iter_slices(DELIVERIES_PER_WRITE):
                by_user = rows.group_by("user", maintain_order=True).agg("item")
                recorded_count += deliveries.add_deliveries(
                    store, by_user["user"].to_list(), by_user["item"].to_list(), type, time
                )
                update_progress(rows.height)
    return recorded_count
