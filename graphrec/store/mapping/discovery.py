"""Inspect a user's own graph: its relationship types, its paths from users to items, and the ids of its nodes."""

import shlex
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from graphrec.errors import NotFoundError, UsageError, format_unknown_name_error
from graphrec.readers.column_names import ITEM_ALIASES, USER_ALIASES, normalize_column_name
from graphrec.store import schema
from graphrec.store.driver import Store
from graphrec.store.mapping.pattern import Hop, NodePattern, PathPattern, is_quotable, quote_name

RESULT_TYPE_PREFIX = "GRAPHREC_"  # of the relationships that `write_back.py` creates
SAMPLE_SIZE = 1_000
MAX_TYPE_COUNT = 200

_USER_LABELS = frozenset([*USER_ALIASES, "person", "guest", "viewer", "listener", "traveler", "traveller"])
_ITEM_LABELS = frozenset([*ITEM_ALIASES, "film", "hotel", "restaurant", "album", "course", "show"])
# Nodes that stand for an event or a basket, between a user and an item.
_INTERMEDIATE_LABELS = frozenset(
    ["order", "basket", "cart", "session", "transaction", "invoice", "purchase", "review", "booking", "visit"]
)
_INTERNAL_LABELS = frozenset([*schema.RESERVED_LABELS, "Graphrec", "Evaluation"])

# Keeps the graph at NEO4J_URI as the source, and stores graphrec's own in the workspace.
_SELECT_WORKSPACE_COMMAND = (
    'export OTHER_NEO4J_USERNAME="$NEO4J_USERNAME" OTHER_NEO4J_PASSWORD="$NEO4J_PASSWORD" '
    'SOURCE_URI="$NEO4J_URI" NEO4J_URI='
)


class SchemaEdge(NamedTuple):
    """A relationship type between two labels, as traversed from `source`."""

    source: str
    hop: Hop
    target: str
    relationship_count: int  # of the type, between any labels


def read_schema_edges(store: Store) -> list[SchemaEdge]:
    """Return each relationship type that is not graphrec's, in both directions, with the labels of a sample."""
    internal_labels = _INTERNAL_LABELS if schema.read_marker(store) is not None else frozenset()
    edges = []
    for (name,) in store.read("CALL db.relationshipTypes()")[:MAX_TYPE_COUNT]:
        if name.startswith(RESULT_TYPE_PREFIX) or not is_quotable(name):
            continue
        query = f"""
            MATCH (a)-[:{quote_name(name)}]->(b) WITH a, b LIMIT $size
            WITH DISTINCT labels(a) AS source, labels(b) AS target
            RETURN source, target, COUNT {{ ()-[:{quote_name(name)}]->() }}"""
        for source_labels, target_labels, count in store.read(query, size=SAMPLE_SIZE):
            source, target = _select_label(source_labels), _select_label(target_labels)
            if source and target and internal_labels.isdisjoint((source, target)):
                edges += [
                    SchemaEdge(source, Hop(name), target, count),
                    SchemaEdge(target, Hop(name, is_forward=False), source, count),
                ]
    return sorted(set(edges), key=lambda edge: (edge.source, edge.target, edge.hop.format()))


def suggest_sync_command(store: Store) -> str | None:
    """Return the shell command that maps the database's own graph, or None if it has none."""
    paths_by_ends: dict[tuple[str, str], list[list[SchemaEdge]]] = defaultdict(list)
    for path in _iterate_paths(read_schema_edges(store)):
        paths_by_ends[path[0].source, path[-1].target].append(path)
    if not paths_by_ends:
        return None

    def rank_ends(ends: tuple[str, str]) -> tuple[int, int]:
        user, item = map(normalize_column_name, ends)
        forward_count = sum(
            path[-1].relationship_count * path[0].hop.is_forward for path in paths_by_ends[ends]
        )
        return (user in _USER_LABELS) + (item in _ITEM_LABELS), forward_count

    patterns = [
        PathPattern(
            tuple(map(NodePattern, [path[0].source, *(edge.target for edge in path)])),
            tuple(edge.hop for edge in path),
        ).format()
        for path in paths_by_ends[max(paths_by_ends, key=rank_ends)]
    ]
    command = shlex.join(["graphrec", "sync", *patterns])
    if schema.read_marker(store) is None and schema.find_conflicting_labels(store):
        return f'{_SELECT_WORKSPACE_COMMAND} && {command} --from "$SOURCE_URI"'
    return command


