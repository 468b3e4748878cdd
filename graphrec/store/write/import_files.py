"""Write an event log as CSV files for Neo4j's offline importer."""

from pathlib import Path
from typing import Any

import polars as pl

from graphrec.progress import track_progress
from graphrec.store.pair_encoding import RELATIONSHIP_TYPES
from graphrec.store.write.edits import build_user_columns
from graphrec.store.write.event_log import EventLog, group_into_pairs

# The importer has no way to escape this inside a list.
LIST_SEPARATOR = "\x1f"
MIN_READ_BUFFER_BYTES = 4 * 2**20

_IMPORTER_TYPES: dict[Any, str] = {
    pl.String: "string",
    pl.Int64: "long",
    pl.UInt32: "long",
    pl.Float64: "double",
    pl.Boolean: "boolean",
}


class CsvEncodingError(Exception):
    """The event log contains text that the importer would not read back unchanged."""


class ImportFileWriter:
    """Writes the CSV files into `directory`. Node ids are assigned here, so the importer need not map ids."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.event_count = self.pair_count = 0
        self._node_count = 0
        self._file_arguments: list[str] = []
        self._max_line_bytes = 0
        self._has_multiline_field = False

    def write_log(self, event_log: EventLog, marker: dict[str, Any]) -> None:
        """Write `event_log`, and a `Graphrec` node with its counts and the properties in `marker`."""
        with track_progress("Preparing events", event_log.event_count, "events") as update_progress:
            item_nodes = self._write_nodes("Item", event_log.items.to_frame("id"))
            for partition in event_log.iterate_partitions():
                self._check_text(partition)
                user_ids = partition["user"].unique(maintain_order=True)
                properties = pl.DataFrame(
                    build_user_columns(user_ids.to_list()), schema_overrides={"guest": pl.Boolean}
                )
                user_nodes = self._write_nodes("User", properties)
                partition = partition.with_columns(
                    pl.col("user").replace_strict(user_ids, user_nodes),
                    pl.col("item").replace_strict(event_log.items, item_nodes),
                )
                # Sorting makes each user's relationships contiguous on disk, which matches the read order.
                for (passed,), events in partition.sort("user", "order").group_by(
                    "passed", maintain_order=True
                ):
                    self._write_pairs(RELATIONSHIP_TYPES[passed], group_into_pairs(events).drop("passed"))
                self.event_count += partition.height
                update_progress(partition.height)
            self._write_nodes(
                "Graphrec",
                pl.DataFrame([marker | {"order": event_log.event_count, "pairs": self.pair_count}]),
            )
            update_progress(event_log.event_count - self.event_count)

    def get_importer_arguments(self) -> list[str]:
        """Return the importer's arguments for the files written."""
        return [
            "--id-type=actual",
            f"--array-delimiter=U+{ord(LIST_SEPARATOR):04X}",
            f"--read-buffer-size={max(MIN_READ_BUFFER_BYTES, 2 * self._max_line_bytes)}",
            f"--multiline-fields={str(self._has_multiline_field).lower()}",
            "--bad-tolerance=0",
            *self._file_arguments,
        ]

    def _check_text(self, events: pl.DataFrame) -> None:
        text = pl.col("type", "session", "event_id")
        if events.select(pl.any_horizontal(text.str.contains(LIST_SEPARATOR, literal=True).any())).item():
            raise CsvEncodingError

    def _write_nodes(self, label: str, nodes: pl.DataFrame) -> pl.Series:
        node_ids = pl.int_range(self._node_count, self._node_count + nodes.height, eager=True)
        self._node_count += nodes.height
        self._write_file(f"--nodes={label}", nodes.insert_column(0, node_ids.alias(":ID")))
        return node_ids

    def _write_pairs(self, relationship: str, pairs: pl.DataFrame) -> None:
        self.pair_count += pairs.height
        self._write_file(
            f"--relationships={relationship}", pairs.rename({"user": ":START_ID", "item": ":END_ID"})
        )

    def _write_file(self, option: str, rows: pl.DataFrame) -> None:
        rows = rows.select(_encode_column(name, dtype) for name, dtype in rows.schema.items())
        name = f"{len(self._file_arguments)}.csv"
        if pl.String in rows.dtypes:
            text = pl.col(pl.String)
            max_line_bytes, has_multiline_field = rows.select(
                longest=pl.sum_horizontal(text.str.len_bytes().max()),
                multiline=pl.any_horizontal(text.str.contains(r"[\r\n]").any()),
            ).row(0)
            self._max_line_bytes = max(self._max_line_bytes, max_line_bytes)
            self._has_multiline_field |= has_multiline_field
        rows.write_csv(self.directory / name)
        self._file_arguments.append(f"{option}=./{name}")


def _encode_column(name: str, dtype: pl.DataType) -> pl.Expr:
    """Return a column in the importer's format: the header includes the property type, and a list is delimited text."""
    column = pl.col(name)
    if isinstance(dtype, pl.List):
        text = column.cast(pl.List(pl.String)).list.join(LIST_SEPARATOR)
        return text.alias(f"{name}:{_IMPORTER_TYPES[dtype.inner.base_type()]}[]")
    return column if name.startswith(":") else column.alias(f"{name}:{_IMPORTER_TYPES[dtype.base_type()]}")
