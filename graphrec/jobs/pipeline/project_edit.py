"""Save a model's settings in graphrec.toml, preserving the rest of the file and its comments."""

import os
import shutil
import tomllib
from collections.abc import Mapping
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import Comment, InlineTable, Table, Whitespace

from graphrec.errors import GraphRecError, UsageError
from graphrec.jobs.atomic_write import write_atomically
from graphrec.jobs.pipeline.project import flatten_settings, parse_model_entry
from graphrec.jobs.pipeline.project_file import read_toml
from graphrec.jobs.training.fit import Trainable
from graphrec.jobs.training.targets import TARGET_SETTING


def get_validated_settings(model: Trainable, names: Mapping[str, Any]) -> dict[str, Any]:
    """Return the validated JSON values of the model's settings with the dotted `names`."""
    values = model.settings.model_dump(mode="json")
    return {name: reduce(getitem, name.split(".", 1), values) for name in names}


def read_model_settings(path: Path, name: str, kind: str) -> tuple[str, dict[str, Any]]:
    """Return the engine and the settings of model `name` in `path`. Raise if it cannot be saved there."""
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise GraphRecError(
            f"Cannot write {path}.", hint="Check that its directory exists, and its permissions."
        )
    table = read_toml(path).get("models", {}).get(name) if path.exists() else None
    if table is None:
        return "native", {}
    entry = parse_model_entry(path, name, table)
    if entry.model != kind:
        raise UsageError(
            f"In {path}, {name} is a {entry.model} model.", hint="Choose another name with --as."
        )
    return entry.engine, entry.settings


def save_model_settings(path: Path, name: str, kind: str, engine: str, settings: Mapping[str, Any]) -> None:
    """Replace the settings of `[models.NAME]` with `settings`. Its seed and threads are kept."""
    old_engine, old_settings = read_model_settings(path, name, kind)
    new_settings = {key: "none" if value is None else value for key, value in settings.items()}
    entry_keys = ({"model": kind} if name != kind else {}) | (
        {"engine": engine} if engine != old_engine else {}
    )
    text = path.read_bytes().decode("utf-8-sig") if path.exists() else ""
    document: Any = tomlkit.parse(text.replace("\r\n", "\n"))
    models = document.setdefault("models", tomlkit.table(is_super_table=True))
    if name not in models:
        models[name] = tomlkit.inline_table() if isinstance(models, InlineTable) else tomlkit.table()
    _update_table(document["models"][name], old_settings, entry_keys | new_settings)
    edited_text = tomlkit.dumps(document)
    if not _verify_edit(edited_text, path, name, new_settings):
        raise GraphRecError(
            f"Cannot edit {name} in the current layout of {path}.",
            hint=f"Define it in a [models.{name}] table: {new_settings}",
        )
    with write_atomically(path) as temporary_path:  # a full disk must not leave a truncated file
        temporary_path.write_text(edited_text, "utf-8", newline="\r\n" if "\r\n" in text else "\n")
        if path.exists():
            shutil.copymode(path, temporary_path)


def _update_table(table: Any, old_settings: Mapping[str, Any], new_settings: Mapping[str, Any]) -> None:
    trailing_trivia = _pop_trailing_trivia(table)
    for key in old_settings.keys() - new_settings.keys():
        parent_table, leaf_key = _find_parent_table(table, key)
        del parent_table[leaf_key]
    for key, value in new_settings.items():
        if old_settings.get(key) != value:
            parent_table, leaf_key = _find_parent_table(table, key)
            # tomlkit writes a dotted key correctly only under a table header. `run` reads a quoted key the same
            # way.
            use_dotted_key = parent_table is table and leaf_key not in table and isinstance(table, Table)
            parent_table[tomlkit.key(leaf_key.split(".", 1)) if use_dotted_key else leaf_key] = (
                _to_toml_value(value)
            )
    for trivia in trailing_trivia:
        table.add(trivia)


def _verify_edit(text: str, path: Path, name: str, settings: Mapping[str, Any]) -> bool:
    """Return whether `text` parses back to `settings`, so that a faulty edit never replaces the file."""
    try:
        return parse_model_entry(
            path, name, tomllib.loads(text)["models"][name]
        ).settings == flatten_settings(settings)
    except (ValueError, KeyError):
        return False


def _find_parent_table(table: Any, key: str) -> tuple[Any, str]:
    """Return the table that contains the setting `key`, and its key within that table."""
    if key == TARGET_SETTING and "target" in table:
        return table, "target"
    group, dot, inner_key = key.partition(".")
    return (table[group], inner_key) if dot and key not in table and group in table else (table, key)


def _pop_trailing_trivia(table: Any) -> list[Any]:
    """Remove and return the comments and whitespace after the table's last key, which belong to the next table."""
    body, tail = table.value.body if isinstance(table, Table) else [], []
    while body and isinstance(body[-1][1], Comment | Whitespace):
        tail.append(body.pop()[1])
    return tail[::-1]


def _to_toml_value(value: Any) -> Any:
    if isinstance(value, dict):
        inline = tomlkit.inline_table()
        inline.update(value)
        return inline
    return value
