"""Run a named query or user-supplied Cypher."""

import json
import logging
import re
from collections.abc import Iterable, Mapping
from typing import Any

from graphrec.connection import Connection
from graphrec.data.ids import normalize_id
from graphrec.errors import NotFoundError, UsageError
from graphrec.serving import metapath_scoring
from graphrec.serving.similar import check_relation_name, create_missing_relation_error
from graphrec.store import named_queries
from graphrec.store.driver import Store
from graphrec.store.json_values import convert_to_json_value
from graphrec.store.model_registry import versions
from graphrec.store.read import lookups

logger = logging.getLogger(__name__)

# Parameters with these names are strings even if they look numeric. The plurals are lists of strings.
ID_PARAMETER = re.compile(r"(\w+_)?(id|item|user|model)")
ID_LIST_PARAMETER = re.compile(r"(\w+_)?(ids|items|users)|exclude")
LIMIT_PARAMETER = re.compile(r"(min|max|n|num)_\w+")  # overrides both: `max_users` is a number


def run_cypher(
    connection: Connection, name_or_query: str, params: Mapping[str, Any] | None = None, write: bool = False
) -> list[dict[str, Any]]:
    """Return the rows of a query as JSON values. The server rejects writes unless `write` is true."""
    values = _normalize_id_params(params or {})
    if not is_query_name(name_or_query):
        return _run_query(connection, name_or_query, values, write)
    query = named_queries.load_query(name_or_query.strip())
    if query.name == "metapath":
        values = metapath_scoring.resolve_query_inputs(connection.store, values)
    inputs = query.resolve_inputs(values)
    check_relation_name(inputs.get("relation"))
    rows = _run_query(connection, query.text, {"ask": inputs}, write)
    if not rows:
        _check_query_subjects(connection.store, query.name, inputs)
    if any(row.get("capped") for row in rows):
        logger.info("A hub was capped: rows marked `capped` come from a sample of its neighbors.")
    return rows


def _run_query(
    connection: Connection, statement: str, values: dict[str, Any], write: bool
) -> list[dict[str, Any]]:
    records = (
        connection.get_writable_store().run(statement, **values)
        if write
        else connection.store.read(statement, **values)
    )
    return [{key: convert_to_json_value(value) for key, value in record.items()} for record in records]


def _check_query_subjects(store: Store, name: str, inputs: dict[str, Any]) -> None:
    """Raise if the empty result of a named query is due to a missing or unknown item, user or model in `inputs`."""
    subjects = [key for key in ("item", "user", "items") if key in inputs]
    if subjects and not any(inputs[key] for key in subjects):
        raise UsageError(f"{name} needs {' or '.join(subjects)}, as in --param {subjects[0]}=ID.")
    for key in ("model", "item", "user"):
        if inputs.get(key) and not lookups.has_node(store, key, inputs[key]):
            raise NotFoundError(
                f"The graph has no {key} {inputs[key]!r}.", hint="`graphrec status` shows its contents."
            )
    if relation := inputs.get("relation"):
        live_versions = (row for row in versions.list_models(store) if row["model"] == inputs["model"])
        if not any(relation in (row["kind"], *row.get("auxiliary", ())) for row in live_versions):
            raise create_missing_relation_error(inputs["model"], relation)


def format_browser_query(name: str, params: Mapping[str, Any] | None = None) -> str:
    """Return the named query with `params` inlined, for Neo4j Browser."""
    if not is_query_name(name):
        raise UsageError(
            f"Only a named query can be printed. Choose from: {', '.join(named_queries.list_query_names())}."
        )
    return named_queries.load_query(name.strip()).format_with_inputs(_normalize_id_params(params or {}))


def list_named_queries() -> list[dict[str, Any]]:
    """Return the name, summary and parameter defaults of each named query."""
    all_queries = map(named_queries.load_query, named_queries.list_query_names())
    return [
        {"name": query.name, "answers": query.summary, "parameters": query.defaults} for query in all_queries
    ]


def is_query_name(text: str) -> bool:
    """Return whether `text` is a query name. A single word is never valid Cypher."""
    return re.fullmatch(r"[\w.-]*", text.strip()) is not None


def parse_params(pairs: Iterable[str]) -> dict[str, Any]:
    """Parse `name=value` pairs. An id is a string; any other value is JSON if it parses, or else a string."""
    params: dict[str, Any] = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals or not (name := name.strip()):
            raise UsageError(f"Write a parameter as name=value, not {pair!r}.")
        if _matches_parameter(ID_LIST_PARAMETER, name):
            parsed = _parse_json_or_text(text, parse_int=str, parse_float=str)
            params.setdefault(name, []).extend(parsed if isinstance(parsed, list) else [text])
        else:
            params[name] = text if _matches_parameter(ID_PARAMETER, name) else _parse_json_or_text(text)
    return params


def _parse_json_or_text(text: str, **options: Any) -> Any:
    try:
        return json.loads(text, parse_constant=str, **options)
    except ValueError:
        return None if text.lower() == "none" else text


def _matches_parameter(pattern: re.Pattern[str], name: str) -> bool:
    return bool(pattern.fullmatch(name)) and not LIMIT_PARAMETER.fullmatch(name)


def _normalize_id_params(params: Mapping[str, Any]) -> dict[str, Any]:
    def normalize_value(name: str, value: Any) -> Any:
        if value is None or not (
            _matches_parameter(ID_PARAMETER, name) or _matches_parameter(ID_LIST_PARAMETER, name)
        ):
            return value
        if isinstance(value, Iterable) and not isinstance(value, str | Mapping):
            return [element if isinstance(element, Mapping) else normalize_id(element) for element in value]
        if isinstance(value, Mapping):
            return value
        return [normalize_id(value)] if _matches_parameter(ID_LIST_PARAMETER, name) else normalize_id(value)

    return {name: normalize_value(name, value) for name, value in params.items()}
