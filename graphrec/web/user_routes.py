"""The JSON routes that read and edit users."""

from typing import Annotated, Any

from fastapi import APIRouter, Body, Path, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from graphrec.web import schemas
from graphrec.web.responses import ERROR_RESPONSES, create_json_response
from graphrec.web.schemas import MAX_ITEMS, MAX_OFFSET, MAX_RESPONSE_ITEMS, Id, Text
from graphrec.web.state import get_state

router = APIRouter(responses=ERROR_RESPONSES)

ResultCount = Annotated[int, Field(ge=1, le=MAX_RESPONSE_ITEMS, description="The number of rows to return.")]


class UserBody(schemas.FieldsBody):
    """Other keys are user attributes. An omitted key keeps its stored value, and null clears it."""

    user: Id = Field(description="The user's id. It may be new.")


class MergeBody(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    source: Id = Field(description="The user to merge, or with `guest`, a session id.")
    into: Id = Field(description="The user who receives the events. It may be new.")
    guest: bool = Field(False, description="Whether `source` is a guest's session id.")


class HistoryQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    user: Text | None = Field(None, description="The user whose events to return.")
    session: Text | None = Field(None, description="A guest's session id, alone or with `user`.")
    n: ResultCount = 100
    offset: int = Field(0, ge=0, le=100 * MAX_OFFSET, description="The number of events to skip.")


class SimilarUsersQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    user: Text = Field(description="The user to compare with.")
    n: ResultCount = 10


class AudienceQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    item: Text = Field(description="The item to find users for.")
    model: Text | None = Field(None, description="The model that gives the item's neighbors.")
    n: int = Field(100, ge=1, le=schemas.MAX_IDS, description="The number of users to return.")
    neighbors: int = Field(20, ge=1, le=100, description="The number of similar items to use.")
    repeats: bool = Field(False, description="Include users who already interacted with `item`.")


class PredictQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    user: Text = Field(description="The user whose ratings to predict.")
    items: schemas.TextIds = Field(description="The items to rate.")
    model: Text | None = Field(None, description="A trained rating model.")


class EventCountResponse(BaseModel):
    events: int = Field(description="The number of events that were erased or moved.")


class HistoryResponse(BaseModel):
    events: list[dict[str, Any]] = Field(
        description="Each has `item`, `passed`, and the keys that it was sent with."
    )


class UsersResponse(BaseModel):
    users: list[dict[str, Any]] = Field(
        description="Each has `user`, `score` and the number of shared `items`."
    )


class PredictResponse(BaseModel):
    model: str
    version: int
    items: list[dict[str, Any]] = Field(description="Each has `item`, `rating` and `source`.")
    notes: list[str]


@router.put("/users", name="users", response_model=schemas.ItemsResponse)
async def put_users(
    request: Request, rows: Annotated[list[UserBody], Body(max_length=MAX_ITEMS)]
) -> Response:
    """Create users or update their attributes. The row of an erased or merged user is skipped."""
    records = schemas.dump_field_rows(rows)
    return create_json_response(await get_state(request).backend.run_write(lambda g: g.upsert_users(records)))


@router.post("/users/merge", name="merge_users", response_model=EventCountResponse)
async def merge_users(request: Request, params: MergeBody) -> Response:
    """Merge a guest session or a user into another user."""
    event_count = await get_state(request).backend.run_write(
        lambda g: g.merge_users(params.source, params.into, guest=params.guest)
    )
    return create_json_response({"events": event_count})


@router.delete("/users/{id:path}", name="forget", response_model=EventCountResponse)
async def delete_user(
    request: Request,
    id: Annotated[Text, Path(description="The user's id, percent-encoded.")],
    guest: Annotated[bool, Query(description="Whether `id` is a guest's session id.")] = False,
) -> Response:
    """Erase a user with all their data, in the graph and in saved models."""
    event_count = await get_state(request).backend.run_write(lambda g: g.forget(id, guest=guest))
    return create_json_response({"events": event_count})


@router.get("/history", name="history", response_model=HistoryResponse)
async def get_history(request: Request, params: Annotated[HistoryQuery, Query()]) -> Response:
    """Return a user's events, newest first."""
    events = await get_state(request).backend.run_blocking(
        lambda g: g.get_history(**dict(params)), "analysis"
    )
    return create_json_response({"events": events})


@router.get("/similar-users", name="similar_users", response_model=UsersResponse)
async def get_similar_users(request: Request, params: Annotated[SimilarUsersQuery, Query()]) -> Response:
    """Return the users whose items overlap most with one user's."""
    users = await get_state(request).backend.run_blocking(
        lambda g: g.find_similar_users(**dict(params)), "analysis"
    )
    return create_json_response({"users": users})


@router.get("/audience", name="audience", response_model=UsersResponse)
async def get_audience(request: Request, params: Annotated[AudienceQuery, Query()]) -> Response:
    """Return the users with the most events on items that are similar to one item."""
    audience = await get_state(request).backend.run_blocking(lambda g: g.audience(**dict(params)), "analysis")
    return create_json_response(audience)


@router.get("/predict", name="predict", response_model=PredictResponse)
async def get_predictions(request: Request, params: Annotated[PredictQuery, Query()]) -> Response:
    """Predict a user's rating of each item."""
    ratings = await get_state(request).backend.run_blocking(lambda g: g.predict_ratings(**dict(params)))
    return create_json_response(ratings)
