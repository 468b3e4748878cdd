"""Read a text file, which may be compressed, in blocks of complete lines."""

import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import numpy as np
from xopen import xopen

from graphrec.errors import GraphRecError
from graphrec.readers.batches import MAX_COMPRESSION_RATIO, MAX_LINE_LENGTH, MIN_EXPANDED_SIZE_LIMIT

BLOCK_SIZE = 8_000_000  # characters
MAX_BLOCK_LINES = 500_000
MAX_BLOCK_CELLS = 8_000_000
HEAD_SIZE = 200_000  # characters


class LineReader:
    """Reads and counts the lines of a file. Each returned line ends with a line feed."""

    def __init__(self, file: TextIO, name: str, file_size: int) -> None:
        self._file = file
        self._name = name
        self._file_size = file_size
        self._character_count = 0
        self.line_count = 0

    def read_block(self, size: int = 0, *, split_long_line: bool = False) -> bytes:
        """Return the next `size` characters and the rest of that line as UTF-8, or `b""` at the end of the file.

        A line longer than `MAX_LINE_LENGTH` raises an error, or is split at that length if `split_long_line` is
        true.
        """
        try:
            text = self._file.read(size)
            line_remainder = self._file.readline(MAX_LINE_LENGTH)
        except UnicodeError as error:
            raise GraphRecError(
                f"{self._name} is not {self._file.encoding} text{_format_error_context(error)}.",
                code="invalid_encoding",
                field="encoding",
                hint="Set the file's encoding, such as --encoding cp1252, latin-1 or utf-16.",
            ) from None
        except Exception as error:  # each decompressor has an error class of its own
            raise create_corrupt_file_error(self._name, error) from error
        if len(line_remainder) == MAX_LINE_LENGTH and not split_long_line:
            line_number = self.line_count + text.count("\n") + 1
            message = (
                f"{self._name}, line {line_number}, is over the limit of {MAX_LINE_LENGTH:,} characters."
            )
            raise GraphRecError(message, code="line_too_long")
        self._character_count += len(text) + len(line_remainder)
        check_expanded_size(self._name, self._file_size, self._character_count)
        text = unicodedata.normalize("NFC", text + line_remainder)
        if not self.line_count:
            text = text.removeprefix("\ufeff")
        block = (text + "\n" if text and not text.endswith("\n") else text).encode()
        self.line_count += count_byte(block, "\n")
        return block

    def iter_blocks(self, column_count: int = 1) -> Iterator[tuple[int, bytes]]:
        """Yield each block of lines with the number of its first line, and skip blank lines between blocks.

        Parsing allocates memory for each line and cell, so those counts are bounded as well as the size.
        """
        max_lines = min(MAX_BLOCK_LINES, MAX_BLOCK_CELLS // column_count)
        chunks: list[bytes] = []
        first_line, block_size = self.line_count + 1, 0
        while chunk := self.read_block(min(BLOCK_SIZE, max_lines)):
            if chunks or not chunk.isspace():
                chunks.append(chunk)
                block_size += len(chunk)
            if block_size >= BLOCK_SIZE or self.line_count - first_line >= max_lines:
                block, chunks, block_size = b"".join(chunks), [], 0
                if block:
                    yield first_line, block
            if not chunks:
                first_line = self.line_count + 1
        if chunks:
            yield first_line, b"".join(chunks)


def check_expanded_size(name: str, file_size: int, expanded_size: int) -> None:
    """Raise if a file of `file_size` bytes has expanded beyond `MAX_COMPRESSION_RATIO`."""
    if expanded_size > max(MIN_EXPANDED_SIZE_LIMIT, MAX_COMPRESSION_RATIO * file_size):
        raise GraphRecError(
            f"{name} expands to over {MAX_COMPRESSION_RATIO} times its size of {file_size:,} bytes.",
            code="compression_ratio_exceeded",
            hint="If that is expected, decompress it first.",
        )


def create_corrupt_file_error(name: str, cause: Exception) -> GraphRecError:
    return GraphRecError(
        f"{name} is corrupt or truncated ({cause}).", code="corrupt_file", hint="Copy it again."
    )


def _format_error_context(error: UnicodeError) -> str:
    if not isinstance(error, UnicodeDecodeError):
        return ""
    return f", near {error.object[max(error.start - 20, 0) : error.end + 20]!r}"


def count_byte(block: bytes, character: str) -> int:
    """Count a single-byte `character` in `block`, several times faster than `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord(character)))


@contextmanager
def open_lines(path: Path, name: str, encoding: str) -> Iterator[LineReader]:
    with xopen(path, "rt", encoding=encoding, threads=0) as file:
        yield LineReader(file, name, path.stat().st_size)
