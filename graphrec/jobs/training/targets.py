"""The `target` option of `train`, `evaluate` and `tune`, which is short for the setting `events.target`."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from graphrec.errors import UsageError
from graphrec.jobs.training.fit import Trainable
from graphrec.store.driver import Store
from graphrec.store.model_registry import versions

logger = logging.getLogger(__name__)

TARGET_SETTING = "events.target"


def add_target_setting(settings: Mapping[str, Any], target: str | Sequence[str] | None) -> dict[str, Any]:
    if target is None:
        return dict(settings)
    if TARGET_SETTING in settings:
        raise UsageError(f"Specify target or {TARGET_SETTING}, not both.", field="target")
    return {**settings, TARGET_SETTING: target}


def keep_live_target(store: Store, name: str, model: Trainable) -> Trainable:
    """Return `model` with the target of the live version of `name`, unless its settings specify a target or none."""
    if "target" in model.settings.events.model_fields_set:
        return model
    for version in versions.list_models(store):
        if version["model"] == name and (target := version.get("target")):
            logger.info(f"{name} keeps its target, {','.join(target)}. --target none removes it.")
            return replace_target(model, target)
    return model


def find_common_target(models: Mapping[str, Trainable]) -> tuple[str, ...] | None:
    """Return the target of those `models` that have one. Raise if they differ, as one test cannot compare them."""
    names_by_target = {
        tuple(sorted(model.settings.events.target)): name
        for name, model in models.items()
        if model.settings.events.target
    }
    if len(names_by_target) > 1:
        descriptions = (f"{name} has {','.join(target)}" for target, name in names_by_target.items())
        raise UsageError(
            f"The models have different targets: {', and '.join(descriptions)}.",
            code="conflicting_targets",
            field="target",
            hint="Choose one with --target.",
        )
    return next(iter(names_by_target), None)


def replace_target(model: Trainable, target: Sequence[str]) -> Trainable:
    """Return an unfitted copy of `model` with `target`."""
    settings = model.settings.model_dump(exclude_unset=True) | {TARGET_SETTING: target}
    return type(model)(model.settings_class.parse(settings))  # type: ignore[arg-type]
