"""The settings of the `listing` and `types` models."""

from typing import Annotated

from pydantic import Field

from graphrec.models.airbnb.role_detection import AttributeNamesSetting, EventTypesSetting
from graphrec.models.embedding.settings import SkipGramSettings
from graphrec.models.settings import ListSetting

TermWeight = Annotated[float, Field(ge=0, le=100)]


class BookingSettings(SkipGramSettings):
    booking: EventTypesSetting = Field(
        "auto", description="The event types that book an item, such as `buy`."
    )
    learning_rate: float = Field(
        0.07, gt=0, description="The initial learning rate. It decays linearly to nearly 0."
    )
    dim: int = Field(32, gt=0, le=4096, description="The embedding dimension.")
    epochs: int | None = Field(None, gt=0, description="Training epochs; by default 10 to 40.")  # type: ignore[assignment]


class ListingSettings(BookingSettings):
    negative_exponent: float = Field(
        0.5, ge=-2, le=2, description="Sample negatives by their count to this power."
    )
    recency: float = Field(1, ge=0, le=10, description="Weight the n-th latest item by 1 / n to this power.")
    market: str | None = Field("auto", description="The attribute that defines a market, such as a city.")
    sessions: bool | None = Field(
        None, description="Train on sessions, not whole histories; by default unless most hold one item."
    )
    min_dwell: float = Field(
        10, ge=0, description="Drop clicks with a known dwell time below this many seconds."
    )
    booked_context: TermWeight = Field(3, description="The booked item's weight as every click's context.")
    oversample: int = Field(2, ge=1, le=100, description="Repetitions of each session with a booking.")
    market_negatives: int = Field(1, ge=0, le=100, description="Negatives from the click's own market.")
    skipped_negatives: TermWeight = Field(4, description="The weight of unclicked impressions as negatives.")
    cohesion: TermWeight = Field(
        1, description="The weight of the market centroid, added to each item's vector."
    )
    neighbors: int = Field(
        3, ge=0, le=100, description="The number of listings averaged to embed a cold one."
    )
    cold_penalty: TermWeight = Field(0.3, description="The score penalty of a cold item in recommendations.")
    alike: AttributeNamesSetting = Field(
        "auto", description="Attributes that `neighbors` must match, such as `room_type,price`."
    )
    radius: float = Field(16, gt=0, description="The maximum distance to `neighbors`, in kilometers.")
    coordinates: AttributeNamesSetting = Field(
        "auto", description="The columns of latitude and longitude, as `lat,lng`."
    )


class TypeEmbeddingSettings(BookingSettings):
    prior: float = Field(0.12, ge=0, description="The weight of log popularity, added to an item's cosine.")
    item_type: AttributeNamesSetting = Field(
        "auto", description="The attributes whose buckets make a listing's type."
    )
    user_type: AttributeNamesSetting = Field(
        "auto", description="The user attributes that are part of a user's type."
    )
    tastes: AttributeNamesSetting = Field(
        "auto",
        description="The attributes of `item_type` whose typical booked bucket is part of a user's type.",
    )
    buckets: int = Field(3, ge=2, le=100, description="The number of quantile buckets per numeric column.")
    edges: dict[str, ListSetting[float]] = Field(
        {}, description="Bucket edges per numeric column, such as `edges.price=40,70,130`."
    )
    booking_edges: ListSetting[int] = Field(
        (1, 2, 8), description="Bucket edges for a user's number of past bookings."
    )
    rejection: EventTypesSetting = Field(
        "auto", description="The passed event types that are host rejections."
    )
    rejections: TermWeight = Field(1, description="A rejection's weight as a negative.")
    shrink: float = Field(
        100, gt=0, description="The count at which a type's residual vector is shrunk by half."
    )
    history: TermWeight = Field(1, description="The weight of similarity to the booked types in a score.")
