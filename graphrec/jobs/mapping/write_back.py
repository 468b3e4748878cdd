"""Write recommendations and similar items as relationships between the nodes of a mapped graph."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from graphrec.connection import Connection
from graphrec.jobs.export.batch_recommend import write_all_recommendations
from graphrec.jobs.export.data_export import compute_neighbors
from graphrec.jobs.ingest.source_connection import open_source
from graphrec.jobs.mapping.sync import create_unmapped_error
from graphrec.progress import track_progress
from graphrec.recommend.request import RecommendationRequest
from graphrec.serving.model_cache import ModelCache
from graphrec.store.driver import Store
from graphrec.store.mapping import state, write_back
from graphrec.store.mapping.pattern import NodePattern
from graphrec.store.write.edits import find_users

RELATIONSHIPS_PER_WRITE = 5_000


@dataclass(frozen=True)
class WriteBackResult:
    """The result of `write_back`: the number of relationships of each type."""

    model: str
    version: int | None
    recommended: int
    similar: int


def write_results(model_cache: ModelCache, request: RecommendationRequest) -> WriteBackResult:
    """Replace the relationships of the previous call. The rules of `request` apply to the recommendations."""
    connection = model_cache.connection
    mapping = _read_mapping(connection)
    neighbors = compute_neighbors(model_cache, request.model, request.n)
    with TemporaryDirectory(prefix="graphrec-") as directory:
        path = Path(directory, "lists.parquet")
        summary = write_all_recommendations(model_cache, path, None, request, None)
        recommendations = pl.read_parquet(path, glob=False).select("user", "item", "rank", "score", "source")
    origin = {"model": pl.lit(summary["model"]), "version": pl.lit(summary["version"])}
    store = connection.get_writable_store()
    state.update_mappings(store, has_results=True)
    with open_source(connection, mapping.uri) as source:
        writer = _ListWriter(source, mapping.pattern.item, request.n)
        # Users are checked again before each write, so that a concurrent `forget` leaves no list.
        recommended_count = writer.write_lists(
            write_back.RECOMMENDED_TYPE,
            mapping.pattern.user,
            recommendations.rename({"user": "owner"}).with_columns(**origin),
            lambda users: set(find_users(store, users)),
        )
        similar_count = writer.write_lists(
            write_back.SIMILAR_TYPE,
            mapping.pattern.item,
            neighbors.rename({"item": "owner", "neighbor": "item"}).with_columns(**origin),
            set,
        )
    return WriteBackResult(summary["model"], summary["version"], recommended_count, similar_count)


def remove_results(connection: Connection) -> None:
    """Delete every relationship that `write_results` created."""
    with open_source(connection, _read_mapping(connection).uri) as source:
        write_back.delete_results(source)
    state.update_mappings(connection.get_writable_store(), has_results=False)


def _read_mapping(connection: Connection) -> state.GraphMapping:
    if not (mappings := state.read_mappings(connection.store)):
        raise create_unmapped_error(connection)
    return mappings[0]


class _ListWriter:
    def __init__(self, source: Store, item: NodePattern, list_length: int) -> None:
        self._source, self._item = source, item
        self._item_references = dict(write_back.read_node_references(source, item))
        self._batch_size = max(RELATIONSHIPS_PER_WRITE // list_length, 1)

    def write_lists(
        self,
        relationship_type: str,
        owner: NodePattern,
        rows: pl.DataFrame,
        filter_owners: Callable[[list[str]], Collection[str]],
    ) -> int:
        """Give each `owner` node its `rows`, or no relationships if it has none. Return the number created."""
        owners = sorted(write_back.read_node_references(self._source, owner), key=lambda pair: pair[0])
        rows = rows.filter(pl.col("item").is_in(list(self._item_references))).sort("owner", "rank")
        created_count = 0
        with track_progress(f"Writing {relationship_type}", len(owners), "nodes") as update_progress:
            for batch in batched(owners, self._batch_size, strict=False):
                start = rows["owner"].search_sorted(batch[0][0], "left")
                stop = rows["owner"].search_sorted(batch[-1][0], "right")
                current_ids = filter_owners([owner_id for owner_id, _ in batch])
                entries: dict[str, list[write_back.ListEntry]] = {owner_id: [] for owner_id, _ in batch}
                for row in rows[start:stop].iter_rows(named=True):
                    if (owner_id := row.pop("owner")) in current_ids:
                        entries[owner_id].append((self._item_references[row.pop("item")], row))
                lists = [(reference, entries[owner_id]) for owner_id, reference in batch]
                created_count += write_back.replace_lists(
                    self._source, relationship_type, owner, self._item, lists
                )
                update_progress(len(batch))
        return created_count
