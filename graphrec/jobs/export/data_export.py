"""Export vectors, neighbors, events and the graph, as frames and files."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from graphrec import fork, progress
from graphrec.connection import Connection
from graphrec.data.ids import GUEST_PREFIX, NO_TIME
from graphrec.errors import GraphRecError, NotFoundError, UsageError, format_unknown_name_error
from graphrec.jobs.atomic_write import write_atomically
from graphrec.jobs.export import table_writer
from graphrec.jobs.export.vectors import Embedding, read_vectors
from graphrec.models.embedding.gensim_process import start_worker
from graphrec.readers.tables import EVENT_SCHEMA
from graphrec.serving.model_cache import ModelCache
from graphrec.store import graph_export

TABLE_SUFFIXES = tuple(f".{name}" for name in table_writer.FORMATS)
SUFFIXES_BY_KIND = {
    "vectors": (".parquet", ".jsonl", ".txt", ".vec", ".bin", ".kv"),
    "user-vectors": (".parquet", ".jsonl", ".txt", ".vec", ".bin", ".kv"),
    "neighbors": TABLE_SUFFIXES,
    "events": TABLE_SUFFIXES,
    "graph": (".graphml",),
}
_INVALID_XML_CHARACTERS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def export_to_file(
    model_cache: ModelCache, kind: str, path: Path, model: str | None = None, n: int = 10
) -> int:
    """Write `path` in the format of its suffix. Return the number of rows, vectors or nodes."""
    if kind not in SUFFIXES_BY_KIND:
        raise UsageError(format_unknown_name_error("export", kind, SUFFIXES_BY_KIND))
    if path.suffix.lower() not in SUFFIXES_BY_KIND[kind]:
        raise UsageError(f"The file name for {kind} must end in one of: {', '.join(SUFFIXES_BY_KIND[kind])}.")
    fork.check_polars_threads()
    with write_atomically(path) as temporary_path:
        if kind == "graph":
            return _write_graphml(to_networkx(model_cache.connection), temporary_path)
        if kind == "events":
            return table_writer.write_table_file(
                _read_events(model_cache.connection, temporary_path.parent), temporary_path
            )
        if kind == "neighbors":
            return table_writer.write_table_file(
                compute_neighbors(model_cache, model, n).lazy(), temporary_path
            )
        return _write_vectors(
            read_vectors(model_cache, model, "item" if kind == "vectors" else "user"), temporary_path
        )


def _write_vectors(embedding: Embedding, path: Path) -> int:
    if path.suffix in TABLE_SUFFIXES:
        return table_writer.write_table_file(embedding.to_polars().lazy(), path)
    if path.suffix == ".kv":
        with start_worker(
            "save_keyed_vectors", ids=embedding.ids, matrix=embedding.matrix, path=str(path)
        ) as worker:
            worker.receive_reply()
    else:
        _write_word2vec(embedding, path, binary=path.suffix == ".bin")
    return len(embedding)


def _write_word2vec(embedding: Embedding, path: Path, *, binary: bool) -> None:
    """Write the same bytes as gensim's `save_word2vec_format`, without requiring gensim."""
    if invalid_ids := [key for key in embedding.ids if key.split() != [key]]:
        raise GraphRecError(
            f"The word2vec format cannot hold an id with a space, as {invalid_ids[0]!r}.",
            code="unsupported_id",
            hint="Use .parquet.",
        )
    with path.open("wb") as file:
        file.write(f"{len(embedding)} {embedding.matrix.shape[1]}\n".encode())
        for key, vector in zip(embedding.ids, embedding.matrix.astype("<f4", copy=False), strict=True):
            values = vector.tobytes() if binary else f"{' '.join(map(str, vector))}\n".encode()
            file.write(f"{key} ".encode() + values)


