"""Cypher fragments that lock nodes. Neo4j holds a write lock until the transaction ends.

To avoid deadlocks, every event writer locks users, then items, then the `Graphrec` marker, each in id order.
"""


def format_lock(node: str) -> str:
    """Return a clause that takes the write lock of `node` without changing it."""
    return f"SET {node}._lock = true REMOVE {node}._lock"


def format_exists_check(node: str) -> str:
    """Return a predicate that `node` still exists: `format_lock` succeeds on a node deleted during the wait."""
    return f"size(keys({node})) > 0"
