"""The filtering rules of a request. They apply before truncation, to scored and fallback items alike."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import override

import numpy as np

from graphrec.data import times
from graphrec.data.event_types import normalize_event_type
from graphrec.data.events import Events
from graphrec.data.ids import IMPRESSION, NO_TIME
from graphrec.data.splits.primitives import mask_bans, mask_interactions
from graphrec.errors import UsageError
from graphrec.recommend.boosts_and_caps import NO_BOOSTS_OR_CAPS, Boost, BoostsAndCaps, Cap
from graphrec.recommend.catalog import Catalog
from graphrec.recommend.conditions import Condition
from graphrec.recommend.options import OptionErrorContext, parse_text


@dataclass(frozen=True)
class EventExclusion:
    """Matches the events or deliveries of `type` within `window`: a date, a duration, or "" for any time."""

    type: str
    window: str = ""

    @classmethod
    def parse(cls, rule: str) -> "EventExclusion":
        name, _, window = rule.partition(":")
        if window:
            times.parse_timestamp(window)
        return cls(parse_event_type(name), window.strip())

    @override
    def __str__(self) -> str:
        return f"{self.type}:{self.window}" if self.window else self.type

    def get_start_time(self, now: int) -> int:
        return max(times.parse_timestamp(self.window, now), NO_TIME + 1) if self.window else NO_TIME

    def get_mask(self, events: Events, now: int) -> np.ndarray:
        return events.get_type_mask((self.type,)) & (events.time >= self.get_start_time(now))


def parse_event_type(name: object) -> str:
    if (normalized := normalize_event_type(parse_text(name))) is None or ":" in normalized:
        raise UsageError(f"Expected an event type with no colon, such as emailed; got {name!r}.")
    return normalized


def parse_delivery_type(name: object) -> str:
    with OptionErrorContext("record"):
        return parse_event_type(name)


@dataclass(frozen=True)
class ListRules:
    where: tuple[Condition, ...] = ()
    exclude: tuple[str, ...] = ()
    # True allows any history item to repeat. A tuple allows only the items whose events all have those types.
    repeats: bool | tuple[str, ...] = False
    boost: tuple[Boost, ...] = ()
    max_per: tuple[Cap, ...] = ()
    exclude_events: tuple[EventExclusion, ...] = ()
    only_repeats: bool = False  # list only history items; `repeats` may restrict them to some event types

    @property
    def allows_repeats(self) -> bool:
        return bool(self.repeats or self.only_repeats)

    @property
    def repeat_types(self) -> tuple[str, ...]:
        """The event types to which repeats are restricted, or () for no restriction."""
        return self.repeats if isinstance(self.repeats, tuple) else ()

    def get_allowed_mask(self, catalog: Catalog, seeds: np.ndarray | None = None) -> np.ndarray:
        """Return the mask of the items that are eligible for every query."""
        allowed = catalog.visible_mask
        for _, filter_mask in self.iter_filters(catalog, seeds):
            allowed = allowed & filter_mask
        return allowed

    def iter_filters(self, catalog: Catalog, seeds: np.ndarray | None) -> Iterator[tuple[str, np.ndarray]]:
        """Yield the description and the pass mask of each filter. `=` conditions on one field are combined with OR."""
        groups: dict[object, list[Condition]] = defaultdict(list)
        for condition in self.where:
            groups[condition.field.casefold() if condition.operator == "=" else condition].append(condition)
        for group in groups.values():
            with OptionErrorContext("where"):
                filter_mask = np.logical_or.reduce(
                    [condition.get_mask(catalog, seeds) for condition in group]
                )
            yield f"where {' or '.join(map(str, group))}", filter_mask
        if self.exclude:
            filter_mask = np.ones(len(catalog.items) + 1, bool)  # an unknown id has the index -1
            filter_mask[catalog.items.get_indices(self.exclude)] = False
            yield "exclude", filter_mask[:-1]

    def resolve_boosts_and_caps(self, catalog: Catalog, seeds: np.ndarray | None = None) -> BoostsAndCaps:
        """Return the boosts and caps, resolved against `catalog`."""
        return (
            BoostsAndCaps.from_rules(self.boost, self.max_per, catalog, seeds)
            if self.boost or self.max_per
            else NO_BOOSTS_OR_CAPS
        )

    def get_blocking_events(self, events: Events, now: int = NO_TIME, target: Sequence[str] = ()) -> Events:
        """Return the events that exclude their item from the list of their row, for a model trained for `target`."""
        if self.allows_repeats:
            may_repeat = events.get_type_mask(self.repeat_types) if self.repeat_types else True
            blocking = mask_bans(events) | ~(events.passed | may_repeat)
        elif target:
            blocking = mask_interactions(events, target) | events.item_list_mask
        elif IMPRESSION in events.types:
            blocking = mask_interactions(events)
        else:
            return events
        for rule in self.exclude_events:
            blocking |= rule.get_mask(events, now)
        return events.filter_by_mask(blocking)
