"""The stored schema of a model class: the names under which its attributes and settings are saved."""

import inspect
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, NamedTuple, get_args, get_origin

from graphrec.models.base import Model
from graphrec.models.settings import SettingsGroup


@dataclass(frozen=True)
class StoredAs:
    """Keeps the stored name of a renamed attribute: `new_name: Annotated[np.ndarray, StoredAs("old_name")]`."""

    name: str


class StoredField(NamedTuple):
    attribute_name: str
    annotation: Any


def get_stored_fields(model_class: type[Model]) -> dict[str, StoredField]:
    """Return the public instance attributes that the class and its bases annotate, by stored name."""
    annotations: dict[str, Any] = {}
    stored_names: dict[str, str] = {}
    for cls in reversed(model_class.__mro__):
        for name, annotation in inspect.get_annotations(cls).items():
            if get_origin(annotation) is Annotated:
                annotation, *metadata = get_args(annotation)
                stored_names.update((name, item.name) for item in metadata if isinstance(item, StoredAs))
            annotations[name] = annotation
    class_variables = inspect.get_annotations(Model)
    return {
        stored_names.get(name, name): StoredField(name, annotation)
        for name, annotation in annotations.items()
        if get_origin(annotation) is not ClassVar and not name.startswith("_") and name not in class_variables
    }


def has_all_settings(settings: SettingsGroup) -> bool:
    """Return whether every setting, in nested groups too, was given explicitly rather than by default."""
    groups = (value for value in vars(settings).values() if isinstance(value, SettingsGroup))
    is_complete = settings.model_fields_set == type(settings).model_fields.keys()
    return is_complete and all(map(has_all_settings, groups))
