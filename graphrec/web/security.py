"""Request checks: the API key, the Host header, the browser origin, and the body's media type and size."""

import ipaddress
import os
from base64 import b64decode
from collections.abc import Mapping
from contextlib import suppress
from hmac import compare_digest
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from graphrec.web.scopes import (
    ALL_SCOPES,
    API_KEY_VARIABLE,
    GRANTED_SCOPES_KEY,
    KeyScope,
    MissingScopeError,
    get_required_scope,
)

MAX_BODY_BYTES = 4 * 2**20
UNAUTHENTICATED_PATHS = ("/health",)  # reveals only availability, for probes that have no API key

_DEFAULT_CODES = {
    400: "invalid_json",
    401: "invalid_api_key",
    403: "forbidden_origin",
    404: "unknown_route",
    405: "method_not_allowed",
    413: "body_too_large",
    415: "unsupported_media_type",
    422: "invalid_argument",
    500: "internal_error",
}
_CONTENT_SECURITY_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
    b"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_SECURITY_HEADERS = [
    (b"content-security-policy", _CONTENT_SECURITY_POLICY),
    (b"x-frame-options", b"DENY"),
    (b"x-content-type-options", b"nosniff"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"cross-origin-opener-policy", b"same-origin"),
    (b"referrer-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
]


def is_loopback(host: str) -> bool:
    """Return whether `host` is a loopback address or "localhost". It is not resolved, because DNS answers can
    change.
    """
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def create_error_response(
    status: int,
    error: str,
    field: str | None = None,
    *,
    code: str | None = None,
    hint: str | None = None,
    headers: Mapping[str, str] | None = None,
) -> Response:
    """Return the JSON response of an error. `code` defaults to the one for `status`."""
    body = {
        "error": error,
        "field": field,
        "code": code or _DEFAULT_CODES.get(status, "http_error"),
        "hint": hint,
    }
    # A request can carry lone surrogates, which UTF-8 cannot encode.
    body = {key: text and text.encode(errors="replace").decode() for key, text in body.items()}
    return JSONResponse(body, status, headers)


def create_body_too_large_response() -> Response:
    return create_error_response(
        413, f"The body is over the limit of {MAX_BODY_BYTES:,} bytes. Send smaller batches.", "body"
    )


class SecurityMiddleware:
    """Rejects requests that fail a check, and adds headers that restrict every response to the same origin."""

    def __init__(self, app: ASGIApp, scopes_by_key: Mapping[str, frozenset[KeyScope]]) -> None:
        self.app = app
        self._scopes_by_key = {os.fsencode(key): scopes for key, scopes in scopes_by_key.items()}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_SECURITY_HEADERS]
            await send(message)

        headers = Headers(scope=scope)
        rejection = (
            _check_origin(scope, headers)
            or self._check_authorization(scope, headers)
            or _check_body(scope, headers)
        )
        return await (rejection or self.app)(scope, receive, send_with_headers)

    def _check_authorization(self, scope: Scope, headers: Headers) -> Response | None:
        if not self._scopes_by_key:
            scope[GRANTED_SCOPES_KEY] = ALL_SCOPES
            # DNS rebinding: another site can resolve its name to 127.0.0.1, and a browser then treats this server
            # as that site.
            with suppress(ValueError):
                if is_loopback(urlsplit(f"//{headers.get('host', '')}").hostname or ""):
                    return None
            return create_error_response(
                403, f"With no {API_KEY_VARIABLE}, this server accepts only a loopback Host.", "Host"
            )
        if scope["path"] in UNAUTHENTICATED_PATHS:
            return None
        request_key = _get_request_key(headers)
        for key, granted_scopes in self._scopes_by_key.items():
            if compare_digest(request_key, key):
                scope[GRANTED_SCOPES_KEY] = granted_scopes
                if (required_scope := get_required_scope(scope["path"])) in granted_scopes:
                    return None
                error = MissingScopeError(required_scope, "Authorization")
                return create_error_response(403, str(error), error.field, code=error.code)
        message = "Send the API key as `Authorization: Bearer KEY`. In a browser, give it as the password."
        return create_error_response(
            401, message, "Authorization", headers={"WWW-Authenticate": 'Basic realm="graphrec"'}
        )


def _get_request_key(headers: Headers) -> bytes:
    scheme, _, secret = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return b64decode(secret).partition(b":")[2]
    return (secret.strip() if scheme.lower() == "bearer" else headers.get("x-api-key", "")).encode("latin-1")


def _check_origin(scope: Scope, headers: Headers) -> Response | None:
    """Return a 403 response for a cross-origin request. Top-level navigation is allowed: it reveals no response."""
    if fetch_site := headers.get("sec-fetch-site"):
        is_navigation = scope["method"] == "GET" and headers.get("sec-fetch-dest") == "document"
        is_allowed = fetch_site in ("same-origin", "none") or is_navigation
    else:  # browsers send that header only to localhost and over https
        origin = headers.get("origin")
        is_allowed = origin is None or origin.partition("://")[2] == headers.get("host")
    return (
        None
        if is_allowed
        else create_error_response(
            403, "Cross-origin requests are not allowed. Call the API from a server.", "Origin"
        )
    )


def _check_body(scope: Scope, headers: Headers) -> Response | None:
    if (length := int(headers.get("content-length", 0))) > MAX_BODY_BYTES:
        return create_body_too_large_response()
    # A form or a simple request from another site cannot have this type.
    media_type = headers.get("content-type", "").partition(";")[0].strip().lower()
    # A request without a body is rejected by its route, because every write requires one.
    has_body = length or "transfer-encoding" in headers
    if has_body and scope["method"] in ("POST", "PUT") and media_type != "application/json":
        return create_error_response(415, "Send JSON, with `Content-Type: application/json`.", "Content-Type")
    return None