def format_loading_hint(store: Store) -> str:
    """Return how to load data into a database that has none of graphrec's."""
    if command := suggest_sync_command(store):
        return f"This database holds a graph of its own. Map it with: {command}"
    return "Load data with `graphrec ingest FILE`."


def resolve_keys(store: Store, pattern: PathPattern) -> PathPattern:
    """Return `pattern` with the id property of its user, its item and, if it has one, its second node."""
    _check_names(store, pattern)
    nodes = list(pattern.nodes)
    for index, node in enumerate(nodes):
        is_endpoint = index in (0, len(nodes) - 1)
        if node.key is None and (is_endpoint or index == 1):
            candidates = _find_key_candidates(store, node.label)
            if len(candidates) == 1:
                nodes[index] = NodePattern(node.label, candidates[0])
            elif is_endpoint:
                reason = f"{', '.join(candidates)} are all unique" if candidates else "no property is unique"
                example = NodePattern(node.label, candidates[0] if candidates else "id").format()
                raise UsageError(
                    f"Cannot infer the id of {node.label} nodes: {reason}.",
                    code="ambiguous_key",
                    field="pattern",
                    hint=f"Name it in the pattern, as in {example}.",
                )
    return PathPattern(tuple(nodes), pattern.hops)


def _select_label(labels: list[str]) -> str | None:
    """Return the label that names a node's role, or else its first."""
    role_labels = _USER_LABELS | _ITEM_LABELS | _INTERMEDIATE_LABELS
    return min(
        filter(is_quotable, labels),
        key=lambda label: (normalize_column_name(label) not in role_labels, label),
        default=None,
    )


def _iterate_paths(edges: list[SchemaEdge]) -> Iterator[list[SchemaEdge]]:
    """Yield the paths between two distinct labels: direct ones, and those through an intermediate node."""

    def is_intermediate(label: str) -> bool:
        return normalize_column_name(label) in _INTERMEDIATE_LABELS

    for first in edges:
        if first.source == first.target or is_intermediate(first.source):
            continue
        if not is_intermediate(first.target):
            yield [first]
            continue
        for second in edges:
            if second.source == first.target and second.target not in (first.source, first.target):
                yield [first, second]


def _check_names(store: Store, pattern: PathPattern) -> None:
    for kind, procedure, names in (
        ("label", "labels", [node.label for node in pattern.nodes]),
        ("relationship type", "relationshipTypes", [hop.type for hop in pattern.hops]),
        ("property", "propertyKeys", [node.key for node in pattern.nodes if node.key]),
    ):
        known_names = [record[0] for record in store.read(f"CALL db.{procedure}()")]
        for name in names:
            if name not in known_names:
                raise NotFoundError(format_unknown_name_error(kind, name, known_names), field="pattern")


def _find_key_candidates(store: Store, label: str) -> list[str]:
    """Return the text or integer properties that are unique on `label`. Constraints, then names, narrow them."""
    query = f"""
        MATCH (n:{quote_name(label)}) WITH n LIMIT $size UNWIND keys(n) AS name
        WITH name, n[name] AS value WHERE value IS :: STRING | INTEGER
        RETURN name, count(value), count(DISTINCT value) ORDER BY name"""
    statistics = store.read(query, size=100 * SAMPLE_SIZE)
    max_count = max((count for _, count, _ in statistics), default=0)
    candidates = [name for name, count, distinct in statistics if count == distinct and count > max_count / 2]
    constraints_query = """
        SHOW CONSTRAINTS YIELD type, labelsOrTypes, properties
        WHERE labelsOrTypes = [$label] AND size(properties) = 1 AND (type CONTAINS 'UNIQUE' OR type CONTAINS 'KEY')
        RETURN properties[0]"""
    constrained = {record[0] for record in store.read(constraints_query, label=label)}
    candidates = [name for name in candidates if name in constrained] or candidates
    noun = normalize_column_name(label)
    for aliases in ({f"{noun}id"}, {"id"}, {*USER_ALIASES, *ITEM_ALIASES, "uuid", "key", "code"}):
        if matches := [name for name in candidates if normalize_column_name(name) in aliases]:
            return matches
    return candidates
