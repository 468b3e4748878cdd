"""Format how sources were read: their roles, unused columns and event types."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from graphrec.cli.output import format_cell

MAX_PRINTED_COLUMNS = 30


def format_readings(sources: list[dict[str, Any]]) -> Iterator[str]:
    """Yield a paragraph for each run of sources that were read alike, such as the files of one pattern."""
    for (holds, role_lines), group in groupby(
        sources, lambda source: (source["holds"], format_roles(source))
    ):
        first, *others = group
        other_files = f" and {len(others):,} more" if others else ""
        lines = [f"{first['source']}{other_files} ({holds})", *role_lines]
        types = [row for source in (first, *others) for row in source.get("types", ())]
        yield "\n".join(map(format_cell, [*lines, *_format_event_types(types)]))


def format_roles(source: dict[str, Any]) -> list[str]:
    lines = ["Roles: " + ", ".join(f"{role}={column}" for role, column in source["roles"].items())]
    if columns := source["unused_columns"]:
        omitted_count = len(columns) - MAX_PRINTED_COLUMNS
        remainder = f" and {omitted_count:,} more" if omitted_count > 0 else ""
        lines.append(f"Unused columns: {', '.join(columns[:MAX_PRINTED_COLUMNS])}{remainder}")
    return lines


def _format_event_types(types: list[dict[str, Any]]) -> Iterator[str]:
    for heading, is_passed in (("Interest", False), ("Passed", True)):
        counts: Counter[str] = Counter()
        for row in types:
            if row["passed"] == is_passed:
                counts[row["type"] or "no type"] += row["events"]
        if counts:
            yield f"{heading}: " + ", ".join(f"{name} ({count:,})" for name, count in counts.most_common())
