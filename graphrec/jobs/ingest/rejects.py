"""Rejects files hold users' raw rows, so they are tracked in the graph and redacted for erased users."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import polars as pl

from graphrec.connection import Connection
from graphrec.data.ids import format_guest_id, normalize_id
from graphrec.jobs.atomic_write import write_atomically
from graphrec.neo4j_server.workspace import Workspace
from graphrec.readers.rejects import is_rejects_file, read_rejects, save_rejects, write_rejects
from graphrec.readers.tables import ReadSummary
from graphrec.store import schema
from graphrec.store.driver import Store
from graphrec.store.tombstones import read_hash_keys, read_tombstones

REDACTED = "(erased)"

# A rejected row may not parse, so every quoted string, delimited cell and word is a candidate for a user id.
_CANDIDATE_PATTERNS = (r'"(?:[^"]|"")*"', r"'[^']*'", r'[^,;\t|"]+', r"""[^\s,;|"':={}\[\]]+""")


def get_rejects_path(connection: Connection, source_name: str | None = None) -> Path:
    """Return the workspace's rejects file, and create its directory. `source_name` selects one of several."""
    workspace = connection.workspace or Workspace()
    workspace.create_directories()
    return workspace.home / ("rejects.csv" if source_name is None else f"rejects-{source_name}.csv")


def write_rejects_file(
    connection: Connection, summaries: Sequence[ReadSummary], path: Path | None
) -> Path | None:
    """Write the rejected rows, if any, to `path` or to the workspace. Return the path that was written."""
    if not any(summary.rejected_count for summary in summaries):
        return None
    if path is None:
        path = get_rejects_path(connection)
    has_tombstones = connection.has_graph() and read_hash_keys(connection.store.read)
    write_rejects(summaries, path, partial(_redact_rows, connection.store) if has_tombstones else None)
    return Path(path)


def register_rejects_file(connection: Connection, path: Path | None) -> None:
    if path is not None:
        schema.add_rejects_files(connection.get_writable_store(), [str(path.resolve())])


def redact_rejects_files(connection: Connection) -> None:
    """Redact the rows of erased users in every rejects file of the graph that exists on this machine."""
    for path, rows in _read_rejects_files(connection):
        with write_atomically(path) as temporary_path:
            save_rejects(_redact_rows(connection.store, rows), temporary_path)


def has_rejected_rows(connection: Connection, text: str) -> bool:
    """Return whether a row in one of the graph's rejects files has `text` as a cell or a word."""
    contains_text = _extract_candidates("row").list.contains(text).any()
    return any(rows.select(contains_text).collect().item() for _, rows in _read_rejects_files(connection))


def _read_rejects_files(connection: Connection) -> Iterator[tuple[Path, pl.LazyFrame]]:
    registered = map(Path, (schema.read_marker(connection.store) or {}).get("rejects_files", ()))
    for path in {*registered, *_list_workspace_files(connection.workspace or Workspace())}:
        if is_rejects_file(path):
            yield path, read_rejects(path)


def delete_rejects_files(workspace: Workspace) -> None:
    for path in _list_workspace_files(workspace):
        path.unlink()


def _list_workspace_files(workspace: Workspace) -> list[Path]:
    paths = [*workspace.home.glob("rejects.csv"), *workspace.home.glob("rejects-*.csv")]
    return [path for path in paths if is_rejects_file(path)]


def _redact_rows(store: Store, rows: pl.LazyFrame) -> pl.LazyFrame:
    """Replace `row` where it contains the id of an erased user, and `reason` where that quotes the id."""
    texts = rows.select(
        pl.concat([_extract_candidates(name).explode() for name in ("row", "reason")]).unique()
    )
    ids_by_text = {
        text: {
            form
            for id in {normalize_id(text), normalize_id(text).lower(), normalize_id(text).upper()}
            for form in (id, format_guest_id(id))
        }
        for text in texts.collect().to_series().drop_nulls()
    }
    tombstones = read_tombstones(store.read, set().union(*ids_by_text.values()))
    erased_ids = {user for user, tombstone in tombstones.items() if tombstone.erased is not None}
    erased_texts = [text for text, ids in ids_by_text.items() if ids & erased_ids]
    return rows.with_columns(
        pl.when(_extract_candidates(name).list.eval(pl.element().is_in(erased_texts)).list.any())
        .then(pl.lit(REDACTED))
        .otherwise(name)
        .alias(name)
        for name in ("row", "reason")
    )


def _extract_candidates(column: str) -> pl.Expr:
    candidates = pl.concat_list(pl.col(column).str.extract_all(pattern) for pattern in _CANDIDATE_PATTERNS)
    return candidates.list.eval(pl.element().str.strip_chars("\"'").str.replace_all('""', '"', literal=True))
