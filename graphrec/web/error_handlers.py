"""Convert each exception to a response with a status, a one-line message and the invalid field."""

from collections.abc import Mapping, Sequence
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from graphrec.errors import DatabaseError, GraphRecError, NotFoundError, UsageError
from graphrec.web.page_routes import is_page_request, render_error_page
from graphrec.web.routing import get_allowed_methods
from graphrec.web.scopes import MissingScopeError
from graphrec.web.security import create_body_too_large_response, create_error_response

STATUS_BY_ERROR_TYPE = {
    MissingScopeError: 403,
    UsageError: 422,
    NotFoundError: 404,
    DatabaseError: 503,
    GraphRecError: 409,
}
MAX_FIELD_PATH_LENGTH = 100


def register_error_handlers(app: FastAPI) -> None:
    for error_type in (GraphRecError, RequestValidationError, HTTPException):
        app.add_exception_handler(error_type, _handle_error)
    app.add_exception_handler(
        Exception,
        lambda *_: create_error_response(500, "Internal error. See the server's log for the cause."),
    )


async def _handle_error(request: Request, error: Exception) -> Response:
    headers: Mapping[str, str] = {}
    code = hint = None
    if isinstance(error, RequestValidationError):
        error = _unwrap_parser_error(error)
    if isinstance(error, RequestValidationError):
        status, message, field = _describe_validation_errors(error.errors())
    elif isinstance(error, HTTPException):
        if error.status_code == 413:
            return create_body_too_large_response()
        status, field, headers = error.status_code, None, error.headers or {}
        if status == 405 and (methods := get_allowed_methods(request.url.path)):
            # The router lists only the methods of the first route with this path.
            headers = {"Allow": ", ".join(methods)}
        message = f"{error.detail}. /docs lists the routes."
    else:
        assert isinstance(error, GraphRecError)
        status = next(
            status for error_type, status in STATUS_BY_ERROR_TYPE.items() if isinstance(error, error_type)
        )
        message, field, code, hint = str(error), error.field, error.code, error.hint
        headers = {"Retry-After": "1"} if status == 503 else {}
    if is_page_request(request):
        return render_error_page(request, status, message)
    message = message if not field or message.startswith(field) else f"{field}: {message}"
    return create_error_response(status, message, field, code=code, hint=hint, headers=headers)


def _unwrap_parser_error(error: RequestValidationError) -> Exception:
    """Return the `GraphRecError` that an option's parser raised for the first invalid field, or else `error`."""
    cause = error.errors()[0].get("ctx", {}).get("error")
    return cause if isinstance(cause, GraphRecError) else error


def _describe_validation_errors(errors: Sequence[Any]) -> tuple[int, str, str]:
    """Return the status, the message and the field path for the first invalid field in pydantic's `errors`."""
    if errors[0]["type"] == "json_invalid":
        return (
            400,
            f"Invalid JSON: {errors[0]['ctx']['error']} at character {errors[0]['loc'][1]}.",
            "body",
        )
    # A union fails once for each member type. The error with the deepest location is the most specific.
    field_errors = [
        error
        for error in errors
        if _format_field_path(error["loc"], stop_at_name=True)
        == _format_field_path(errors[0]["loc"], stop_at_name=True)
    ]
    error = max(field_errors, key=lambda error: (len(error["loc"]), not error["type"].endswith("_type")))
    message = {
        "extra_forbidden": "Unknown field. /docs lists the valid fields",
        "string_pattern_mismatch": "The value must not be blank, and a key must not contain control characters",
    }.get(error["type"], error["msg"])
    return 422, f"{message}.", _format_field_path(error["loc"])


def _format_field_path(location: Sequence[str | int], stop_at_name: bool = False) -> str:
    """Format ("body", 3, "time", "float") as [3].time. `stop_at_name` omits the indices after the field name."""
    path, has_name = "", False
    for segment in location[1:]:
        if isinstance(segment, int) and not (stop_at_name and has_name):
            path += f"[{segment}]"
        elif not has_name:
            path, has_name = f"{path}.{segment}"[:MAX_FIELD_PATH_LENGTH], True
    return path.removeprefix(".") or str(location[0])
