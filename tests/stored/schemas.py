"""The committed snapshot of every model's stored schema. `python -m tests.stored.schemas` updates it."""

import json
import sys
from pathlib import Path
from typing import get_args, get_origin

import numpy as np
from scipy.sparse import csr_array

from graphrec.models import registry
from graphrec.models.storage.migrations import get_schema_version
from graphrec.models.storage.schema import get_stored_fields

SNAPSHOT_PATH = Path(__file__).with_name("schemas.json")
INSTRUCTIONS = """Users' saved models would stop loading. See "Changing a saved model" in docs/contributing.md.
- For a renamed attribute, keep its stored name: `new_name: Annotated[TYPE, StoredAs("old_name")]`.
- For any other change, append a Migration to graphrec/models/storage/migrations.py.
Then run `python -m tests.stored.schemas`."""


def describe_schema(kind):
    model_class = registry.get_trainable_class(kind)
    fields = get_stored_fields(model_class)
    return {
        "version": get_schema_version(kind),
        "fields": sorted(f"{name}:{_describe_type(field.annotation)}" for name, field in fields.items()),
        "settings": sorted(name for name, _ in model_class.settings_class.iter_fields()),
    }


def _describe_type(annotation):
    """Return how a field is encoded, in terms that do not depend on the project's class names."""
    types = get_args(annotation) or (annotation,)
    if np.ndarray in types:
        return "arrays" if get_origin(annotation) is dict else "array"
    return "sparse" if csr_array in types else "json"


def read_snapshot():
    return json.loads(SNAPSHOT_PATH.read_text("utf-8"))


def find_unversioned_changes(snapshot):
    """Return a message for each model whose schema differs from `snapshot` without a higher version."""
    messages = [
        f"{kind} was removed from the registry." for kind in snapshot if kind not in registry.TRAINABLE_MODELS
    ]
    for kind in filter(snapshot.__contains__, registry.TRAINABLE_MODELS):
        expected, actual = snapshot[kind], describe_schema(kind)
        if actual["version"] < expected["version"]:
            messages.append(f"{kind} lost the migration to version {expected['version']}.")
        for section in ("fields", "settings") if actual["version"] == expected["version"] else ():
            old_names, new_names = set(expected[section]), set(actual[section])
            if old_names != new_names:
                added, removed = sorted(new_names - old_names), sorted(old_names - new_names)
                messages.append(f"{kind} changed its {section} without a migration: {added=}, {removed=}.")
    return messages


def write_snapshot():
    lines = (
        f"{json.dumps(kind)}: {json.dumps(describe_schema(kind))}"
        for kind in sorted(registry.TRAINABLE_MODELS)
    )
    SNAPSHOT_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


def main():
    if messages := find_unversioned_changes(read_snapshot()):
        sys.exit("\n".join([*messages, INSTRUCTIONS]))
    write_snapshot()


if __name__ == "__main__":
    main()
