"""One change to the stored schema of some models, and how it transforms saved settings and fields."""

import re
from collections.abc import Callable, Collection, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from graphrec.models.storage.stored_model import UNSET

# Composites whose settings override those of members: under `each.MEMBER`, and under the member's kind.
_ENSEMBLE_KINDS = ("blend", "ranker")
_NAMED_MEMBER_KINDS = {"search-ranker": ("listing", "types")}


@dataclass(frozen=True)
class Migration:
    """Setting names are dotted, as `events.gap`. Field names are stored names."""

    version: int  # the schema version that the affected models have afterwards
    kinds: Collection[str]  # registry names
    # Each value reproduces the behavior from before the setting existed, whatever its default is.
    added_settings: Mapping[str, Any] = field(default_factory=dict)
    renamed_settings: Mapping[str, str] = field(default_factory=dict)
    removed_settings: Collection[str] = ()
    # Field -> old name -> new name, for the keys of a dict (such as a torch state dict), the keys of each dict in
    # a list, and the strings in a list. A name matches whole dot-separated components.
    renamed_keys: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    # Edits the fields in place, after `renamed_keys`. Arrays may be memory-mapped: replace them, do not write.
    edit_fields: Callable[[dict[str, Any]], None] | None = None

    def affects(self, kind: str) -> bool:
        if kind in self.kinds:
            return True
        member_kinds = self.kinds if kind in _ENSEMBLE_KINDS else _NAMED_MEMBER_KINDS.get(kind, ())
        changes_overrides = bool(self.renamed_settings or self.removed_settings)
        return changes_overrides and any(member_kind in self.kinds for member_kind in member_kinds)

    def migrate_settings(self, kind: str, settings: dict[str, Any], *, is_partial: bool) -> dict[str, Any]:
        """Return migrated `settings`. With `is_partial` they are only those that a user gave, so none is added."""
        settings = deepcopy(settings)
        if kind in self.kinds:
            self._rename_and_remove(settings, "")
            for name, value in () if is_partial else self.added_settings.items():
                _set_setting(settings, name, deepcopy(value))
        if kind in _ENSEMBLE_KINDS:
            overrides = settings.get("each", {})
            for member in sorted({key.partition(".")[0] for key in overrides}):
                if member.partition("@")[0] in self.kinds:
                    self._rename_and_remove(overrides, f"{member}.")
        for member_kind in _NAMED_MEMBER_KINDS.get(kind, ()):
            if member_kind in self.kinds:
                self._rename_and_remove(settings.get(member_kind, {}), "")
        return settings

    def migrate_fields(self, kind: str, fields: dict[str, Any]) -> None:
        if kind not in self.kinds:
            return
        for name, new_keys in self.renamed_keys.items():
            if fields[name] is not UNSET:
                fields[name] = _rename_keys(fields[name], new_keys)
        if self.edit_fields:
            self.edit_fields(fields)

    def _rename_and_remove(self, settings: dict[str, Any], prefix: str) -> None:
        for name in self.removed_settings:
            _pop_setting(settings, prefix + name)
        values = {new: _pop_setting(settings, prefix + old) for old, new in self.renamed_settings.items()}
        for name, value in values.items():
            if value is not UNSET:
                _set_setting(settings, prefix + name, value)


def _find_group(settings: dict[str, Any], name: str) -> tuple[dict[str, Any], str]:
    """Return the dict and key for a dotted `name`. Overrides may be flat, nested or a mixture."""
    for key, value in settings.items():
        if isinstance(value, dict) and name.startswith(f"{key}."):
            return _find_group(value, name.removeprefix(f"{key}."))
    return settings, name


def _pop_setting(settings: dict[str, Any], name: str) -> Any:
    group, key = _find_group(settings, name)
    return group.pop(key, UNSET)


def _set_setting(settings: dict[str, Any], name: str, value: Any) -> None:
    group, key = _find_group(settings, name)
    group[key] = value


def _rename_keys(value: Any, new_keys: Mapping[str, str]) -> Any:
    if isinstance(value, list):
        return [_rename_keys(element, new_keys) for element in value]
    if isinstance(value, dict):
        return {_rename_keys(key, new_keys): element for key, element in value.items()}
    alternatives = "|".join(map(re.escape, sorted(new_keys, key=len, reverse=True)))
    return re.sub(rf"(?<![^.])(?:{alternatives})(?![^.])", lambda match: new_keys[match[0]], value)
