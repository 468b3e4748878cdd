"""The events of one ingest, partitioned to fit in memory and grouped into relationships."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from graphrec.readers.tables import EventTable
from graphrec.store.pair_encoding import (
    MAX_PAIR_EVENTS,
    PADDING,
    STORED_LIST_PROPERTIES,
    create_pair_limit_error,
)
from graphrec.store.write.event_matching import (
    CONTENT_KEY,
    ID_KEY,
    apply_corrections,
    compare_events,
    drop_repeated_ids,
)

PARTITION_ROW_COUNT = 1_000_000

IS_UNTIMED = pl.col("time").is_null() & pl.col("session").is_null()


class EventLog:
    """Validated events, numbered from 0 in `order`. All events of a user are in one partition."""

    def __init__(
        self, tables: Sequence[EventTable], temporary_directory: Path, *, append: bool = False
    ) -> None:
        self.tables, self.append = tables, append
        self.file_numbers: dict[int, int] = {}  # by table index; `untimed_files.py` defines them
        rows = pl.concat(
            table.rows.with_columns(
                table=pl.lit(index, pl.UInt32),
                has_passed_rule=table.has_passed_rule,
                has_reusable_id=table.has_reusable_ids,
            )
            for index, table in enumerate(tables)
        )
        self.event_count: int = rows.select(pl.len()).collect(engine="streaming").item()
        rows = rows.with_row_index("order").with_columns(pl.col("order").cast(pl.Int64))
        if self.event_count <= PARTITION_ROW_COUNT:
            self.raw_partitions = [rows.collect().lazy()]
        else:
            partition_key = {"part": pl.col("user").hash() % -(-self.event_count // PARTITION_ROW_COUNT)}
            rows.sink_ipc(
                pl.PartitionBy(temporary_directory / "parts", key=partition_key, include_key=False),
                compression="lz4",
            )
            directories = sorted((temporary_directory / "parts").iterdir())
            self.raw_partitions = [
                pl.scan_ipc(sorted(partition.iterdir()), glob=False) for partition in directories
            ]
        items = pl.Series("item", [], pl.String)
        for partition in self.raw_partitions:
            endpoints = partition.select("user", "item").collect()
            _check_pair_sizes(endpoints)
            items = items.append(endpoints["item"].unique()).unique()
        self.items = items.sort()

    def iterate_partitions(self) -> Iterator[pl.DataFrame]:
        """Yield each partition, without the events that an earlier file also has, as if those were already stored."""
        file_number = pl.col("table").replace_strict(self.file_numbers, default=None, return_dtype=pl.Int64)
        for partition in self.raw_partitions:
            rows = partition.with_columns(file=pl.when(IS_UNTIMED).then(file_number)).collect()
            if rows["event_id"].count():
                rows = drop_repeated_ids(rows)
            yield (self._drop_overlap(rows) if len(self.tables) > 1 else rows).drop("table")

    def _drop_overlap(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Compare each table with the earlier ones. Only rows whose key is in several tables can match."""

        def is_in_several_tables(key: list[str]) -> pl.Expr:
            return pl.col("table").min().over(key) != pl.col("table").max().over(key)

        is_candidate = pl.lit(False) if self.append else is_in_several_tables(CONTENT_KEY)
        if rows["event_id"].count():
            is_candidate |= pl.col("event_id").is_not_null() & is_in_several_tables(ID_KEY)
        candidate_mask = rows.with_columns(is_candidate=is_candidate)["is_candidate"]
        kept = rows.clear()
        for events in rows.filter(candidate_mask).sort("order").partition_by("table"):
            is_comparable = pl.col("user").is_in(events["user"].implode())
            comparison = compare_events(events, earlier := kept.filter(is_comparable), append=self.append)
            earlier = apply_corrections(earlier, comparison.corrections)
            kept = pl.concat([kept.filter(~is_comparable), earlier, comparison.new_events])
        return pl.concat([rows.filter(~candidate_mask), kept]).sort("order") if kept.height else rows


def _check_pair_sizes(endpoints: pl.DataFrame) -> None:
    heavy_users = endpoints.group_by("user").len().filter(pl.col("len") > MAX_PAIR_EVENTS)
    if heavy_users.height:
        pairs = endpoints.join(heavy_users, on="user", how="semi").group_by("user", "item").len()
        oversized_pairs = pairs.filter(pl.col("len") > MAX_PAIR_EVENTS)
        if oversized_pairs.height:
            raise create_pair_limit_error(*oversized_pairs.row(0))


def get_used_fields(events: pl.DataFrame) -> list[str]:
    """Return the optional fields that at least one of the events has."""
    return [field for field in STORED_LIST_PROPERTIES if events[field].null_count() < events.height]


def group_into_pairs(events: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each relationship: `user`, `item`, `passed`, and each property that at least one row needs."""
    fields = get_used_fields(events)
    padded_columns = {
        STORED_LIST_PROPERTIES[field]: pl.col(field).fill_null(PADDING[field]) for field in fields
    }
    time_range = {"first": pl.col("times").min(), "last": pl.col("times").max()} if "time" in fields else {}
    presence_flags = {field: pl.col(field).count() > 0 for field in fields if events[field].null_count()}
    pairs = (
        events.lazy()
        .with_columns(**padded_columns)
        .group_by("user", "item", "passed", maintain_order=True)
        .agg("order", *padded_columns, count=pl.len(), **time_range, **presence_flags)
    )
    for field in presence_flags:
        properties = pl.col(STORED_LIST_PROPERTIES[field], *(time_range if field == "time" else ()))
        pairs = pairs.with_columns(pl.when(field).then(properties).name.keep()).drop(field)
    return pairs.collect()
