"""The types that item and user properties have in the graph."""

import json

from graphrec.store.driver import Store
from graphrec.store.schema import read_marker

SAMPLE_NODE_COUNT = 1_000


def get_numeric_fraction(store: Store, role: str, name: str) -> float:
    """Return the fraction of the stored values of property `name` that are numbers, or 0 if it has no values.

    A property that never had bands is sampled, so that a patch of a text property does not scan every node.
    """
    has_bands = name in json.loads((read_marker(store) or {}).get(f"{role}_bands", "{}"))
    limit_clause = "" if has_bands else f"LIMIT {SAMPLE_NODE_COUNT}"
    query = f"""
        MATCH (n:{role.capitalize()}) WITH n[$name] AS value {limit_clause}
        WITH value WHERE value IS NOT NULL
        RETURN coalesce(avg(toInteger(value IS :: INTEGER | FLOAT)), 0.0)"""
    return store.read(query, name=name)[0][0]
