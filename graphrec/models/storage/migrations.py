"""Every change to a model's stored schema, oldest first. docs/contributing.md explains how to add one.

A released migration is never edited or removed. A model's schema version is that of the last one that affects it.
"""

import re
from typing import Any

from graphrec.models import registry
from graphrec.models.storage.migration import Migration
from graphrec.models.storage.stored_model import (
    FIRST_SCHEMA_VERSION,
    UNSET,
    IncompatibleModelError,
    StoredModel,
)

_TYPE_RULE_KEYS = {"labels": "item_spans", "personal": "user_spans", "tastes": "preference_columns"}
_ITEM_FEATURE_NAMES = {
    "audience": "mean_user_activity",
    "lateness": "mean_history_position",
    "last stop": "last_item_rate",
    "item age": "item_age",
    "silence": "time_since_last_event",
    "short heat": "short_decayed_popularity",
    "heat": "decayed_popularity",
    "long heat": "long_decayed_popularity",
    "short trend": "short_trend",
    "long trend": "long_trend",
    "repeats": "repeat_rate",
    "value": "mean_value",
    "passed": "passed_rate",
    "conversion": "conversion_rate",
}
_MLP_KEYS = {
    "centres": "feature_means",
    "scales": "feature_scales",
    "inner": "hidden_weights",
    "offsets": "hidden_biases",
    "outer": "output_weights",
}
_TRANSFORMER_KEYS = {
    "attend": "qkv_projection",
    "join": "output_projection",
    "feed": "feed_forward",
    "start": "input_norm",
    "end": "output_norm",
}
_INPUT_KEYS = {"inputs": "input_embedding"}
_ATTENTION_KEYS = {"now": "query_projection", "then": "key_projection"}
_STATE_DICT_KEYS = {
    "sasrec": _TRANSFORMER_KEYS,
    "bert4rec": _TRANSFORMER_KEYS | {"blank": "mask_embedding", "mix": "head_projection"},
    "caser": _INPUT_KEYS,
    "dmf": _INPUT_KEYS,
    "mult-vae": _INPUT_KEYS | {"offset": "hidden_bias"},
    "mkr": _INPUT_KEYS | {"user": "user_mlp"},
    "cmn": _INPUT_KEYS
    | {"members": "group_counts", "own": "product_projection", "others": "memory_projection"},
    "narm": _ATTENTION_KEYS,
    "sr-gnn": _ATTENTION_KEYS | {"inward": "incoming_projection", "outward": "outgoing_projection"},
    "attrec": {
        "tastes": "long_term_inputs",
        "points": "long_term_outputs",
        "times": "position_embedding",
        "project": "projection",
    },
    "rum": {"tastes": "long_term_embedding"},
    "din": {"click": "mlp"},
    "dkn": {"click": "mlp"},
    "dien": {"click": "mlp", "from_input": "input_gates", "from_state": "state_gates"},
    "nais": {"free": "attention_logits"},
}


def _rename_type_rules(fields: dict[str, Any]) -> None:
    """Rename only the top-level keys: the nested ones are users' attribute names."""
    fields["rules"] = {_TYPE_RULE_KEYS.get(key, key): value for key, value in fields["rules"].items()}


def _rename_item_features(fields: dict[str, Any]) -> None:
    if fields["fact_names"] is not UNSET:
        fields["fact_names"] = [
            _ITEM_FEATURE_NAMES.get(name) or re.sub(r"^field ", "item.", name)
            for name in fields["fact_names"]
        ]


def _rename_search_features(fields: dict[str, Any]) -> None:
    fields["roles"] = {
        "all_types" if key == "known" else key: value for key, value in fields["roles"].items()
    }
    replacements = {
        r"^place$": "position",
        r"^own_": "user_item_",
        r"^(item\..*)_vs_usual$": r"\1_vs_history",
    }
    for pattern, replacement in replacements.items():
        fields["features"] = [re.sub(pattern, replacement, name) for name in fields["features"]]


MIGRATIONS: list[Migration] = [
    Migration(2, ("types",), edit_fields=lambda fields: fields.update(user_attribute_buckets=None)),
    Migration(
        3,
        (
            *("markov", "fpmc", "transrec", "session-knn", "nais", "sasrec", "gru4rec", "bert4rec", "caser"),
            *("narm", "sr-gnn", "rum", "mult-vae", "svae", "din", "dien", "attrec", "dmf", "cmn"),
            *("ripplenet", "mkr", "dkn"),
        ),
        edit_fields=lambda fields: fields.update(predicts_repeats=True),
    ),
    Migration(4, ("types",), edit_fields=_rename_type_rules),
    Migration(5, ("ranker",), renamed_keys={"net": _MLP_KEYS}, edit_fields=_rename_item_features),
    Migration(6, ("search-ranker",), edit_fields=_rename_search_features),
    *(
        Migration(version, (kind,), renamed_keys={"weights": keys})
        for version, (kind, keys) in enumerate(_STATE_DICT_KEYS.items(), 7)
    ),  # versions 7 to 21
    Migration(
        22,
        tuple(registry.TRAINABLE_MODELS),
        added_settings={"events.target": None, "events.low_rating": None},
    ),
    Migration(
        23,
        ("content",),
        added_settings={"recency": 0, "dim": 0},
        edit_fields=lambda fields: fields.update(content_arrays={}),
    ),
    Migration(
        24,
        ("blend", "ranker"),
        added_settings={"learn_repeats": False},
        edit_fields=lambda fields: fields.update(cold_items=UNSET, cold_start_parameters=UNSET),
    ),
    Migration(25, ("ges", "eges"), edit_fields=lambda fields: fields.update(content_arrays={})),
]


def get_schema_version(kind: str) -> int:
    versions = (migration.version for migration in MIGRATIONS if migration.affects(kind))
    return max(versions, default=FIRST_SCHEMA_VERSION)


def get_latest_version() -> int:
    """Return the highest schema version of any model."""
    return max((migration.version for migration in MIGRATIONS), default=FIRST_SCHEMA_VERSION)


def check_supported(kind: str, schema_version: int) -> None:
    """Raise `IncompatibleModelError` if a newer release saved the model."""
    if kind not in registry.TRAINABLE_MODELS or schema_version > get_schema_version(kind):
        raise IncompatibleModelError(
            f"This {kind} model (schema version {schema_version}) was saved by a newer release of graphrec.",
            code="model_from_newer_release",
            hint="Upgrade graphrec, or train the model again with this release.",
        )


def migrate_model(model: StoredModel) -> None:
    """Bring `model` and its members to their current schema versions, in place."""
    for stored in model.iter_models():
        check_supported(stored.kind, stored.schema_version)
        stored.settings = migrate_settings(stored.kind, stored.schema_version, stored.settings)
        for migration in _get_pending_migrations(stored.kind, stored.schema_version):
            migration.migrate_fields(stored.kind, stored.fields)
        stored.schema_version = get_schema_version(stored.kind)


def migrate_settings(
    kind: str, schema_version: int, settings: dict[str, Any], *, is_partial: bool = False
) -> dict[str, Any]:
    """Return `settings`, saved at `schema_version`, under the current schema. See `Migration.migrate_settings`."""
    for migration in _get_pending_migrations(kind, schema_version):
        settings = migration.migrate_settings(kind, settings, is_partial=is_partial)
    return settings


def _get_pending_migrations(kind: str, schema_version: int) -> list[Migration]:
    return [step for step in MIGRATIONS if step.version > schema_version and step.affects(kind)]
