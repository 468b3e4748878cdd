"""Conversion between a model object and its stored settings and fields."""

from contextlib import suppress
from typing import Any

from graphrec.models import registry
from graphrec.models.base import Model
from graphrec.models.storage.schema import get_stored_fields, has_all_settings
from graphrec.models.storage.stored_model import UNSET, IncompatibleModelError, StoredModel


def get_field_values(model: Model) -> dict[str, Any]:
    """Return the saved attributes of `model` by stored name, with UNSET for those that it has not assigned."""
    fields = get_stored_fields(type(model))
    return {name: vars(model).get(fields[name].attribute_name, UNSET) for name in sorted(fields)}


def restore_model(stored: StoredModel) -> Model:
    """Build the model from migrated `stored`. A default never substitutes for a missing setting or field."""
    model_class = registry.get_model_class(stored.kind)
    fields = get_stored_fields(model_class)
    with suppress(ValueError):
        settings = model_class.settings_class.model_validate(stored.settings)
        if stored.fields.keys() == fields.keys() and has_all_settings(settings):
            model = model_class(settings)
            for name, value in stored.fields.items():
                if value is not UNSET:
                    vars(model)[fields[name].attribute_name] = value
            return model
    raise IncompatibleModelError(
        f"The fields or settings of this saved {stored.kind} model do not match schema version "
        f"{stored.schema_version}.",
        hint="Train it again.",
    )
