"""Infer whether a file holds events, items, users or links."""

from pathlib import Path

from graphrec.readers.column_names import (
    CATALOG_COLUMN_ALIASES,
    EVENT_COLUMN_ALIASES,
    FRIEND_ALIASES,
    LINK_COLUMN_ALIASES,
    find_column,
    split_name,
)
from graphrec.readers.inference.id_columns import find_id_candidates
from graphrec.readers.options import SourceOptions
from graphrec.readers.role_names import USER_NOUNS
from graphrec.readers.source_reader import SourceReader

MIN_CATALOG_ROW_COUNT = 20  # with fewer rows, distinct items do not indicate a catalog


def infer_source_kind(path: str, options: SourceOptions, scratch_directory: Path) -> str:
    """Return "events", "items", "users" or "links" for the file `path`, from its columns and its name."""
    if not options.column.keys() <= EVENT_COLUMN_ALIASES.keys():
        return "links" if options.column.keys() & LINK_COLUMN_ALIASES.keys() else "items"
    reader = SourceReader(path, options, EVENT_COLUMN_ALIASES, scratch_directory)
    sample = reader.sample
    items, users, sessions, guests = (
        [reader.roles[role](sample)[0]]
        if role in reader.roles
        else [sample[match.column] for match in find_id_candidates(reader, role)]
        for role in ("item", "user", "session", "guest")
    )
    has_source, has_target = (find_column(LINK_COLUMN_ALIASES[end], sample.columns) for end in ("from", "to"))
    if not items and ((has_source and has_target) or (users and find_column(FRIEND_ALIASES, sample.columns))):
        return "links"
    has_titles = find_column(CATALOG_COLUMN_ALIASES["item"]["title"], sample.columns)
    if items and has_titles and items[0].n_unique() == len(sample) >= MIN_CATALOG_ROW_COUNT:
        return "items"
    if actors := users or sessions or guests:
        has_repeated_actors = actors[0].drop_nulls().n_unique() < actors[0].count()
        return "events" if items or has_repeated_actors or "impressions" in reader.roles else "users"
    if items:
        return "events" if items[0].dtype.is_nested() else "items"
    file_words = {word.removesuffix("s") for word in split_name(Path(path).name)}
    return "items" if file_words.isdisjoint(USER_NOUNS.split()) else "users"
