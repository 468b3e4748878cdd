"""`RemoteGraphRec`: the client's calls, sent to `graphrec serve` over HTTP."""

import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from itertools import batched
from typing import TYPE_CHECKING, Any, Self, Unpack
from urllib.parse import quote
from uuid import uuid4

import httpx
import tenacity

from graphrec.client.results import Audience, Explanation, RatingPredictions, RollbackResult, UpsertResult
from graphrec.data.ids import normalize_id
from graphrec.errors import DatabaseError, GraphRecError, NotFoundError, UsageError
from graphrec.recommend.options import parse_ids, to_list
from graphrec.recommend.request import ListOptions
from graphrec.recommend.results import Recommendations
from graphrec.store.write.live_events import EventCounts, EventWriteResult

if TYPE_CHECKING:
    from graphrec.store.background_jobs import BackgroundJob

MAX_WRITE_ATTEMPTS = 4
USERS_PER_REQUEST = 100
_ERROR_TYPE_BY_STATUS = {404: NotFoundError, 422: UsageError, 503: DatabaseError}


class RemoteGraphRec:
    """A thread-safe client of `graphrec serve`. Its calls have the arguments, results and errors of `GraphRec`'s.

    It needs no access to Neo4j. An unreachable server raises `DatabaseError`.
    """

    def __init__(self, url: str, api_key: str | None = None, *, timeout: float = 30) -> None:
        headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self._http = httpx.Client(base_url=url, headers=headers, timeout=timeout)

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def check_health(self) -> None:
        self._send("GET", "/health")

    def recommend(
        self,
        user: object = None,
        *,
        items: object = None,
        session: object = None,
        record: str | None = None,
        **options: Unpack[ListOptions],
    ) -> Recommendations:
        body = _encode_subject(user, session, items) | {"record": record} | _encode_options(options)
        return Recommendations.from_json(self._send("POST", "/recommend", body=body).json())

    def recommend_many(
        self, users: Iterable[Any], **options: Unpack[ListOptions]
    ) -> dict[Any, Recommendations]:
        encoded_options = _encode_options(options)
        recommendations_by_user: dict[Any, Recommendations] = {}
        for batch in batched(to_list(users), USERS_PER_REQUEST, strict=False):
            body = {"users": parse_ids("users", batch), **encoded_options}
            lists = self._send("POST", "/recommend/batch", body=body).json()["lists"]
            recommendations_by_user.update(zip(batch, map(Recommendations.from_json, lists), strict=True))
        return recommendations_by_user

    def similar(
        self,
        item: object,
        *,
        relation: str | None = None,
        user: object = None,
        session: object = None,
        **options: Unpack[ListOptions],
    ) -> Recommendations:
        query = _encode_subject(user, session) | _encode_query_options(options)
        return Recommendations.from_json(
            self._get("/similar", item=normalize_id(item), relation=relation, **query)
        )

    def explain(
        self,
        user: object,
        item: object,
        *,
        items: object = None,
        session: object = None,
        parts: int = 5,
        **options: Unpack[ListOptions],
    ) -> Explanation:
        query = _encode_subject(user, session, items) | _encode_query_options(options)
        return self._get("/explain", item=normalize_id(item), parts=parts, **query)

    def rank(
        self, items: object, *, user: object = None, session: object = None, model: str | None = None
    ) -> Recommendations:
        body = _encode_subject(user, session, items) | {"model": model}
        return Recommendations.from_json(self._send("POST", "/rank", body=body).json())

    def predict(self, user: object, item: object, model: str | None = None) -> float:
        return self.predict_ratings(user, [item], model=model)["items"][0]["rating"]

    def predict_ratings(self, user: object, items: object, *, model: str | None = None) -> RatingPredictions:
        return self._get("/predict", user=normalize_id(user), items=parse_ids("items", items), model=model)

    def audience(
        self, item: object, model: str | None = None, n: int = 100, neighbors: int = 20, repeats: bool = False
    ) -> Audience:
        return self._get(
            "/audience", item=normalize_id(item), model=model, n=n, neighbors=neighbors, repeats=repeats
        )

    def get_history(
        self, user: object = None, *, session: object = None, n: int = 100, offset: int = 0
    ) -> list[dict[str, Any]]:
        return self._get("/history", n=n, offset=offset, **_encode_subject(user, session))["events"]

    def find_similar_users(self, user: object, n: int = 10) -> list[dict[str, Any]]:
        return self._get("/similar-users", user=normalize_id(user), n=n)["users"]

    def track(self, user: object, item: object, **event: Any) -> None:
        self.track_events([{"user": user, "item": item, **event}])

    def track_events(
        self, rows: Iterable[Mapping[str, Any]], *, idempotency_key: str | None = None
    ) -> EventWriteResult:
        """Store a batch of events. After a timeout or a 503 it is resent with the same key, so it counts once."""
        body, headers = list(map(dict, rows)), {"Idempotency-Key": idempotency_key or uuid4().hex}
        response = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(DatabaseError),
            stop=tenacity.stop_after_attempt(MAX_WRITE_ATTEMPTS),
            wait=tenacity.wait_random_exponential(0.5),
            reraise=True,
        )(self._send, "POST", "/events", body=body, headers=headers)
        return EventWriteResult(EventCounts(**response.json()), "Idempotent-Replayed" in response.headers)

    def upsert_items(self, rows: Iterable[Mapping[str, Any]]) -> UpsertResult:
        return self._send("PUT", "/items", body=list(map(dict, rows))).json()

    def upsert_users(self, rows: Iterable[Mapping[str, Any]]) -> UpsertResult:
        return self._send("PUT", "/users", body=list(map(dict, rows))).json()

    def hide(self, items: object, hidden: bool = True) -> int:
        return self.upsert_items({"item": item, "hidden": hidden} for item in set(parse_ids("items", items)))[
            "stored"
        ]

    def delete_item(self, item: object) -> None:
        self._send("DELETE", f"/items/{_encode_path_segment(item)}")

    def forget(self, user: object, *, guest: bool = False) -> int:
        return self._send("DELETE", f"/users/{_encode_path_segment(user)}", params={"guest": guest}).json()[
            "events"
        ]

    def merge_users(self, source: object, into: object, *, guest: bool = False) -> int:
        body = {"source": normalize_id(source), "into": normalize_id(into), "guest": guest}
        return self._send("POST", "/users/merge", body=body).json()["events"]

    def list_live_versions(self) -> list[dict[str, Any]]:
        return self._get("/models")["models"]

    def start_training(
        self,
        *models: str,
        name: str | None = None,
        target: str | Sequence[str] | None = None,
        seed: int | None = None,
        force: bool = False,
        settings: Mapping[str, Any] | None = None,
    ) -> "BackgroundJob":
        body = {"models": models, "name": name, "target": target, "seed": seed, "force": force}
        return self._send("POST", "/train", body=body | {"settings": dict(settings or {})}).json()

    def list_jobs(self) -> "list[BackgroundJob]":
        return self._get("/jobs")["jobs"]

    def rollback(self, model: str | None = None) -> RollbackResult:
        return self._send("POST", "/rollback", body={"model": model}).json()

    def _get(self, path: str, **query: Any) -> Any:
        return self._send(
            "GET", path, params={name: value for name, value in query.items() if value is not None}
        ).json()

    def _send(
        self,
        method: str,
        path: str,
        *,
        params: dict[str, Any] | None = None,
        body: Any = None,
        headers: Mapping[str, str] | None = None,
    ) -> httpx.Response:
        content = None if body is None else json.dumps(body, default=_encode_value)
        try:
            response = self._http.request(
                method,
                path,
                params=params,
                content=content,
                headers={"Content-Type": "application/json", **(headers or {})},
            )
        except httpx.TransportError as error:
            raise DatabaseError(
                f"Cannot reach graphrec at {self._http.base_url.host}: {error}.", code="server_unreachable"
            ) from error
        if response.is_success:
            return response
        raise _convert_error_response(response)


