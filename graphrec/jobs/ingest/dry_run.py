"""The dry run of an ingest: read the sources in full and report how they would be stored, with no database."""

import tempfile
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

from graphrec.jobs.ingest.report import describe_reading
from graphrec.readers.binning import assign_bin_labels, compute_bin_edges
from graphrec.readers.ingest_sources import read_ingest_sources
from graphrec.readers.options import SourceOptions
from graphrec.readers.rejects import write_rejects
from graphrec.readers.tables import CatalogTable, EventTable, LinkTable, ReadSummary

PREVIEW_ROW_COUNT = 5


def preview_sources(
    events: Any = None,
    *,
    items: Any = None,
    users: Any = None,
    links: Any = None,
    options: SourceOptions | None = None,
    rejects: Path | None = None,
) -> dict[str, Any]:
    """Return the counts of the first kind of source, as `ingest` would, and `sources`, with one entry per source."""
    with tempfile.TemporaryDirectory(prefix="graphrec-", ignore_cleanup_errors=True) as directory:
        tables = read_ingest_sources(events, items, users, links, options or SourceOptions(), Path(directory))
        reading = describe_reading(tables)
        sources = reading["sources"]
        for source, table in zip(sources, chain.from_iterable(tables.values()), strict=True):
            source.update(_describe_counts(table.read_summary) | _describe_contents(table))
        if rejects:
            write_rejects([table.read_summary for group in tables.values() for table in group], rejects)
    primary_sources = [source for source in sources if source["holds"] == sources[0]["holds"]]
    totals = {
        name: sum(source[name] for source in primary_sources)
        for name in ("read", "usable", "filtered", "rejected")
    }
    return {**totals, "stored": 0, "already_stored": 0, **reading}


def _describe_counts(summary: ReadSummary) -> dict[str, Any]:
    return {
        "read": summary.row_count,
        "usable": summary.row_count - summary.filtered_count - summary.rejected_count,
        "filtered": summary.filtered_count,
        "rejected": summary.rejected_count,
        "notes": summary.notes,
        "rejects": summary.rejects.select("line", "reason").head(PREVIEW_ROW_COUNT).collect().to_dicts(),
    }


def _describe_contents(table: EventTable | CatalogTable | LinkTable) -> dict[str, Any]:
    if isinstance(table, EventTable):
        times = pl.col("time").cast(pl.Datetime("ms")).dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ")
        return {"rows": table.rows.head(PREVIEW_ROW_COUNT).with_columns(times).collect().to_dicts()}
    if isinstance(table, LinkTable):
        return {
            "ends": table.ends,
            "directed": table.directed,
            "rows": table.rows.head(PREVIEW_ROW_COUNT).to_dicts(),
        }
    return {
        "attributes": [_describe_attribute(table, kind) for kind in table.attribute_kinds],
        "rows": table.properties.head(PREVIEW_ROW_COUNT).to_dicts(),
    }


def _describe_attribute(table: CatalogTable, kind: str) -> dict[str, Any]:
    if kind in table.numeric_columns:
        values = assign_bin_labels(table.properties[kind], compute_bin_edges(table.properties[kind]))
    else:
        values = table.attributes.filter(kind=kind)["value"]
    counts = (
        values.drop_nulls().alias("value").value_counts().sort("count", "value", descending=[True, False])
    )
    return {"kind": kind, "values": len(counts), "commonest": counts["value"].head(3).to_list()}
