"""Build the graph of paths from a history to an item. Other users appear only as counts, never by id."""

from collections.abc import Mapping, Sequence
from typing import Any

from graphrec.models.registry import SHARED_USER_KINDS
from graphrec.recommend.explain.short_reasons import get_strongest_event_type
from graphrec.serving.user_context import UserContext
from graphrec.store.driver import Store
from graphrec.store.read.item_connections import read_item_connections


def build_explanation_graph(
    store: Store,
    context: UserContext,
    users: Sequence[str],
    history: list[str],
    item: str,
    titles_by_id: Mapping[str, str | None],
    has_contributions: bool,
) -> dict[str, Any]:
    """Return a layered graph: the user, the `history` items, what they share with `item`, and `item`."""
    recommender = context.loaded_model.recommender
    ids, event_settings = recommender.catalog.items, recommender.model.settings.events
    # A model trained on filtered events, or grouped by session, counted different users than the graph has.
    filters = (
        event_settings.types,
        event_settings.min_value,
        event_settings.since,
        recommender.fitted.low_ratings,
    )
    used_all_events = event_settings.group == "user" and all(value is None for value in filters)
    is_causal = has_contributions and used_all_events and recommender.fitted.kind in SHARED_USER_KINDS
    nodes: dict[object, dict[str, Any]] = {}
    edges: dict[tuple[str, str, str], None] = {}

    def add_node(key: object, kind: str, label: str, **properties: Any) -> str:
        return nodes.setdefault(key, {"id": f"n{len(nodes)}", "kind": kind, "label": label, **properties})[
            "id"
        ]

    def add_edge(start: str, label: str, end: str) -> None:
        edges[start, end, label] = None

    user, target = (
        add_node("user", "user", "this user"),
        add_node("item", "item", titles_by_id.get(item) or item, item=item),
    )
    for connections in read_item_connections(
        store, [history_id for history_id in history if history_id != item], item, users
    ):
        history_node = add_node(
            ("history", connections.item),
            "history",
            titles_by_id.get(connections.item) or connections.item,
            item=connections.item,
        )
        add_edge(
            user,
            get_strongest_event_type(context.query.events, ids.get_index(connections.item)) or "met",
            history_node,
        )
        if connections.shared_user_count:
            label = f"{connections.shared_user_count:,} other user{'s' * (connections.shared_user_count > 1)}"
            add_edge(
                history_node,
                "met by",
                users_node := add_node(
                    ("users", history_node), "users", label, count=connections.shared_user_count
                ),
            )
            add_edge(users_node, "also met", target)
        if not is_causal:
            for kind, value in connections.shared_attributes:
                add_edge(
                    history_node,
                    kind,
                    attribute_node := add_node(("attribute", kind, value), "attribute", value),
                )
                add_edge(attribute_node, kind, target)
            for kind in connections.link_kinds:
                add_edge(history_node, kind, target)
    return {
        "role": "cause" if is_causal else "context",
        "nodes": list(nodes.values()),
        "edges": [{"from": start, "to": end, "label": label} for start, end, label in edges],
    }
