"""The search ranker's settings, and the mapping from a log's event types to outcomes."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from graphrec.data.events import Events
from graphrec.models.airbnb import role_detection as roles
from graphrec.models.airbnb.role_detection import EventTypesSetting
from graphrec.models.airbnb.settings import ListingSettings, TypeEmbeddingSettings
from graphrec.models.settings import Duration, Settings, SettingsGroup

DEFAULT_WISH_TYPES = "wishlist wishlisted wish save saved favorite favourite fav like cart addtocart"
DEFAULT_INQUIRY_TYPES = "inquiry inquire enquiry enquire contact message request checkout"


class RelevanceLabels(SettingsGroup):
    """The relevance label of each outcome. An entry with only an impression has label 0."""

    booked: float = Field(1, gt=0, le=100, description="The label of an entry that was booked.")
    inquired: float = Field(0.25, ge=0, le=100, description="The label of an entry with only an inquiry.")
    clicked: float = Field(0.01, gt=0, le=100, description="The label of an entry with only a click.")
    rejected: float = Field(
        -0.4, ge=-100, le=100, description="The label of an entry that the host rejected."
    )


class SearchRankerSettings(Settings):
    booking: EventTypesSetting = Field(
        "auto", description="The event types that book an item, such as `buy`."
    )
    wish: EventTypesSetting = Field("auto", description="The event types that put an item on a wish list.")
    inquiry: EventTypesSetting = Field(
        "auto", description="The event types that are inquiries about an item."
    )
    rejection: EventTypesSetting = Field(
        "auto", description="The passed event types that are host rejections."
    )
    long_click: float = Field(60, ge=0, description="Dwell time in seconds above which a click is long.")
    span: Duration = Field("14d", description="Lookback from a history's end for similarity features.")
    history: int = Field(
        100, gt=0, le=1000, description="Maximum clicks, impressions and bookings used, each."
    )
    share: float = Field(
        0.7, gt=0, lt=1, description="Fraction of the latest result lists used to train the trees."
    )
    windows: int = Field(
        2, gt=0, le=20, description="Time windows in `share`; embeddings are refitted for each."
    )
    trees: int | None = Field(None, gt=0, le=5000, description="Number of trees. Default: 30 to 300.")
    shrink: float = Field(10, ge=0, description="L2 regularization of leaf values.")
    recall: int = Field(200, gt=0, le=10_000, description="Candidates to score when no list is given.")
    listing: dict[str, Any] = Field({}, description="Settings of its `listing` model, as `listing.dim=64`.")
    types: dict[str, Any] = Field({}, description="Settings of its `types` model, as `types.buckets=5`.")
    gains: RelevanceLabels = RelevanceLabels()

    @model_validator(mode="after")
    def _validate_member_settings(self) -> Self:
        ListingSettings.parse(self.listing)
        TypeEmbeddingSettings.parse(self.types)
        return self


@dataclass(frozen=True)
class EventTypeMapping:
    """The event types of each outcome. Fields are plain lists, so that a model can store them as JSON."""

    booking: list[str]
    wish: list[str]
    inquiry: list[str]
    rejection: list[str]
    all_types: list[str]  # every type in the log

    @classmethod
    def from_settings(cls, events: Events, settings: SearchRankerSettings) -> "EventTypeMapping":
        return cls(
            roles.resolve_event_types(settings.booking, roles.BOOKING_ALIASES, events.positive),
            roles.resolve_event_types(settings.wish, DEFAULT_WISH_TYPES, events.positive),
            roles.resolve_event_types(settings.inquiry, DEFAULT_INQUIRY_TYPES, events.positive),
            roles.resolve_event_types(
                settings.rejection, roles.REJECTION_ALIASES, events.filter_by_mask(events.passed)
            ),
            roles.get_present_event_types(events),
        )

    def mask_bookings(self, events: Events) -> np.ndarray:
        return events.get_type_mask(self.booking) & ~events.passed

    def mask_wishes(self, events: Events) -> np.ndarray:
        return events.get_type_mask(self.wish) & ~events.passed

    def mask_inquiries(self, events: Events) -> np.ndarray:
        return events.get_type_mask(self.inquiry) & ~events.passed

    def mask_rejections(self, events: Events) -> np.ndarray:
        return events.get_type_mask(self.rejection) & events.passed

    def encode_types(self, events: Events) -> np.ndarray:
        """Return each event's type index in the training vocabulary, or -1. A lookup's own indices may differ."""
        codes = [self.all_types.index(name) if name in self.all_types else -1 for name in events.types]
        return np.array(codes)[events.type]