def _convert_error_response(response: httpx.Response) -> GraphRecError:
    try:
        error = response.json()
        message, details = error["error"], {name: error[name] for name in ("code", "field", "hint")}
    except (ValueError, LookupError, TypeError):  # from a proxy, or from another program
        error_type = DatabaseError if response.is_server_error else GraphRecError
        return error_type(
            f"The server answered {response.status_code} {response.reason_phrase}.", code="http_error"
        )
    message = message.removesuffix(f" {details['hint']}")
    return _ERROR_TYPE_BY_STATUS.get(response.status_code, GraphRecError)(message, **details)


def _encode_value(value: Any) -> Any:
    """Return a JSON value for a date, a numpy value or a collection."""
    if isinstance(value, date):
        return value.isoformat()
    if hasattr(value, "tolist"):
        return value.tolist()
    return list(value) if isinstance(value, Iterable) else str(value)


def _encode_path_segment(node_id: object) -> str:
    # Unescaped, the ids "." and ".." would be resolved as path segments.
    return quote(normalize_id(node_id), safe="").replace(".", "%2E")


def _encode_subject(user: object, session: object, items: object = None) -> dict[str, Any]:
    subject: dict[str, Any] = {
        name: normalize_id(value)
        for name, value in (("user", user), ("session", session))
        if value is not None
    }
    return subject if items is None else subject | {"items": parse_ids("items", items)}


def _encode_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return `options` with each rule as a list of strings, the form that a body and a query string share."""
    encoded = {name: value for name, value in options.items() if value is not None}
    if isinstance(where := encoded.get("where"), Mapping):
        encoded["where"] = json.dumps(dict(where), default=_encode_value)
    if isinstance(caps := encoded.get("max_per"), Mapping):
        encoded["max_per"] = [f"{field}={max_count}" for field, max_count in caps.items()]
    for name in encoded.keys() & {"where", "boost", "max_per", "fields", "exclude_events", "repeats"}:
        if not isinstance(encoded[name], bool):
            encoded[name] = to_list(encoded[name])
    if "exclude" in encoded:
        encoded["exclude"] = parse_ids("exclude", encoded["exclude"])
    return encoded


def _encode_query_options(options: Mapping[str, Any]) -> dict[str, Any]:
    encoded = _encode_options(options)
    if isinstance(encoded.get("repeats"), list):
        encoded["repeat_type"] = encoded.pop("repeats")
    return encoded