def compute_neighbors(model_cache: ModelCache, model: str | None, n: int) -> pl.DataFrame:
    """Return the `n` most similar items of each item, as `similar` ranks them, without the fallback."""
    _, loaded_model = model_cache.read_snapshot([], model)
    if loaded_model.version is None:
        raise NotFoundError(
            f"{loaded_model.name} is not trained yet.",
            code="model_not_trained",
            field="model",
            hint=f"Run `graphrec train {loaded_model.name}`.",
        )
    if n < 1:
        raise UsageError("n must be 1 or more.")
    recommender, catalog = loaded_model.recommender, loaded_model.recommender.catalog
    ids, frames = pl.Series(catalog.items.keys), []
    with progress.track_progress("Listing neighbors", len(ids), "items") as update_progress:
        for start in range(0, len(ids), recommender.batch_size):
            items = np.arange(start, min(start + recommender.batch_size, len(ids)))
            ranked_lists = recommender.find_similar(items, n, ~catalog.hidden)
            row, position = np.nonzero(
                np.arange(ranked_lists.items.shape[1]) < ranked_lists.scored_counts[:, None]
            )
            pair_columns = {
                "item": ids.gather(items[row]),
                "neighbor": ids.gather(ranked_lists.items[row, position]),
            }
            frames.append(
                pl.DataFrame(
                    {**pair_columns, "rank": position + 1, "score": ranked_lists.scores[row, position]}
                )
            )
            update_progress(len(items))
    return pl.concat(frames)


def _read_events(connection: Connection, temporary_directory: Path) -> pl.LazyFrame:
    """Return all events, oldest first, in the columns that `ingest` reads. Batches are spilled to disk."""
    schema = pl.Schema([*EVENT_SCHEMA.items(), ("order", pl.Int64)])
    chunks = [pl.LazyFrame(schema=schema)]
    for chunk_index, (users, columns) in enumerate(graph_export.iterate_event_columns(connection.store)):
        columns["user"] = [users[row] for row in columns.pop("row")]
        pl.DataFrame({name: columns[name] for name in schema}, schema).write_parquet(
            chunk_path := temporary_directory / f"{chunk_index}"
        )
        chunks.append(pl.scan_parquet(chunk_path, glob=False))
    is_registered = ~pl.col("user").str.starts_with(GUEST_PREFIX)
    events = (
        pl.concat(chunks)
        .sort("time", "order")
        .drop("order")
        .with_columns(
            pl.when(is_registered).then("user"),
            pl.col("time").replace(NO_TIME, None).cast(pl.Datetime("ms", "UTC")),
            pl.col("type", "session", "event_id").replace("", None),
            pl.col("value", "dwell").fill_nan(None),
        )
    )
    has_event_ids = pl.concat(chunks).select((pl.col("event_id") != "").any()).collect().item()
    return events if has_event_ids else events.drop("event_id")


def to_networkx(connection: Connection) -> Any:
    """Return a `MultiDiGraph` whose nodes are named `user:ID`, `item:ID` and `attribute:KIND=VALUE`."""
    import networkx as nx

    graph = nx.MultiDiGraph()
    with progress.track_progress("Reading the graph"):
        graph.add_nodes_from(graph_export.iterate_nodes(connection.store))
        graph.add_edges_from(graph_export.iterate_relationships(connection.store))
    return graph


def _write_graphml(graph: Any, path: Path) -> int:
    """GraphML cannot store lists, nor XML control characters, so such values are written as JSON."""
    import networkx as nx

    def encode_value(value: Any) -> Any:
        return (
            json.dumps(value)
            if isinstance(value, list) or _INVALID_XML_CHARACTERS.search(str(value))
            else value
        )

    for *_, properties in (*graph.nodes(data=True), *graph.edges(data=True)):
        properties.update({name: encode_value(value) for name, value in properties.items()})
    nx.relabel_nodes(
        graph, {node: encode_value(node) for node in graph if encode_value(node) != node}, copy=False
    )
    nx.write_graphml(graph, path)
    return len(graph)
