"""The request and response models of each route, with their limits. The OpenAPI schema is generated from them."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, StringConstraints, ValidateAs, model_validator

from graphrec.client import MAX_RULE_COUNT, RecommendationRequest
from graphrec.errors import UsageError

MAX_TEXT_LENGTH = 1000
MAX_RESPONSE_ITEMS = 1000
MAX_OFFSET = 10_000
MAX_IDS = 10_000
MAX_EVENTS = 10_000
MAX_ITEMS = 1000
MAX_ITEM_FIELDS = 200
MAX_BATCH_USERS = 100
MAX_FIELD_LIST_LENGTH = 8192  # fits an embedding

Text = Annotated[str, StringConstraints(max_length=MAX_TEXT_LENGTH, pattern=r"\S")]
Int64 = Annotated[int, Field(ge=-(2**63), le=2**63 - 1)]
Id = Text | Int64
Texts = Annotated[list[Text], Field(max_length=MAX_RULE_COUNT)]
TextIds = Annotated[list[Text], Field(max_length=MAX_IDS)]
Ids = Annotated[list[Id], Field(max_length=MAX_IDS)]

_DESCRIPTIONS = {
    "user": "The user to recommend for. An unknown one gets popular items.",
    "session": "A guest's session id. With `user`, its events are added to the user's history.",
    "items": "Recommend for these items, such as a basket, oldest first. A `user` or `session` personalizes that list.",
    "where": "Conditions, such as `brand=acme`, `price<20`, or `city=@` for the seed item's city.",
    "exclude": "Item ids to exclude.",
    "repeats": "Allow items that are already in the history.",
    "only_repeats": "List only items of the history: buy it again.",
    "boost": "Multiply the scores of matching items, for example `margin>5:1.5`.",
    "max_per": "The maximum number of items per field value, for example `brand=2`.",
    "exclude_events": "Exclude items with an event or delivery of TYPE within AGE, for example `emailed:28d`.",
    "fields": "Item fields to add to each row. `because` adds a short reason.",
}


def _create_field(name: str, default: Any = None) -> Any:
    return Field(default, description=_DESCRIPTIONS[name])


def _accept(input_type: Any) -> Any:
    """Return the annotation for an option that is sent as `input_type`. `RecommendationRequest` then parses it."""
    return ValidateAs(input_type, lambda value: value)


QueryRules = Annotated[tuple[Any, ...], _accept(Texts)]
BodyRules = Annotated[tuple[Any, ...], _accept(Texts | Text)]
CapsByField = Annotated[dict[Text, Int64], Field(max_length=MAX_RULE_COUNT)]
ConditionsByField = Annotated[dict[Text, Any], Field(max_length=MAX_RULE_COUNT)]


class HttpLookupRequest(RecommendationRequest):
    """The client's request model, with the lower limits of HTTP."""

    model: Text | None = Field(
        None,
        description="A trained model, or one that is computed by a Cypher query. "
        "`popular`, `trending`, `rising` and `newest` need no user.",
    )
    n: int = Field(10, ge=1, le=MAX_RESPONSE_ITEMS, description="The number of items to return.")
    offset: int = Field(0, ge=0, le=MAX_OFFSET, description="The number of items to skip, for pagination.")
    strict: bool = Field(False, description="Return 404 for an unknown user or item instead of falling back.")
    only_repeats: bool = _create_field("only_repeats", False)


class RulesQuery(HttpLookupRequest):
    """In a query string, a list is given by repeating its name."""

    where: QueryRules = _create_field("where", ())
    exclude: Annotated[tuple[str, ...], _accept(TextIds)] = _create_field("exclude", ())
    boost: QueryRules = _create_field("boost", ())
    max_per: QueryRules = _create_field("max_per", ())
    fields: QueryRules = _create_field("fields", ())
    repeats: bool = _create_field("repeats", False)
    repeat_type: Texts = Field([], description="Allow history items that have only these event types.")
    exclude_events: QueryRules = _create_field("exclude_events", ())

    @model_validator(mode="after")
    def _apply_repeat_types(self) -> Self:
        """Move `repeat_type` to `repeats`. A query parameter cannot be both a boolean and a list."""
        if self.repeats or not self.repeat_type:
            return self
        repeats = RecommendationRequest.parse(repeats=self.repeat_type).repeats
        return self.model_copy(update={"repeats": repeats})


class SimilarQuery(RulesQuery):
    item: Text = Field(description="The seed item.")
    relation: Literal["substitutes", "complements"] | None = Field(
        None, description="List items to buy instead of the seed item, or together with it."
    )
    user: Text | None = Field(None, description="The user to personalize the list for.")
    session: Text | None = _create_field("session")

    def check_history_options(self) -> None:
        """Raise if an option that needs a history is set with no `user` or `session`."""
        if self.user is None and self.session is None:
            for name in ("repeat_type", "repeats", "exclude_events"):
                if getattr(self, name):
                    raise UsageError(f"{name} requires `user` or `session`.", field=name)


class RecommendQuery(RulesQuery):
    user: Text | None = _create_field("user")
    session: Text | None = _create_field("session")
    items: TextIds = _create_field("items", [])


class ExplainQuery(RecommendQuery):
    item: Text = Field(description="The item to explain, whether or not it is recommended.")
    parts: int = Field(
        5, ge=1, le=100, description="The number of contributions to list. The others sum to `remainder`."
    )


