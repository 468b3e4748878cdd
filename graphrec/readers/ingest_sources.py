"""Read all sources of one ingest call."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from graphrec.errors import GraphRecError, UsageError
from graphrec.readers.catalog import TitleLookup, open_catalog, read_catalog
from graphrec.readers.events import read_events
from graphrec.readers.inference.catalog_roles import complete_catalog_roles, correct_catalog_key
from graphrec.readers.inference.joins import CatalogJoin, StoredIdLookup, check_shared_ids, join_stored_items
from graphrec.readers.item_columns import AUTOMATIC, open_item_rows
from graphrec.readers.links import read_links
from graphrec.readers.options import SourceOptions
from graphrec.readers.source_reader import SourceReader
from graphrec.readers.tables import CatalogTable, NoUsableRowError

# Options that apply only to some source types. Ignoring one could store data that the user meant to exclude.
SOURCE_TYPES_BY_OPTION = {
    **dict.fromkeys(("passed", "item_columns"), ("events",)),
    **dict.fromkeys(("ends", "directed"), ("links",)),
    **dict.fromkeys(("text", "plain", "drop"), ("items", "users")),
}
CATALOG_ROLES: tuple[Literal["item", "user"], ...] = ("item", "user")
SEPARATE_CALL_HINT = "Load this file in a separate call to set its options."


def read_ingest_sources(
    events: Any,
    items: Any,
    users: Any,
    links: Any,
    options: SourceOptions,
    scratch_directory: Path,
    get_known_kinds: Callable[[str], Collection[str]] = lambda role: (),
    get_stored_titles: TitleLookup = dict.fromkeys,
    get_numeric_fraction: Callable[[str, str], float] = lambda role, name: 0.0,
    find_stored_items: StoredIdLookup = lambda items: (),
) -> dict[str, list[Any]]:
    """Return the tables of each supplied source, keyed by "events", "items", "users" and "links".

    `events` may be a list. `options` apply to the events if there are any, and otherwise to the only source.
    `get_numeric_fraction` takes a role and a property name; see `read_catalog`.
    """
    event_sources = list(events) if isinstance(events, list | tuple) else [] if events is None else [events]
    sources = {"events": event_sources or None, "items": items, "users": users, "links": links}
    _validate_options([source_type for source_type, source in sources.items() if source is not None], options)
    if isinstance(items, str | Path) and [items] == [
        source for source in event_sources if isinstance(source, str | Path)
    ]:
        # A log that is also given as the item file supplies only the columns that describe items.
        options = options.model_copy(update={"item_columns": options.item_columns or AUTOMATIC})
        sources["items"] = None
    other_options = SourceOptions() if event_sources else options
    with _add_separate_call_hint(bool(event_sources)):
        catalogs = {
            role: open_catalog(source, role, other_options, scratch_directory)
            for role in CATALOG_ROLES
            if (source := sources[f"{role}s"]) is not None
        }
    for role, catalog in catalogs.items():
        correct_catalog_key(catalog, role)
    joins = [CatalogJoin(catalog, role) for role, catalog in catalogs.items()]

    def join_ids(event_reader: SourceReader) -> None:
        if "item" not in catalogs:
            join_stored_items(event_reader, find_stored_items)
        for join in joins:
            join.join_events(event_reader)

    tables: dict[str, list[Any]] = {}
    if event_sources:
        tables["events"] = read_events(event_sources, options, scratch_directory, join_ids)
    elif "item" in catalogs:
        join_stored_items(catalogs["item"], find_stored_items)

    def read_table(catalog: SourceReader, role: Literal["item", "user"]) -> CatalogTable:
        return read_catalog(
            catalog,
            role,
            other_options,
            scratch_directory,
            known_kinds=get_known_kinds(role),
            get_stored_titles=get_stored_titles,
            get_numeric_fraction=partial(get_numeric_fraction, role),
        )

    # An item file is stored after the log's item columns, so its values take precedence.
    if item_rows := open_item_rows(tables.get("events", []), options, scratch_directory):
        tables["items"] = [replace(read_table(item_rows, "item"), keeps_stored_values=True)]
    with _add_separate_call_hint(bool(event_sources)):
        for role, catalog in catalogs.items():
            complete_catalog_roles(catalog, role)
            table = read_table(catalog, role)
            if event_sources:
                check_shared_ids(tables["events"], table, role, find_stored_items)
            tables.setdefault(f"{role}s", []).append(table)
        if links is not None:
            tables["links"] = [read_links(links, other_options, scratch_directory)]
    return tables


@contextmanager
def _add_separate_call_hint(has_events: bool) -> Iterator[None]:
    """Extend the hint of an error that a source option would correct, if that option would apply to the events."""
    try:
        yield
    except GraphRecError as error:
        if has_events and (error.field in SourceOptions.model_fields or isinstance(error, NoUsableRowError)):
            error.hint = f"{error.hint or ''} {SEPARATE_CALL_HINT}".lstrip()
        raise


def _validate_options(source_types: list[str], options: SourceOptions) -> None:
    if not source_types:
        raise UsageError(
            "There is nothing to load.", hint="Pass a file of events, or --items, --users or --links."
        )
    explicit_options = options.model_dump(exclude_defaults=True)
    if explicit_options and len(source_types) > 1 and source_types[0] != "events":
        raise UsageError(
            "Source options describe one file.", hint="Load each of these files in a separate call."
        )
    for option, allowed_types in SOURCE_TYPES_BY_OPTION.items():
        if option in explicit_options and source_types[0] not in allowed_types:
            raise UsageError(
                f"--{option} is for {' or '.join(allowed_types)}, and "
                f"source options here describe the {source_types[0]}.",
                field=option,
                hint="Load each file that needs options in a separate call.",
            )
