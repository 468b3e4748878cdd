"""The client methods that load, track and edit data."""

from collections.abc import Iterable, Mapping
from datetime import date
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from graphrec.client.base import BaseClient, FilePath
from graphrec.client.results import IngestPreview, InitResult, UpsertResult

if TYPE_CHECKING:
    from graphrec.jobs.ingest.report import IngestReport
    from graphrec.jobs.ingest.retention import PruneResult
    from graphrec.jobs.new_items.text_encoding import TextEncodingResult
    from graphrec.readers.batches import RecordStream
    from graphrec.store.write.live_events import EventWriteResult


class DataMethods(BaseClient):
    def ingest(
        self,
        events: Any = None,
        *,
        items: Any = None,
        users: Any = None,
        links: Any = None,
        append: bool = False,
        rejects: FilePath | None = None,
        **options: Any,
    ) -> "IngestReport":
        """Load files or data frames. The source `options` apply to `events` if given, else to the only source."""
        from graphrec.jobs.ingest.bulk_load import ingest_sources
        from graphrec.readers.options import SourceOptions

        return ingest_sources(
            self.connection,
            events,
            items=items,
            users=users,
            links=links,
            options=SourceOptions.parse(**options),
            append=append,
            rejects=None if rejects is None else Path(rejects),
        )

    def preview_ingest(
        self,
        events: Any = None,
        *,
        items: Any = None,
        users: Any = None,
        links: Any = None,
        rejects: FilePath | None = None,
        **options: Any,
    ) -> IngestPreview:
        """Parse the sources as `ingest` does, and report how they would be stored. The database is not contacted."""
        from graphrec.jobs.ingest.dry_run import preview_sources
        from graphrec.readers.options import SourceOptions

        preview = preview_sources(
            events,
            items=items,
            users=users,
            links=links,
            options=SourceOptions.parse(**options),
            rejects=None if rejects is None else Path(rejects),
        )
        return cast(IngestPreview, preview)

    @staticmethod
    def init_project(
        *files: FilePath,
        items: FilePath | Iterable[FilePath] = (),
        users: FilePath | Iterable[FilePath] = (),
        links: FilePath | Iterable[FilePath] = (),
        output: FilePath = "graphrec.toml",
        **options: Any,
    ) -> InitResult:
        """Write the project file `output`, which must not exist, for `files`. The database is not contacted.

        What each of `files` holds is inferred. The source `options` apply to the events, or to the only file.
        """
        from graphrec.jobs.pipeline.project_init import create_project_file
        from graphrec.readers.options import SourceOptions

        files_by_kind = {
            kind: [str(paths)] if isinstance(paths, str | PathLike) else list(map(str, paths))
            for kind, paths in (("items", items), ("users", users), ("links", links))
        }
        source_options = SourceOptions.parse(**options)
        return cast(
            InitResult,
            create_project_file(Path(output), list(map(str, files)), files_by_kind, source_options),
        )

    @staticmethod
    def create_query_source(query: str, uri: str) -> "RecordStream":
        """Return a single-use source for `ingest`: the rows of the read-only Cypher `query` on the Neo4j at `uri`."""
        from graphrec.jobs.ingest.query_source import create_query_source

        return create_query_source(query, uri)

    def track(self, user: object, item: object, **event: Any) -> None:
        """Store one event.

        `event` accepts `type`, `time`, `value`, `session`, `dwell`, `impressions` and `event_id`.
        """
        from graphrec.jobs.ingest.tracking import track_event

        track_event(self.connection, user, item, **event)

    def track_events(
        self, rows: Iterable[Mapping[str, Any]], *, idempotency_key: str | None = None
    ) -> "EventWriteResult":
        """Store a batch of events atomically. The keys of each row are the arguments of `track`.

        A batch that is repeated with its `idempotency_key` stores nothing, and returns the first call's counts.
        """
        from graphrec.jobs.ingest.tracking import track_events

        return track_events(self.connection, [dict(row) for row in rows], idempotency_key=idempotency_key)

    def upsert_items(self, rows: Iterable[Mapping[str, Any]]) -> UpsertResult:
        """Set the keys of each row as fields of its `item`, which is created if it is new. Other fields are kept."""
        from graphrec.jobs.ingest.upsert import upsert_items

        return cast(UpsertResult, upsert_items(self.connection, list(rows)))

    def encode_text(self, encoder: FilePath | None = None) -> "TextEncodingResult":
        """Encode item text with `encoder`, a model hub name or a directory, now and whenever it changes."""
        from graphrec.jobs.new_items.text_encoding import encode_catalog

        return encode_catalog(self.connection, encoder)

    def remove_text_vectors(self) -> int:
        """Remove the encoder of `encode_text` and its vectors. Return the number of vectors."""
        from graphrec.jobs.new_items.text_encoding import remove_text_vectors

        return remove_text_vectors(self.connection)

    def upsert_users(self, rows: Iterable[Mapping[str, Any]]) -> UpsertResult:
        """Set the keys of each row as attributes of its `user`. The row of an erased or merged user is skipped."""
        from graphrec.jobs.ingest.upsert import upsert_users

        return cast(UpsertResult, upsert_users(self.connection, list(rows)))

    def delete_item(self, item: object) -> None:
        """Hide `item`, and delete its fields, attributes and links. Its events remain as evidence."""
        from graphrec.jobs.users.edit import delete_item

        delete_item(self.connection, item)

    def hide(self, items: object, hidden: bool = True) -> int:
        """Exclude one or more items from all results, or unhide them with `hidden=False`. Return the item count."""
        from graphrec.jobs.users.edit import hide_items

        return hide_items(self.connection, items, hidden)

    def prune(self, before: str | date, *, dry_run: bool = False) -> "PruneResult":
        """Delete the events before a date, or older than a duration such as "365d". Later loads skip such rows."""
        from graphrec.jobs.ingest.retention import prune_events

        return prune_events(self.connection, before, dry_run=dry_run)

    def forget(self, user: object, *, guest: bool = False) -> int:
        """Erase a user, or a session if `guest` is true, with all their data. Return their event count."""
        from graphrec.jobs.users.edit import forget_user

        return forget_user(self.connection, user, guest=guest)

    def merge_users(self, source: object, into: object, *, guest: bool = False) -> int:
        """Merge the user `source`, or a session if `guest` is true, into the user `into`.

        Return the number of events moved.
        """
        from graphrec.jobs.users.edit import merge_users

        return merge_users(self.connection, source, into, guest=guest)
