import pytest

from graphrec.readers.catalog import read_catalog
from graphrec.readers.events import read_events
from graphrec.readers.links import read_links
from graphrec.readers.options import SourceOptions
from graphrec.readers.tables import EVENT_SCHEMA


@pytest.fixture
def write_source(tmp_path):
    """Return a function that writes text or bytes to a file, and returns any other source unchanged."""

    def write_file(content, name="source.csv"):
        if not isinstance(content, str | bytes):
            return content
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


@pytest.fixture
def load_events(write_source, tmp_path):
    """Return a function that reads a source and returns its events and its `ReadSummary`."""

    def read_source(content, **options):
        [table] = read_events([write_source(content)], SourceOptions.parse(**options), tmp_path)
        rows = table.rows.collect()
        summary = table.read_summary
        assert rows.schema == EVENT_SCHEMA
        assert summary.row_count == len(rows) + summary.filtered_count + len(summary.rejects.collect())
        return rows, summary

    return read_source


@pytest.fixture
def parse_catalog(write_source, tmp_path):
    def read_source(content, role="item", known_kinds=(), **options):
        return read_catalog(
            write_source(content), role, SourceOptions.parse(**options), tmp_path, known_kinds
        )

    return read_source


@pytest.fixture
def parse_links(write_source, tmp_path):
    return lambda content, **options: read_links(
        write_source(content), SourceOptions.parse(**options), tmp_path
    )


@pytest.fixture
def small_blocks(monkeypatch):
    """Use one block per line and spill after two rows, to exercise the code paths of large files."""
    monkeypatch.setattr("graphrec.readers.formats.text.BLOCK_SIZE", 1)
    monkeypatch.setattr("graphrec.readers.spill_buffer.MAX_IN_MEMORY_ROWS", 2)
