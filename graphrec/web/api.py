"""The JSON routes for lists, events, items and monitoring. They mirror the client."""

from collections.abc import Sequence
from typing import Annotated

from fastapi import APIRouter, Body, Header, Path, Query, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from graphrec.client import GraphRec, Recommendations
from graphrec.errors import DatabaseError, UsageError
from graphrec.web import schemas
from graphrec.web.responses import ERROR_RESPONSES, create_json_response
from graphrec.web.schemas import MAX_EVENTS, MAX_ITEMS
from graphrec.web.scopes import KeyScope, require_history_scope, require_scope
from graphrec.web.state import get_state

router = APIRouter(responses=ERROR_RESPONSES)


def _create_list_response(request: Request, recommendations: Recommendations) -> Response:
    get_state(request).metrics.count_rows(recommendations)
    return create_json_response(recommendations.to_json())


async def _handle_recommend(
    request: Request,
    params: schemas.RecommendQuery | schemas.RecommendBody,
    *,
    items: Sequence[str | int] | None,
    record: str | None = None,
) -> Response:
    def recommend(g: GraphRec) -> Recommendations:
        return g.recommend(params.user, items=items, session=params.session, record=record, request=params)

    state = get_state(request)
    if params.user is not None or params.session is not None:
        require_history_scope(request, params)
    if record is not None:
        require_scope(request, KeyScope.EVENTS, "record")
        recommendations = await state.backend.run_write(recommend)
    elif params.user is not None and params.session is None and items is None and not params.strict:
        recommendations = await state.batcher.recommend(params.user, params)
    else:
        recommendations = await state.backend.run_blocking(recommend)
    return _create_list_response(request, recommendations)


@router.get("/recommend", name="recommend", response_model=schemas.RecommendResponse)
async def get_recommendations(
    request: Request, params: Annotated[schemas.RecommendQuery, Query()]
) -> Response:
    """Recommend items for a user, a session, a list of items, or a user and a list of items."""
    return await _handle_recommend(request, params, items=params.items or None)


@router.post("/recommend", name="recommend_by_body", response_model=schemas.RecommendResponse)
async def post_recommendations(request: Request, params: schemas.RecommendBody) -> Response:
    """Like GET /recommend, for long lists of ids, and to `record` the result as a delivery."""
    return await _handle_recommend(request, params, items=params.items, record=params.record)


@router.post("/recommend/batch", name="recommend_many", response_model=schemas.BatchResponse)
async def post_batch_recommendations(request: Request, params: schemas.BatchBody) -> Response:
    """Recommend items for each of several users, with the same options and one model version."""
    require_history_scope(request, params)
    state = get_state(request)
    by_user = await state.backend.run_blocking(
        lambda g: g.recommend_many(params.users, request=params), "analysis"
    )
    for recommendations in by_user.values():
        state.metrics.count_rows(recommendations)
    return create_json_response(
        {"lists": [{"user": user} | by_user[user].to_json() for user in params.users]}
    )


@router.get("/similar", name="similar", response_model=schemas.RecommendResponse)
async def get_similar_items(request: Request, params: Annotated[schemas.SimilarQuery, Query()]) -> Response:
    """Return the items that are most similar to one item, or its substitutes or complements."""
    params.check_history_options()
    if params.user is not None or params.session is not None:
        require_history_scope(request, params)
    recommendations = await get_state(request).backend.run_blocking(
        lambda g: g.similar(
            params.item, relation=params.relation, user=params.user, session=params.session, request=params
        )
    )
    return _create_list_response(request, recommendations)


@router.get("/explain", name="explain", response_model=schemas.ExplainResponse)
async def get_explanation(request: Request, params: Annotated[schemas.ExplainQuery, Query()]) -> Response:
    """Explain why an item is or is not recommended."""
    explanation = await get_state(request).backend.run_blocking(
        lambda g: g.explain(
            params.user,
            params.item,
            items=params.items or None,
            session=params.session,
            parts=params.parts,
            request=params,
        )
    )
    return create_json_response(explanation)


@router.post("/rank", name="rank", response_model=schemas.RecommendResponse)
async def rank_items(request: Request, params: schemas.RankBody) -> Response:
    """Rerank the given items, such as search results. No item is removed."""
    recommendations = await get_state(request).backend.run_blocking(
        lambda g: g.rank(params.items, user=params.user, session=params.session, model=params.model)
    )
    return _create_list_response(request, recommendations)


@router.post("/events", name="events", response_model=schemas.EventsResponse)
async def post_events(
    request: Request,
    rows: Annotated[list[schemas.EventBody], Body(max_length=MAX_EVENTS)],
    idempotency_key: Annotated[
        schemas.Text | None,
        Header(alias="Idempotency-Key", description="A batch that is resent with its key is stored once."),
    ] = None,
) -> Response:
    """Store a batch of events atomically. They take effect from the next request."""
    if len(rows) + sum(len(row.impressions) for row in rows) > MAX_EVENTS:
        raise UsageError(
            f"Including impressions, the batch is over the limit of {MAX_EVENTS:,} events.",
            field="impressions",
        )
    state = get_state(request)
    counts, is_replay = await state.backend.run_write(
        lambda g: g.track_events(
            [row.model_dump(exclude_defaults=True) for row in rows], idempotency_key=idempotency_key
        )
    )
    response = create_json_response(counts._asdict())
    if is_replay:
        response.headers["Idempotent-Replayed"] = "true"
    else:
        state.metrics.events.inc(counts.stored)
    return response


@router.put("/items", name="items", response_model=schemas.ItemsResponse)
async def put_items(
    request: Request, rows: Annotated[list[schemas.ItemBody], Body(max_length=MAX_ITEMS)]
) -> Response:
    """Create items or update their fields. The request is idempotent."""
    records = schemas.dump_field_rows(rows)
    return create_json_response(await get_state(request).backend.run_write(lambda g: g.upsert_items(records)))


@router.delete("/items/{id:path}", name="delete_item", status_code=204)
async def delete_item(
    request: Request, id: Annotated[schemas.Text, Path(description="The item's id, percent-encoded.")]
) -> Response:
    """Remove an item from every list, and delete its fields. Its events remain as evidence."""
    await get_state(request).backend.run_write(lambda g: g.delete_item(id))
    return Response(status_code=204)


@router.get("/health", name="health", response_model=schemas.HealthResponse, openapi_extra={"security": []})
async def get_health(request: Request) -> Response:
    """Return 200 if Neo4j responds, otherwise 503. No API key is required."""
    try:
        await get_state(request).backend.run_blocking(GraphRec.check_health)
    except DatabaseError:
        # This route is unauthenticated, so the error omits the database address.
        raise DatabaseError("The database is not available.") from None
    return create_json_response({"status": "ok"})


@router.get(
    "/metrics", name="metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}}
)
async def get_metrics(request: Request) -> Response:
    """Return Prometheus metrics, summed over the workers."""
    state = get_state(request)
    try:
        versions, jobs = await state.backend.run_blocking(lambda g: (g.list_live_versions(), g.list_jobs()))
    except DatabaseError:
        versions, jobs = None, []
    return Response(state.metrics.render_exposition(versions, jobs), media_type=CONTENT_TYPE_PLAIN_0_0_4)
