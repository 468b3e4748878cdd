"""Typed settings. Every model has the `events` group; an unknown or ill-typed setting is an error."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal, Self, TypeVar

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)
from pydantic.fields import FieldInfo

from graphrec.data import times
from graphrec.data.event_types import normalize_event_type
from graphrec.data.events import Events
from graphrec.data.ids import NO_TIME
from graphrec.data.sessions import DEFAULT_SESSION_GAP
from graphrec.errors import UsageError, create_unknown_name_error

T = TypeVar("T")


def _parse_list(value: Any) -> Any:
    return [element.strip() for element in value.split(",")] if isinstance(value, str) else value


def _parse_mapping(value: Any) -> Any:
    return (
        dict(element.rpartition(":")[::2] for element in _parse_list(value))
        if isinstance(value, str)
        else value
    )


def _validate_duration(text: str) -> str:
    times.parse_duration(text)
    return text


def _validate_instant(text: str) -> str:
    times.parse_timestamp(text)
    return text


# On the command line a list is written `a,b` and a mapping `a:1,b:2`.
ListSetting = Annotated[tuple[T, ...], BeforeValidator(_parse_list)]
WeightMapSetting = Annotated[dict[T, Annotated[float, Field(gt=0)]], BeforeValidator(_parse_mapping)]
EventType = Annotated[str, AfterValidator(lambda name: normalize_event_type(name) or "")]
Duration = Annotated[str, AfterValidator(_validate_duration)]
Instant = Annotated[str, BeforeValidator(str), AfterValidator(_validate_instant)]


class SettingsGroup(BaseModel):
    """A frozen, strict group of settings."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def iter_fields(cls) -> Iterator[tuple[str, FieldInfo]]:
        """Yield the dotted name and the field of every setting, with nested groups last."""
        nested = {
            name: f.default for name, f in cls.model_fields.items() if isinstance(f.default, SettingsGroup)
        }
        yield from ((name, field) for name, field in cls.model_fields.items() if name not in nested)
        for name, group in nested.items():
            yield from ((f"{name}.{nested_name}", field) for nested_name, field in group.iter_fields())

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validate user input: names may be dotted or nested, and any value may be a string."""
        nested: dict[str, Any] = {}
        for name, value in values.items():
            group, dot, nested_name = name.partition(".")
            if dot or isinstance(value, Mapping):
                nested[group] = {
                    **nested.get(group, {}),
                    **({nested_name: _parse_value(value)} if dot else value),
                }
            else:
                nested[name] = _parse_value(value)
        try:
            return cls.model_validate(nested)
        except ValidationError as error:
            first_error = error.errors()[0]
            name = ".".join(str(element) for element in first_error["loc"])
            if first_error["type"] == "extra_forbidden":
                raise create_unknown_name_error("setting", name, dict(cls.iter_fields()), name) from None
            reason = (
                first_error["ctx"]["error"] if first_error["type"] == "value_error" else first_error["msg"]
            )
            if isinstance(reason, UsageError) and not name:
                raise reason from None
            subject = f"Setting {name}={first_error['input']!r}" if name else "Settings"
            raise UsageError(
                f"{subject}: {reason}.", code="invalid_setting", field=name or "settings"
            ) from None


def _parse_value(value: Any) -> Any:
    """Parse `none` or `null` as None, and JSON arrays and objects. Pydantic converts other strings."""
    if not isinstance(value, str):
        return value
    if value.lower() in ("none", "null"):
        return None
    try:
        return json.loads(value) if value.startswith(("[", "{")) else value
    except ValueError:
        return value


class EventSettings(SettingsGroup):
    """The events that a model uses, and their weights. Passed events are always kept, as they are not positives."""

    target: Annotated[ListSetting[EventType], Field(min_length=1)] | None = Field(
        None, description="The event types to predict, as `buy`. Events of all types remain evidence."
    )
    types: ListSetting[EventType] | None = Field(
        None, description="Use only these event types, as `view,buy`."
    )
    weights: WeightMapSetting[EventType] = Field(
        {}, description="A weight for each type, as `buy:5,cart:2`; else 1."
    )
    min_value: float | None = Field(None, description="Drop events with a lower value, such as a rating.")
    low_rating: Literal["auto"] | float | None = Field(
        "auto",
        description="A rating below this is a negative signal. auto: half of the highest rating. none: off.",
    )
    since: Instant | None = Field(None, description="Drop events before a date, or older than, say, `90d`.")
    half_life: Duration | None = Field(None, description="The duration after which an event's weight halves.")
    group: Literal["user", "session"] = Field(
        "user", description="Whether items co-occur per user or per session."
    )
    gap: Duration = Field(
        DEFAULT_SESSION_GAP, description="The inactivity that ends a session, for events without session ids."
    )

    @model_validator(mode="after")
    def _validate_target(self) -> Self:
        if self.types is not None and (dropped_types := set(self.target or ()) - set(self.types)):
            raise ValueError(f"events.types omits the target type {min(dropped_types)!r}")
        return self

    @property
    def filters_or_weights_events(self) -> bool:
        """Whether `filter_and_weight` or `apply_time_decay` can change any event."""
        filters = (self.types, self.min_value, self.since, self.half_life)
        return bool(self.weights) or any(value is not None for value in filters)

    def filter_and_weight(self, events: Events, end_time: int) -> Events:
        """Filter and weight `events`. A relative `since` counts back from `end_time`, the log's last timestamp."""
        if self.types is not None:
            events = _filter_events(events, events.get_type_mask(self.types))
        if self.min_value is not None:
            events = _filter_events(events, ~(events.value < self.min_value))
        if self.since is not None:
            events = _filter_events(events, events.time >= times.parse_timestamp(self.since, end_time))
        if self.weights:
            type_weights = np.array([self.weights.get(name, 1) for name in events.types], np.float32)
            events = replace(events, weight=events.weight * type_weights[events.type])
        return events

    def apply_time_decay(self, events: Events, now: int | np.ndarray) -> Events:
        """Apply `half_life` at `now`, a timestamp or one per event. Events without a timestamp keep their weight."""
        if self.half_life is None:
            return events
        age = np.where(events.time == NO_TIME, 0, np.maximum(now - events.time, 0))
        halvings = np.minimum(age / times.parse_duration(self.half_life), times.MAX_HALF_LIVES)
        return replace(events, weight=events.weight * np.exp2(-halvings).astype(np.float32))


def _filter_events(events: Events, mask: np.ndarray) -> Events:
    """Keep the events in `mask`. Passed events outside it are also kept, with their rating removed."""
    if (unselected_passed := events.passed & ~mask).any():
        events = replace(events, value=np.where(unselected_passed & events.rating_mask, np.nan, events.value))
    return events.filter_by_mask(mask | events.passed | events.item_list_mask)


class Settings(SettingsGroup):
    """The base of every model's settings."""

    events: EventSettings = EventSettings()