class RulesBody(HttpLookupRequest):
    model_config = ConfigDict(strict=True)

    where: Annotated[tuple[Any, ...], _accept(Texts | Text | ConditionsByField)] = _create_field("where", ())
    exclude: Annotated[tuple[str, ...], _accept(Ids)] = _create_field("exclude", ())
    repeats: Annotated[bool | tuple[str, ...], _accept(bool | Texts)] = Field(
        False, description="Allow items in the history: all, or by event type."
    )
    boost: BodyRules = _create_field("boost", ())
    max_per: Annotated[tuple[Any, ...], _accept(Texts | Text | CapsByField)] = _create_field("max_per", ())
    exclude_events: BodyRules = _create_field("exclude_events", ())
    fields: BodyRules = _create_field("fields", ())


class BatchBody(RulesBody):
    users: list[Id] = Field(
        min_length=1, max_length=MAX_BATCH_USERS, description="The users to recommend for."
    )


class RecommendBody(RulesBody):
    user: Id | None = _create_field("user")
    session: Id | None = _create_field("session")
    items: Ids | None = _create_field("items")
    record: Text | None = Field(
        None, description="Record the list as a delivery of this type, for `exclude_events`."
    )


class RankBody(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    items: list[Id] = Field(max_length=MAX_ITEMS, description="The items, in the order they would be shown.")
    user: Id | None = Field(None, description="The user to rank for.")
    session: Id | None = Field(None, description="The session to rank for.")
    model: Text | None = Field(None, description="A trained model.")


class EventBody(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    user: Id | None = Field(None, description="If omitted, the event belongs to the guest user of `session`.")
    item: Id | None = Field(None, description="Optional if there are `impressions`.")
    time: Text | Int64 | FiniteFloat | None = Field(
        None, description="ISO text or a Unix time. By default, now."
    )
    type: Text | None = Field(None, description="Such as `view`, `buy` or `dislike`.")
    value: FiniteFloat | None = Field(
        None, description="A rating or a quantity. A negative value marks the event as passed."
    )
    session: Id | None = Field(None, description="The visit that the event belongs to.")
    dwell: FiniteFloat | None = Field(None, ge=0, description="Seconds spent on the item.")
    impressions: Ids = Field([], description="The items shown, top first. Each counts as an event.")
    event_id: Id | None = Field(None, description="An event whose id is already stored is skipped.")


FieldName = Annotated[str, StringConstraints(max_length=100, pattern=r"^[^\x00-\x20][^\x00-\x1f]*$")]
FieldValue = Annotated[str, StringConstraints(max_length=100_000)] | bool | Int64 | FiniteFloat


class FieldsBody(BaseModel):
    model_config = ConfigDict(extra="allow", strict=True)
    __pydantic_extra__: dict[
        FieldName, FieldValue | Annotated[list[FieldValue], Field(max_length=MAX_FIELD_LIST_LENGTH)] | None
    ]


def dump_field_rows(rows: Sequence[FieldsBody]) -> list[dict[str, Any]]:
    """Return the keys that each of `rows` was sent with."""
    if len({name for row in rows for name in row.model_fields_set}) > MAX_ITEM_FIELDS:
        raise UsageError(f"The rows have more than {MAX_ITEM_FIELDS} distinct keys.", field="body")
    return [row.model_dump(exclude_unset=True) for row in rows]


class ItemBody(FieldsBody):
    """Other keys are item fields. An omitted key keeps its stored value, and null clears it."""

    item: Id = Field(description="The item's id. It may be new.")
    title: Annotated[str, StringConstraints(max_length=MAX_TEXT_LENGTH)] | None = None
    hidden: bool | None = Field(None, description="Whether to exclude the item from every list.")


class RecommendedItemResponse(BaseModel):
    """The requested item fields follow these keys."""

    model_config = ConfigDict(extra="allow")

    item: str
    score: float
    source: str = Field(description="The model's name, or `fallback`.")


class RecommendResponse(BaseModel):
    model: str
    version: int | None = Field(
        description="Null if a Cypher query computed the scores, with no trained version."
    )
    items: list[RecommendedItemResponse]
    notes: list[str]


class UserListResponse(RecommendResponse):
    user: str | int


class BatchResponse(BaseModel):
    lists: list[UserListResponse] = Field(description="In the order of `users`.")


class ContributionResponse(BaseModel):
    model_config = ConfigDict(extra="allow")

    item: str
    score: float


class ExplainResponse(BaseModel):
    model_config = ConfigDict(extra="allow")

    score: float | None
    reason: str
    message: str
    parts: list[ContributionResponse]
    remainder: float | None


class WriteResponse(BaseModel):
    read: int
    stored: int


class EventsResponse(WriteResponse):
    already_stored: int = Field(description="Skipped, because their `event_id` is stored.")
    erased: int = Field(description="Discarded, because their user was forgotten after their `time`.")
    redirected: int = Field(description="Of a merged user. They also count as stored or already stored.")


class ItemsResponse(WriteResponse):
    created: int
    notes: list[str]


class HealthResponse(BaseModel):
    status: Literal["ok"]


class ErrorResponse(BaseModel):
    error: str
    field: str | None = Field(description="The invalid parameter, key or header, such as `[3].time`.")
    code: str = Field(description="A stable identifier of the cause, such as `unknown_item`.")
    hint: str | None = Field(description="The correction, which `error` also ends with.")
