"""Write a commented graphrec.toml from what the readers infer about a set of files."""

import os
import tempfile
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import tomlkit

from graphrec.errors import GraphRecError, UsageError
from graphrec.jobs.ingest.report import describe_reading
from graphrec.jobs.pipeline.project import SOURCE_KINDS
from graphrec.readers.formats.sources import expand_patterns
from graphrec.readers.inference.source_kind import infer_source_kind
from graphrec.readers.ingest_sources import read_ingest_sources
from graphrec.readers.options import SourceOptions

COMMENT_WIDTH = 100
HEADER = """\
# `graphrec run` loads these sources in order, and then trains these models.
# Paths are relative to this file. A pattern such as "logs/*.csv" also matches later files.
# A source takes the options of `graphrec ingest` as keys.
"""
MODELS = """\
# auto selects and combines models by validation. `graphrec models` lists the others.
[models.auto]
"""


def create_project_file(
    path: Path, files: Sequence[str], files_by_kind: Mapping[str, Sequence[str]], options: SourceOptions
) -> dict[str, Any]:
    """Write `path`, which must not exist, and return it as `file`, with a description of each of its `sources`.

    The kind of each of `files` is inferred. `options` apply to the events, or to the only file.
    """
    if os.path.lexists(path):
        raise GraphRecError(
            f"{path} already exists.", code="file_exists", hint="Remove it, or select another with --output."
        )
    with tempfile.TemporaryDirectory(prefix="graphrec-", ignore_cleanup_errors=True) as directory:
        patterns = _group_by_kind(files, files_by_kind, options, Path(directory))
        entries = list(_read_entries(patterns, options, Path(directory)))
    entries.sort(key=lambda entry: SOURCE_KINDS.index(entry.kind))
    text = "\n".join([HEADER, *(entry.format_table(path.parent) for entry in entries), MODELS])
    with path.open("x", encoding="utf-8") as file:
        file.write(text)
    return {"file": str(path), "sources": [source for entry in entries for source in entry.sources]}


class _SourceEntry:
    """One `[[sources]]` table: a file or a pattern, and how each of its files was read."""

    def __init__(self, kind: str, pattern: str, options: SourceOptions, tables: Sequence[Any]) -> None:
        self.kind, self._pattern, self._options = kind, pattern, options
        self.sources = describe_reading({kind: tables})["sources"]
        self._notes = tables[0].read_summary.notes

    def format_table(self, project_directory: Path) -> str:
        pattern = Path(self._pattern).expanduser()
        pattern = pattern if pattern.is_absolute() else Path(os.path.relpath(pattern, project_directory))
        keys = {self.kind: pattern.as_posix(), **self._options.model_dump(mode="json", exclude_defaults=True)}
        # A detected `event_id` is checked at each load, which an explicit one is not.
        roles = {
            role: column
            for role, column in self.sources[0]["roles"].items()
            if role != "event_id" and all(source["roles"].get(role) == column for source in self.sources)
        } | keys.pop("column", {})
        lines = [*self._format_comments(), "[[sources]]"]
        for name, value in (keys | {"column": roles}).items():
            entries = value.items() if isinstance(value, dict) else [(None, value)]
            lines += (
                f"{tomlkit.key([name, key] if key else name).as_string()} = {tomlkit.item(entry).as_string()}"
                for key, entry in entries
            )
        return "\n".join(lines) + "\n"

    def _format_comments(self) -> Iterator[str]:
        first_source = self.sources[0]
        unused_columns = ", ".join(first_source["unused_columns"])
        types = [row for source in self.sources for row in source.get("types", ()) if row["type"]]
        type_names = {
            heading: ", ".join(dict.fromkeys(row["type"] for row in types if row["passed"] == is_passed))
            for heading, is_passed in (("Types that are interest", False), ("Types that are passed", True))
        }
        comments = [
            *(f"{heading}: {names}" for heading, names in type_names.items() if names),
            *([f"Unused columns: {unused_columns}"] if unused_columns else []),
            *self._notes,
            *(f"Warning: {warning}" for warning in first_source["warnings"]),
        ]
        for comment in comments:
            # A line break in a column's name would end the comment.
            text = "".join(character if character.isprintable() else " " for character in comment)
            yield from textwrap.wrap(text, COMMENT_WIDTH, initial_indent="# ", subsequent_indent="#   ")


def _group_by_kind(
    files: Sequence[str],
    files_by_kind: Mapping[str, Sequence[str]],
    options: SourceOptions,
    scratch_directory: Path,
) -> dict[str, list[str]]:
    patterns = {kind: list(files_by_kind.get(kind, ())) for kind in SOURCE_KINDS}
    all_patterns = [*files, *(pattern for group in patterns.values() for pattern in group)]
    if not all_patterns or "-" in all_patterns:
        raise UsageError("A project needs at least one file, and cannot read standard input.", field="files")
    for pattern in files:
        file_options = options if pattern == files[0] else SourceOptions()
        kind = infer_source_kind(expand_patterns([pattern])[0], file_options, scratch_directory)
        patterns[kind].append(pattern)
    return patterns


def _read_entries(
    patterns: Mapping[str, Sequence[str]], options: SourceOptions, scratch_directory: Path
) -> Iterator[_SourceEntry]:
    """Read the files in calls of at most one of each kind, so that the first catalogs are joined to the events."""
    for index in range(max(map(len, patterns.values()))):
        group = {kind: names[index] for kind, names in patterns.items() if index < len(names)}
        has_options = "events" in group or not patterns["events"]
        group_options = options if has_options else SourceOptions()
        events, items, users, links = map(group.get, SOURCE_KINDS)
        tables = read_ingest_sources(events, items, users, links, group_options, scratch_directory)
        if events and not patterns["items"] and (columns := tables["events"][0].suggested_item_columns):
            group_options = group_options.model_copy(update={"item_columns": tuple(columns)})
            tables = read_ingest_sources(events, items, users, links, group_options, scratch_directory)
        for kind, pattern in group.items():
            is_first_kind = kind == next(iter(group))
            yield _SourceEntry(
                kind, pattern, group_options if is_first_kind else SourceOptions(), tables[kind]
            )
