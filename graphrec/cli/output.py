"""Output formatting: JSON or aligned plain-text tables on stdout, and diagnostics on stderr."""

import json
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import click

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def print_output(as_json: bool, payload: Any, text: str) -> None:
    """Print `payload` as JSON if `as_json`, otherwise print `text`."""
    if as_json:
        # JSON cannot represent NaN or infinity, so they become null.
        finite_payload = json.loads(json.dumps(payload, default=str), parse_constant=lambda _: None)
        click.echo(json.dumps(finite_payload, indent=2))
    elif text:
        click.echo(text)


def print_diagnostic(*lines: str) -> None:
    """Print `lines` to `sys.stderr`. While a progress bar is active, that is rich's proxy, which prints above it."""
    click.echo("\n".join(map(format_cell, lines)), file=sys.stderr)


def format_table(rows: Sequence[Mapping[str, Any]], columns: Sequence[str] | None = None) -> str:
    """Format `rows` under a header. Numeric columns are right-aligned, and all-null columns are omitted."""
    names = columns or list(dict.fromkeys(name for row in rows for name in row))
    formatted_columns = []
    for name in names:
        values = [row.get(name) for row in rows]
        if non_null_values := [value for value in values if value is not None]:
            decimals = _choose_decimal_places(
                [value for value in non_null_values if isinstance(value, float)]
            )
            cells = [format_cell(name), *(format_cell(value, decimals) for value in values)]
            is_numeric = all(type(value) in (int, float) for value in non_null_values)
            width = max(map(len, cells))
            formatted_columns.append(
                [text.rjust(width) if is_numeric else text.ljust(width) for text in cells]
            )
    return "\n".join("  ".join(line).rstrip() for line in zip(*formatted_columns, strict=True))


def _choose_decimal_places(numbers: list[float]) -> int:
    """Return the fewest decimal places that represent `numbers` exactly: at most 4, or 6 if all are below 0.01."""
    max_decimals = 6 if max(map(abs, numbers), default=1) < 0.01 else 4
    return next(
        (
            decimals
            for decimals in range(max_decimals)
            if all(round(number, decimals) == number for number in numbers)
        ),
        max_decimals,
    )


def format_cell(value: Any, decimals: int | None = None) -> str:
    """Format `value` on one line. Control characters become spaces, to prevent terminal escape injection."""
    if value is None:
        return ""
    if isinstance(value, float) and decimals is not None:
        return f"{value:.{decimals}f}"
    if isinstance(value, list | tuple) and all(isinstance(element, str) for element in value):
        value = ", ".join(value)
    return _CONTROL_CHARACTERS.sub(" ", str(value))
