"""Read from the graph the schema that meta-paths are validated against."""

from graphrec.data.metapaths import FOLLOWS, ITEM, USER, MetaPathSchema, PathStep, StepCardinality
from graphrec.store.driver import Store

# Answered from Neo4j's count store, without a scan.
RELATIONSHIP_COUNTS_QUERY = "RETURN " + ", ".join(
    f"COUNT {{ ()-[:{name}]->() }} AS {name}" for name in ("INTERACTED", "FOLLOWS", "HAS", "LINKED")
)

ATTRIBUTE_STEPS_QUERY = """
MATCH (b:Attribute) WHERE NOT b.kind IN $reserved
UNWIND [["item", COUNT { (b)<-[:HAS]-(:Item) }], ["user", COUNT { (b)<-[:HAS]-(:User) }]] AS owners
WITH b, owners WHERE owners[1] > 0
RETURN owners[0], replace(b.kind, "-", "_"), null, false, sum(owners[1]), count(b)
"""

LINK_STEPS_QUERY = """
MATCH (a:Item|Attribute) WHERE a:Item OR NOT a.kind IN $reserved
WITH a, a:Item OR EXISTS { (a)<-[:HAS]-(:Item) } AS counted
MATCH (a)-[r:LINKED]-(b) WHERE b:Item OR NOT b.kind IN $reserved
UNWIND CASE WHEN NOT r.directed THEN [false] WHEN a = b THEN [false, true] ELSE [a = endNode(r)] END AS back
WITH [node IN [a, b] | CASE WHEN node:Item THEN "item" ELSE replace(node.kind, "-", "_") END] AS ends,
     replace(r.kind, "-", "_") AS kind, back, b, count(DISTINCT CASE WHEN counted THEN a END) AS sources
RETURN ends[0], ends[1], kind, back, sum(sources), sum(sign(sources))
"""


def count_relationships(store: Store) -> dict[str, int]:
    """Return the number of relationships of each type that paths follow."""
    return dict(store.read(RELATIONSHIP_COUNTS_QUERY)[0])


def read_fan_outs(store: Store) -> dict[PathStep, StepCardinality]:
    """Return the fan-out of each step over attributes or links. This scans all attributes and links."""
    rows = (
        row
        for query in (ATTRIBUTE_STEPS_QUERY, LINK_STEPS_QUERY)
        for row in store.read(query, reserved=[ITEM, USER, FOLLOWS])
    )
    return {PathStep(*row[:4]): StepCardinality(*row[4:]) for row in map(list, rows)}


def build_path_schema(
    fan_outs: dict[PathStep, StepCardinality], relationship_counts: dict[str, int]
) -> MetaPathSchema:
    user_steps = (PathStep(ITEM, USER), PathStep(USER, USER, FOLLOWS))
    return MetaPathSchema(
        fan_outs
        | {step: StepCardinality(0, 0) for step in user_steps if relationship_counts[step.relationship]}
    )
