"""Small compressed files with extreme compression ratios, read in a subprocess under memory and CPU limits."""

import json
import os
import subprocess
import sys
import zipfile

import pytest
from xopen import xopen

from graphrec.errors import GraphRecError

MAX_PEAK_BYTES = 700_000_000
CHUNK_SIZE = 8_000_000

# RLIMIT_DATA stops a regression before it exhausts the machine. It counts reserved pages, so it is above the peak.
READ_SCRIPT = """
import json, resource, sys
from pathlib import Path
resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9, 2 * 10**9))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
from graphrec.errors import GraphRecError
from graphrec.readers.events import read_events
from graphrec.readers.options import SourceOptions
outcomes = []
for path, names in json.loads(sys.argv[1]):
    try:
        [table] = read_events([path], SourceOptions.parse(names=names), Path(path).parent)
        outcomes.append([table.read_summary.row_count, table.read_summary.rejected_count])
    except GraphRecError as error:
        outcomes.append(error.code)
peak_kilobytes = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
print(json.dumps([outcomes, int(peak_kilobytes) * 1024]))
"""
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The limits and VmHWM are Linux's.")

CSV_START = b"user,item\nu,A\n"
JSON_ROW = b'{"user": "u", "item": "A"}\n'


def read_under_limits(sources):
    """Return the row counts or the error code for each (path, names) in `sources`."""
    command = [sys.executable, "-c", READ_SCRIPT, json.dumps([(str(path), names) for path, names in sources])]
    outcomes, peak_bytes = json.loads(
        subprocess.check_output(command, env=os.environ | {"POLARS_MAX_THREADS": "2"})
    )
    assert peak_bytes < MAX_PEAK_BYTES
    return outcomes


def write_repeated(path, prefix, filler, size, suffix=b""):
    """Write `prefix`, `size` bytes of `filler` and `suffix` as concatenated streams, to compress only one chunk."""

    def compress(content):
        with xopen(path, "wb", threads=0, compresslevel=6) as file:
            file.write(content)
        return path.read_bytes()

    chunk = compress(filler * (CHUNK_SIZE // len(filler)))
    path.write_bytes(compress(prefix) + chunk * (size // CHUNK_SIZE) + compress(suffix))
    return path


def test_oversized_line_raises_in_every_format(tmp_path):
    prefixes = {
        "line.jsonl.gz": (b'{"user": "', "compression_ratio_exceeded"),
        "array.json.xz": (b'[{"user": "', "compression_ratio_exceeded"),
        "second.jsonl.zst": (JSON_ROW + b'{"user": "', "line_too_long"),
        "line.csv.bz2": (CSV_START, "line_too_long"),
        "table.parquet.zst": (b"PAR1", "compression_ratio_exceeded"),
    }
    paths = [
        write_repeated(tmp_path / name, prefix, b"x", 2 * 10**9) for name, (prefix, _) in prefixes.items()
    ]
    assert read_under_limits((path, None) for path in paths) == [code for _, code in prefixes.values()]


def test_blank_lines_are_skipped_and_counted_in_line_numbers(tmp_path, load_events):
    wide_start = b"user,item" + b"," * 1990 + b"\nu,A\n"
    cases = [
        ("blank.csv.gz", CSV_START, b"\n", b"u,B\n", None),
        ("blank.csv.zst", CSV_START, b" \r\n", b"u,B\n", None),
        ("wide.csv.gz", wide_start, b"\n", b"u,B\n", None),
        ("sparse.csv.gz", CSV_START, b",,,\n", b"u,B\n", None),
        ("blank.jsonl.gz", JSON_ROW, b"\n", JSON_ROW, None),
        ("blank.txt.gz", b"u A\n", b"\n", b"u B\n", "user,item*"),
    ]
    sources = [
        (write_repeated(tmp_path / name, prefix, filler, 16_000_000, suffix), names)
        for name, prefix, filler, suffix, names in cases
    ]
    assert read_under_limits(sources) == [[2, 0]] * len(cases)
    _, summary = load_events(CSV_START + b"\n" * 2_000_000 + b"u,\n")
    assert summary.first_reject.line == 2_000_003


def test_excessive_blank_lines_raise_in_every_compression_format(tmp_path):
    paths = [
        write_repeated(tmp_path / f"blank.csv.{extension}", CSV_START, b"\n", 10**9)
        for extension in ("gz", "xz", "zst", "bz2")
    ]
    assert read_under_limits((path, None) for path in paths) == ["compression_ratio_exceeded"] * len(paths)


def test_header_with_too_many_separators_raises(tmp_path):
    path = write_repeated(tmp_path / "header.csv.gz", b"user,item", b",", 24_000_000)
    assert read_under_limits([(path, None)]) == ["too_many_columns"]


def test_workbook_over_compression_ratio_limit_raises(tmp_path, load_events):
    with zipfile.ZipFile(path := tmp_path / "log.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", b" " * 40_000_000)
    with pytest.raises(GraphRecError, match="200 times its size"):
        load_events(path)


def test_json_array_on_one_line_may_exceed_the_line_limit(load_events, monkeypatch):
    monkeypatch.setattr("graphrec.readers.formats.text.MAX_LINE_LENGTH", 1_000)
    rows, _ = load_events(json.dumps([{"user": "u", "item": index} for index in range(20_000)]))
    assert len(rows) == 20_000
