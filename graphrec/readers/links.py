"""Read links between items, between users, or from an item or user to an attribute."""

from pathlib import Path
from typing import Any

import polars as pl

from graphrec.data.ids import INVALID_ID_REASON
from graphrec.errors import UsageError
from graphrec.readers.column_names import (
    FOLLOWED_ALIASES,
    FOLLOWER_ALIASES,
    FRIEND_ALIASES,
    ITEM_ALIASES,
    LINK_COLUMN_ALIASES,
    USER_ALIASES,
    get_node_aliases,
    normalize_column_name,
)
from graphrec.readers.formats.sources import resolve_single_source
from graphrec.readers.inference.missing_ids import create_placeholder_filters
from graphrec.readers.options import SourceOptions
from graphrec.readers.parsers.ids import IdParser, unify_label_variants
from graphrec.readers.parsers.numbers import NumberParser
from graphrec.readers.source_reader import SourceReader
from graphrec.readers.tables import LinkTable

DEFAULT_KIND = "link"
NODE_TYPES = ("item", "user")


def read_links(source: Any, options: SourceOptions, scratch_directory: Path) -> LinkTable:
    """Read a link file or a networkx graph. A link to an attribute is oriented to start at its item or user."""
    source_aliases, target_aliases = (
        map(get_node_aliases, options.ends) if options.ends else ([*USER_ALIASES, *ITEM_ALIASES], [])
    )
    column_aliases = {
        **LINK_COLUMN_ALIASES,
        "from": [*LINK_COLUMN_ALIASES["from"], *source_aliases],
        "to": [*LINK_COLUMN_ALIASES["to"], *target_aliases],
    }
    source_reader = SourceReader(
        resolve_single_source(source, "links"), options, column_aliases, scratch_directory
    )
    source_reader.require_role("from")
    source_reader.require_role("to")
    ends, directed = _infer_link_ends(source_reader)
    if options.directed is None and hasattr(source, "is_directed"):
        directed = source.is_directed()

    id_parsers: dict[str, IdParser] = {
        role: IdParser() for role in ("from", "to", "kind") if role in source_reader.roles
    }
    # An attribute's value may be a word such as `none`.
    id_roles = [role for role, node_type in zip(("from", "to"), ends, strict=True) if node_type in NODE_TYPES]
    placeholder_filters = create_placeholder_filters(
        source_reader, {role: id_parsers[role] for role in id_roles}
    )
    weight_parser = (
        NumberParser(source_reader.roles["weight"].text, source_reader.options.decimal)
        if "weight" in source_reader.roles
        else None
    )
    link_batches = [
        pl.DataFrame(schema={"from": pl.String, "to": pl.String, "kind": pl.String, "weight": pl.Float64})
    ]
    for batch in source_reader.iter_batches():
        links = pl.DataFrame(
            {
                role: source_reader.parse_role(batch, role, parser, INVALID_ID_REASON)
                for role, parser in id_parsers.items()
            }
        )
        links = links.with_columns(
            remove(links[role]).alias(role) for role, remove in placeholder_filters.items()
        )
        weight = pl.lit(
            source_reader.parse_role(batch, "weight", weight_parser, "is not a number")
            if weight_parser
            else None,
            pl.Float64,
        )
        kind = pl.col("kind") if "kind" in id_parsers else pl.lit(None, pl.String)
        links = links.select("from", "to", kind=kind.fill_null(DEFAULT_KIND), weight=weight.fill_null(1.0))
        for role in ("from", "to"):
            batch.reject_rows(links[role].is_null(), f"it has no '{role}' end")
        # Models use float32, in which 1e-50 is zero.
        batch.reject_rows(links["weight"].cast(pl.Float32) <= 0, "weight {} is not positive", links["weight"])
        batch.reject_overflows("weight", links["weight"])
        links = source_reader.drop_rejects(batch, links)
        for role in id_parsers:
            links = links.explode(role) if links[role].dtype == pl.List else links
        link_batches.append(links)

    for placeholder_filter in placeholder_filters.values():
        source_reader.warnings += placeholder_filter.get_warnings()
    rows = pl.concat(link_batches)
    rows = rows.with_columns(unify_label_variants(rows["kind"], "kind", source_reader.notes))
    if ends[1] in NODE_TYPES and ends[0] not in NODE_TYPES:
        rows, ends = rows.select(pl.col("to").alias("from"), "kind", "weight", to="from"), (ends[1], ends[0])
    source_reader.notes.append(f"Links join {ends[0]} to {ends[1]}{' (directed)' if directed else ''}.")
    return LinkTable(
        rows.select(link_batches[0].columns), ends, directed, source_reader.build_summary(len(rows))
    )


def _infer_link_ends(source_reader: SourceReader) -> tuple[tuple[str, str], bool]:
    """Return the node types at both ends and whether links are directed, from the options or else the column names."""
    options = source_reader.options
    column_keys = {normalize_column_name(source_reader.roles[role].text) for role in ("from", "to")}
    is_follow = bool(column_keys & {*FOLLOWER_ALIASES, *FOLLOWED_ALIASES})
    is_user_link = is_follow or bool(column_keys & {*USER_ALIASES, *FRIEND_ALIASES, "user1", "user2"})
    if not options.ends and is_user_link and column_keys & set(ITEM_ALIASES):
        raise UsageError(f"{source_reader.source.name} joins users to items.", hint="Load it as events.")
    source_type, target_type = options.ends or (("user", "user") if is_user_link else ("item", "item"))
    return (source_type, target_type), is_follow if options.directed is None else options.directed
