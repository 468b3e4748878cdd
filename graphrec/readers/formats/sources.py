"""Open a path, glob pattern, standard input or in-memory object, detecting its format."""

import glob
import os
import shutil
import sys
from collections.abc import Iterable, Mapping, Set
from pathlib import Path
from typing import Any

from xopen import xopen

from graphrec.errors import GraphRecError, UsageError
from graphrec.readers.batches import RecordStream, RowSource
from graphrec.readers.formats.delimited import open_delimited
from graphrec.readers.formats.frames import open_frame, open_parquet, open_records
from graphrec.readers.formats.json_files import open_json
from graphrec.readers.formats.objects import convert_to_frame
from graphrec.readers.formats.text import BLOCK_SIZE, check_expanded_size, create_corrupt_file_error
from graphrec.readers.formats.workbooks import open_workbook
from graphrec.readers.options import SourceOptions

COMPRESSION_SUFFIXES = {".gz", ".xz", ".zst", ".bz2"}


def expand_patterns(sources: Iterable[Any]) -> list[Any]:
    """Replace each glob pattern in `sources` with the matching files, sorted by name."""
    sources = list(sources)
    if sources and all(isinstance(source, Mapping) for source in sources):
        return [sources]  # a list of rows, not of sources
    expanded = []
    for source in sources:
        if not isinstance(source, str | os.PathLike) or source == "-":
            expanded.append(source)
            continue
        path = Path(source).expanduser()
        if path.is_dir():
            raise UsageError(
                f"{source} is a directory.",
                hint=f"Select its files with a glob pattern, such as '{path}/*.csv'.",
            )
        # `Path.glob` takes no absolute pattern.
        matches = [str(path)] if path.exists() else sorted(glob.glob(str(path), recursive=True))  # noqa: PTH207
        if not (files := [match for match in matches if not Path(match).is_dir()]):
            raise GraphRecError(f"There is no file {source}.", code="file_not_found", hint="Check the path.")
        expanded += files
    return expanded


def resolve_single_source(source: Any, source_type: str) -> Any:
    """Return the single source that `source` expands to, and raise if it matches several files."""
    first, *others = expand_patterns([source])
    if others:
        raise UsageError(
            f"{source} matches {len(others) + 1} files.", hint=f"Load {source_type} one file at a time."
        )
    return first


def open_source(
    source: Any,
    options: SourceOptions,
    expected_keys: Set[str],
    scratch_directory: Path,
    *,
    is_event_log: bool,
) -> RowSource:
    """Open `source`, detecting its format from its content. `expected_keys` are normalized names that identify a
    header.
    """
    if isinstance(source, RowSource):
        return source
    if isinstance(source, RecordStream):
        return open_records(source, scratch_directory)
    if not isinstance(source, str):
        return open_frame(convert_to_frame(source), "the frame", scratch_directory)
    name = "standard input" if source == "-" else source
    path = Path(source)
    try:
        if source == "-" or not path.is_file():  # a pipe can be read only once
            path = scratch_directory / "piped"
            with (
                path.open("wb") as output_file,
                sys.stdin.buffer if source == "-" else Path(source).open("rb") as pipe,
            ):
                shutil.copyfileobj(pipe, output_file)
        path.open("rb").close()
    except OSError as error:
        raise GraphRecError(f"Cannot read {name}: {error.strerror}.") from error
    try:
        with xopen(path, "rb", threads=0) as file:
            head_bytes = file.read(4096)
    except Exception as error:  # each decompressor has an error class of its own
        raise create_corrupt_file_error(name, error) from error

    if head_bytes.startswith(b"PAR1"):
        return open_parquet(_decompress_file(path, name, scratch_directory), name, scratch_directory)
    if head_bytes.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        if path.suffix.lower() == ".zip":
            raise GraphRecError(f"{name} is a zip archive.", hint="Extract it, and pass the extracted files.")
        return open_workbook(_decompress_file(path, name, scratch_directory), name, options, expected_keys)
    head_text = head_bytes.decode(options.encoding, "ignore").lstrip("\ufeff \t\r\n")
    json_suffixes = {".json", ".jsonl", ".ndjson"} & {suffix.lower() for suffix in path.suffixes[-2:]}
    if head_text and (json_suffixes or "".join(head_text[:100].split()).startswith(('{"', "[{"))):
        return open_json(path, name, options, scratch_directory, is_event_log=is_event_log)
    return open_delimited(path, name, options, expected_keys)


def _decompress_file(path: Path, name: str, scratch_directory: Path) -> Path:
    if path.suffix.lower() not in COMPRESSION_SUFFIXES:
        return path
    with (
        xopen(path, "rb", threads=0) as compressed_file,
        (scratch_directory / "unpacked").open("wb") as output_file,
    ):
        while True:
            try:
                block = compressed_file.read(BLOCK_SIZE)
            except Exception as error:  # each decompressor has an error class of its own
                raise create_corrupt_file_error(name, error) from error
            if not block:
                break
            output_file.write(block)
            check_expanded_size(name, path.stat().st_size, output_file.tell())
    return scratch_directory / "unpacked"
