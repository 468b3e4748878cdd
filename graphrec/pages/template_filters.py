"""Jinja filters that format numbers, times and values."""

import json
from datetime import datetime
from typing import Any

from markupsafe import Markup

from graphrec.data import times

MISSING_VALUE = "\N{EN DASH}"


def format_number(value: float | None) -> str:
    """Format integers and values from 100 without decimals, and other values to about three significant digits."""
    if value is None or value != value:
        return MISSING_VALUE
    if isinstance(value, int) or abs(value) >= 100 or not value:
        return f"{value:,.0f}"
    return f"{value:#.3g}" if abs(value) >= 1e-4 else f"{value:.1e}"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_date(time: str | int) -> str:
    """Format ISO text or UTC milliseconds as, for example, 5 Mar 2025."""
    parsed_time = datetime.fromisoformat(time if isinstance(time, str) else times.format_timestamp(time))
    return f"{parsed_time.day} {parsed_time:%b %Y}"


def format_datetime(time: str) -> str:
    return f"{format_date(time)}, {time[11:16]} UTC"


def format_value(value: Any) -> str:
    """Format the value of an item field or a model setting."""
    if isinstance(value, dict):
        value = [
            f"{name}: {format_value(entry)}" for name, entry in value.items() if entry not in (None, [], {})
        ]
    if isinstance(value, list):
        return ", ".join(map(format_value, value)) or MISSING_VALUE
    return MISSING_VALUE if value is None else value if isinstance(value, str) else json.dumps(value)


def format_inline_code(text: str) -> Markup:
    """Escape `text`, and wrap each span between backticks in a code element."""
    pieces = enumerate(text.split("`"))
    return Markup().join(
        Markup("<code>{}</code>").format(piece) if index % 2 else piece for index, piece in pieces
    )


def format_schema_type(schema: dict[str, Any]) -> str:
    """Describe the type and limits of a JSON Schema."""
    if options := schema.get("anyOf"):
        return " or ".join(format_schema_type(option) for option in options if option.get("type") != "null")
    if schema.get("type") == "array":
        return f"list of up to {schema['maxItems']:,}"
    if schema.get("maximum", 2**53) < 2**53:
        return f"{schema['minimum']:,.0f} to {schema['maximum']:,.0f}"
    return {"string": "text"}.get(schema["type"], schema["type"])


FILTERS = {
    "number": format_number,
    "counted": format_count,
    "day": format_date,
    "minute": format_datetime,
    "value": format_value,
    "code": format_inline_code,
    "schema_type": format_schema_type,
}
