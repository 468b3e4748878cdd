"""Read the events and the catalog of a user's own graph. No query here writes."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from graphrec.store.driver import Store
from graphrec.store.json_values import convert_to_json_value
from graphrec.store.mapping.discovery import read_schema_edges
from graphrec.store.mapping.pattern import NodePattern, PathPattern, quote_name

# The watermark is this many events before the latest, so that a few late or future-dated events are tolerated.
OVERLAP_EVENT_COUNT = 100


class Watermark(NamedTuple):
    """A value of the time property, in its own Cypher type, and the number of events that were earlier."""

    time: Any
    earlier_count: int


class EventSource:
    """The matches of `pattern`. A row has the properties of the relationships and of the intermediate nodes."""

    def __init__(self, store: Store, pattern: PathPattern) -> None:
        self._store, self._pattern = store, pattern
        self._match = f"MATCH {pattern.format_cypher()}"
        hop_count = len(pattern.hops)
        # Where two have a property of the same name, the one nearer to the item takes precedence.
        self._variables = [name for index in range(hop_count) for name in (f"n{index}", f"r{index}")][1:]

    def iterate_rows(
        self, *, limit: int | None = None, time_property: str | None = None, since: Any = None
    ) -> Iterator[dict[str, Any]]:
        """Yield the rows, without those whose `time_property` is before `since`."""
        nodes = self._pattern.nodes
        ids = {"user": 0, "item": len(nodes) - 1} | ({"session": 1} if nodes[1:-1] and nodes[1].key else {})
        id_columns = ", ".join(
            f"{role}: n{index}.{quote_name(nodes[index].key or '')}" for role, index in ids.items()
        )
        is_earlier = (
            f"coalesce({self._format_time(time_property)} < $since, false)" if time_property else "false"
        )
        query = f"""
            {self._match} WHERE NOT {is_earlier}
            RETURN {", ".join(f"properties({name})" for name in self._variables)}, {{{id_columns}}}
            {"LIMIT $limit" if limit else ""}"""
        for record in self._store.stream(query, since=since, limit=limit):
            row = {name: value for properties in record for name, value in properties.items()}
            yield convert_to_json_value(row) | {"relationship": self._pattern.hops[0].type}

    def find_watermark(self, time_property: str) -> Watermark | None:
        query = f"""
            {self._match} WITH {self._format_time(time_property)} AS time WHERE time IS NOT NULL
            WITH time ORDER BY time DESC LIMIT $overlap RETURN min(time)"""
        time = self._store.read(query, overlap=OVERLAP_EVENT_COUNT)[0][0]
        return None if time is None else Watermark(time, self.count_earlier_events(time_property, time))

    def count_earlier_events(self, time_property: str, time: Any) -> int:
        query = f"{self._match} WHERE {self._format_time(time_property)} < $time RETURN count(*)"
        return self._store.read(query, time=time)[0][0]

    def _format_time(self, time_property: str) -> str:
        values = [f"{name}.{quote_name(time_property)}" for name in reversed(self._variables)]
        return values[0] if len(values) == 1 else f"coalesce({', '.join(values)})"


def iterate_catalog_rows(
    store: Store, item: NodePattern, excluded_labels: set[str]
) -> Iterator[dict[str, Any]]:
    """Yield each item's properties, and a list of names for each relationship type to a named node.

    `(:Product)-[:IN_CATEGORY]->(:Category {name: "Tea"})` gives `in_category: ["Tea"]`. Nodes with one of
    `excluded_labels` are not read.
    """
    edges = [
        edge
        for edge in read_schema_edges(store)
        if edge.source == item.label and edge.target not in {item.label, *excluded_labels}
    ]
    name_lists = (
        f"""COLLECT {{
            MATCH (n){edge.hop.format_cypher()}{NodePattern(edge.target).format_cypher("m")}
            WITH toStringOrNull(coalesce(m.name, m.title, m[$name_properties[{index}]])) AS name
            WHERE name IS NOT NULL RETURN DISTINCT name ORDER BY name
        }}"""
        for index, edge in enumerate(edges)
    )
    query = f"""
        MATCH {item.format_cypher("n")} WHERE n.{quote_name(item.key or "")} IS NOT NULL
        RETURN properties(n), [{", ".join(name_lists)}]"""
    name_properties = [f"{edge.target[0].lower()}{edge.target[1:]}Name" for edge in edges]
    for properties, lists in store.stream(query, name_properties=name_properties):
        linked_names: dict[str, list[str]] = {}
        for edge, names in zip(edges, lists, strict=True):
            if names:
                linked_names.setdefault(edge.hop.type.lower(), []).extend(names)
        yield linked_names | convert_to_json_value(properties)
