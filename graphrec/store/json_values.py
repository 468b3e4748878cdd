"""Convert query results to JSON-serializable values."""

import base64
import math
from collections.abc import Mapping
from typing import Any

from neo4j.graph import Node, Path, Relationship
from neo4j.spatial import Point
from neo4j.time import Date, DateTime, Duration, Time
from neo4j.vector import Vector


def convert_to_json_value(value: Any) -> Any:
    """Convert temporal values to ISO text, bytes to base64 text, and non-finite numbers to None, recursively."""
    match value:
        case None | str() | int():
            return value
        case float():
            return value if math.isfinite(value) else None
        case bytes() | bytearray():
            return base64.b64encode(value).decode()
        case Node():
            return {"labels": sorted(value.labels), "properties": convert_to_json_value(dict(value))}
        case Relationship():
            start, end = (None if node is None else _get_endpoint_name(node) for node in value.nodes)
            return convert_to_json_value(
                {"type": value.type, "start": start, "end": end, "properties": dict(value)}
            )
        case Path():
            return {
                "nodes": convert_to_json_value(value.nodes),
                "relationships": convert_to_json_value(value.relationships),
            }
        case Date() | DateTime() | Duration() | Time():
            return value.iso_format()
        case Point():
            return {"srid": value.srid, "coordinates": convert_to_json_value(list(value))}
        case Vector():
            return convert_to_json_value(value.to_native())
        case Mapping():
            return {key: convert_to_json_value(element) for key, element in value.items()}
        case list() | tuple():
            return [convert_to_json_value(element) for element in value]
    return str(value)


def _get_endpoint_name(node: Node) -> Any:
    """Return the name of a relationship's endpoint. Its properties are known only if the query also returned the
    node.
    """
    return (
        f"{node['kind']}={node['value']}" if "Attribute" in node.labels else node.get("id", node.element_id)
    )
