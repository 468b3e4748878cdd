"""The JSON routes that list, train and roll back models."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, ConfigDict, Field, JsonValue

from graphrec.client import GraphRec
from graphrec.web.responses import ERROR_RESPONSES, create_json_response
from graphrec.web.schemas import Int64, Text, Texts
from graphrec.web.state import get_state

router = APIRouter(responses=ERROR_RESPONSES)


class TrainBody(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    models: Texts = Field([], description="The models to train. Default: `auto`.")
    name: Text | None = Field(None, description="The name to publish a single model under.")
    target: Text | Texts | None = Field(None, description="The event types to predict, such as `buy`.")
    seed: Int64 | None = Field(None, description="A random seed, for reproducible results.")
    force: bool = Field(False, description="Publish even if the live version validates significantly better.")
    settings: Annotated[dict[Text, JsonValue], Field(max_length=100)] = Field(
        {}, description="Model settings."
    )


class RollbackBody(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    model: Text | None = Field(None, description="Required if several models are trained.")


class RollbackResponse(BaseModel):
    model: str
    version: int
    replaced: int


class ModelsResponse(BaseModel):
    models: list[dict[str, Any]] = Field(
        description="Each has `model`, `kind`, `version`, `settings` and more."
    )


class JobResponse(BaseModel):
    id: str
    kind: Literal["train", "run"] = Field(description="`run` is a scheduled run of graphrec.toml.")
    state: Literal["running", "succeeded", "failed"]
    started: str
    ended: str | None
    error: str | None


class JobsResponse(BaseModel):
    jobs: list[JobResponse]


@router.get("/models", name="models", response_model=ModelsResponse)
async def get_models(request: Request) -> Response:
    """Return the live version of each trained model."""
    versions = await get_state(request).backend.run_blocking(GraphRec.list_live_versions)
    return create_json_response({"models": versions})


@router.post("/train", name="train", status_code=202, response_model=JobResponse)
async def start_training(request: Request, params: TrainBody) -> Response:
    """Start a training in a separate process. `/jobs` reports its outcome. One job runs at a time."""
    job = await get_state(request).backend.run_write(
        lambda g: g.start_training(*params.models, **params.model_dump(exclude={"models"}))
    )
    return create_json_response(job, 202)


@router.get("/jobs", name="jobs", response_model=JobsResponse)
async def get_jobs(request: Request) -> Response:
    """Return the latest background trainings and scheduled runs, newest first."""
    return create_json_response({"jobs": await get_state(request).backend.run_blocking(GraphRec.list_jobs)})


@router.post("/rollback", name="rollback", response_model=RollbackResponse)
async def roll_back_model(request: Request, params: RollbackBody) -> Response:
    """Make a model's previous version live again."""
    return create_json_response(
        await get_state(request).backend.run_write(lambda g: g.rollback(params.model))
    )
