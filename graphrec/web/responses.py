"""JSON responses, and the error responses that every route declares."""

from typing import Any

from fastapi import Response
from pydantic_core import to_json

from graphrec.web.schemas import ErrorResponse

_ERROR_DESCRIPTIONS = {
    400: "The body is not JSON or, with a plain-text response, the URL exceeds 64 KiB.",
    401: "The API key is missing or wrong.",
    403: "The key lacks a scope, or the request came from another site's page or under another host name.",
    404: "No such item, user or trained model.",
    409: "The request conflicts with the state of the graph.",
    413: "The body is too large.",
    415: "The body's type is not application/json.",
    422: "A field is invalid.",
    503: "Neo4j is unavailable.",
}
ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    code: {"model": ErrorResponse, "description": description}
    for code, description in _ERROR_DESCRIPTIONS.items()
}
ERROR_RESPONSES[400]["content"] = {"text/plain": {}}  # uvicorn generates this response


def create_json_response(payload: Any, status: int = 200) -> Response:
    return Response(
        to_json(payload, inf_nan_mode="null", fallback=str), status, media_type="application/json"
    )
