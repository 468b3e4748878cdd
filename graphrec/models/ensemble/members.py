"""Ensemble members: their naming, settings, fitting and query views.

A source is written `MODEL[@LABEL][/VIEW]`. The text before the slash names a member. A label allows one model to be
a member several times with different settings. A view queries the same member with only the latest items of a
history.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from graphrec.data.dataset import Dataset
from graphrec.errors import UsageError, create_unknown_name_error
from graphrec.models import registry
from graphrec.models.base import Model, Queries, Run
from graphrec.models.fitted import FittedModel
from graphrec.models.settings import Settings

MAX_SOURCE_COUNT = 40
# The number of latest items in each view. The k-th latest item has weight 1 / k.
VIEW_HISTORY_LENGTHS = {"recent": 30, "last": 1}
# Members that an ensemble adds when the data calls for them, whether or not they are among its sources.
CONTENT_MEMBER, REPEAT_MEMBER = "content", "repeat-ranker"


def _parse_weights(value: Any) -> Any:
    """Parse `swing:2,ease`, or a list of such entries, into a mapping. An omitted weight is 1."""
    if isinstance(value, Mapping):
        return value
    entries = value.split(",") if isinstance(value, str) else value
    if not isinstance(entries, list | tuple):
        return value
    return {name.strip(): weight or 1 for name, _, weight in (str(entry).partition(":") for entry in entries)}


def _flatten_member_settings(value: Any) -> Any:
    """Flatten nested member settings into dotted keys, as used on the command line."""
    if not isinstance(value, Mapping):
        return value
    nested = {
        name: member_settings
        for name, member_settings in value.items()
        if "." not in name and isinstance(member_settings, Mapping)
    }
    dotted = {
        f"{name}.{key}": setting_value
        for name, member_settings in nested.items()
        for key, setting_value in member_settings.items()
    }
    return dotted | {name: member_settings for name, member_settings in value.items() if name not in nested}


NamedWeights = Annotated[dict[str, Annotated[float, Field(ge=0, le=1e6)]], BeforeValidator(_parse_weights)]
SourceWeights = Annotated[NamedWeights, Field(min_length=1, max_length=MAX_SOURCE_COUNT)]


def create_learn_repeats_field(default: bool) -> Any:
    return Field(
        default,
        description="Add a `repeat-ranker` for lists with repeats, if the log has repeats or `events.target` is set.",
    )


class EnsembleSettings(Settings):
    models: SourceWeights
    each: Annotated[dict[str, Any], BeforeValidator(_flatten_member_settings)] = Field(
        {}, description="Settings of the members, as `each.swing.neighbors=50`."
    )

    related: NamedWeights = Field(
        {}, description="The members that `similar` combines. Default: those of `models`."
    )

    learn_repeats: bool = create_learn_repeats_field(False)

    @model_validator(mode="after")
    def _validate_members(self) -> Self:
        if not any(self.models.values()):
            raise ValueError("at least one entry of models must have a weight above 0")
        for view in set(map(get_view_name, self.models)).difference(VIEW_HISTORY_LENGTHS, [""]):
            raise create_unknown_name_error("view", view, VIEW_HISTORY_LENGTHS, "models")
        names = list(dict.fromkeys([*map(get_member_name, self.models), *self.related]))
        configured_names = {key.partition(".")[0] for key in self.each}
        for name in configured_names.difference(names, (CONTENT_MEMBER, REPEAT_MEMBER)):
            raise create_unknown_name_error("member", name, names, f"each.{name}")
        for name in (*names, *configured_names.difference(names)):
            try:
                self.create_member(name)
            except UsageError as error:
                list_field = "models" if name in map(get_member_name, self.models) else "related"
                is_invalid_name = error.code == "unknown_model" or get_model_kind(name) == registry.AUTO
                error.field = list_field if is_invalid_name else f"each.{name}.{error.field}"
                raise
        return self

    def create_member(self, name: str) -> Model:
        """Return the unfitted member `name`."""
        member_settings = {
            key.partition(".")[2]: value for key, value in self.each.items() if key.startswith(f"{name}.")
        }
        # The ensemble's own settings have already marked the low ratings.
        inherited_settings: dict[str, Any] = {"events.low_rating": None}
        if get_model_kind(name) == REPEAT_MEMBER:
            inherited_settings |= {"events.target": self.events.target, "events.gap": self.events.gap}
        return registry.create_model(get_model_kind(name), inherited_settings | member_settings)

    def fit_members(self, sources: Iterable[str], data: Dataset, run: Run) -> dict[str, FittedModel]:
        """Fit the members of `sources` and return them by name."""
        names = dict.fromkeys(map(get_member_name, sources))
        return {
            name: FittedModel.fit(get_model_kind(name), self.create_member(name), data, run) for name in names
        }


def get_member_name(source: str) -> str:
    return source.partition("/")[0]


def get_model_kind(source: str) -> str:
    return get_member_name(source).partition("@")[0]


def get_view_name(source: str) -> str:
    """Return the view name of `source`, or "" for the whole history."""
    return source.partition("/")[2]


def build_source_queries(queries: Queries, sources: Iterable[str]) -> dict[str, Queries]:
    """Return the queries to score for each source. Sources with the same view share one object and its caches."""
    queries_by_view = {"": queries}
    for view in set(map(get_view_name, sources)) - {""}:
        events = queries.events.distinct.take_latest(VIEW_HISTORY_LENGTHS[view])
        weight = events.weight / (events.recency_rank + 1).astype(np.float32)
        queries_by_view[view] = replace(queries, events=replace(events, weight=weight))
    return {source: queries_by_view[get_view_name(source)] for source in sources}
