"""Run a named query so that it returns one record per item: `item`, `others`, `scores` and `capped`."""

from typing import Any

from graphrec.store.driver import Record, Store
from graphrec.store.named_queries import NamedQuery

_PER_ITEM_QUERY = """
UNWIND $inputs AS ask
CALL (ask) {{
  CALL (ask) {{
{body}
  }}
  RETURN collect(item) AS others, collect(score) AS scores, max(capped) AS capped
}}
RETURN ask.item AS item, others, scores, capped
"""

# _RETURN_LISTS_CLAUSE replaces `metapath.cypher` from this marker on, where the lists are summed.
_AGGREGATION_MARKER = "// Add up the lists.\n"
_RETURN_LISTS_CLAUSE = """UNWIND neighbor_lists AS neighbor_list
RETURN neighbor_list.start_node.id AS item, [row IN neighbor_list.scored_items | row.target_item.id] AS others,
       [row IN neighbor_list.scored_items | row.score] AS scores, neighbor_list.capped AS capped
"""


def read_per_item(store: Store, query: NamedQuery, item_inputs: list[dict[str, Any]]) -> list[Record]:
    """Run a single-item `query` once for each map in `item_inputs`, in one round trip."""
    return store.read(_PER_ITEM_QUERY.format(body=query.body), inputs=item_inputs)


def read_unaggregated(store: Store, query: NamedQuery, inputs: dict[str, Any]) -> list[Record]:
    """Run the meta-path `query` for `inputs["items"]`, without summing their lists."""
    return store.read(query.text.partition(_AGGREGATION_MARKER)[0] + _RETURN_LISTS_CLAUSE, ask=inputs)
