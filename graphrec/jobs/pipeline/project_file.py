"""Parse graphrec.toml, and check its top-level keys."""

import tomllib
from pathlib import Path
from typing import Any

from graphrec.errors import GraphRecError, UsageError, format_unknown_name_error

TOP_LEVEL_KEYS = ("schedule", "sources", "models", "write_back")
LAYOUT_MESSAGE = "needs a [[sources]] table for each source and a [models.NAME] for each model."


def read_toml(path: Path) -> dict[str, Any]:
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise GraphRecError(
            f"Cannot read {path}: {error.strerror}.", hint="`graphrec run --help` shows an example file."
        ) from error
    except ValueError as error:
        raise UsageError(f"{path} is not TOML in UTF-8: {error}.") from error
    if unknown_tables := document.keys() - set(TOP_LEVEL_KEYS):
        name = min(unknown_tables)
        raise UsageError(f"{path}: {format_unknown_name_error('table', name, TOP_LEVEL_KEYS)}")
    if not isinstance(document.get("sources", []), list) or not isinstance(document.get("models", {}), dict):
        raise UsageError(f"{path} {LAYOUT_MESSAGE}")
    return document
