"""Bin edges of numeric columns. They are stored in the graph, so that a later patch uses the same bins."""

import json
from dataclasses import dataclass

import polars as pl

from graphrec.readers.binning import assign_bin_labels, compute_bin_edges
from graphrec.store.driver import Store, Transaction
from graphrec.store.locking import format_lock
from graphrec.store.schema import read_marker

# Edges computed from a few initial rows fit a full catalog badly, so growth by this factor recomputes them.
REBIN_GROWTH_FACTOR = 2


@dataclass(frozen=True)
class BinEdges:
    """The bin edges of one column, and the catalog size at which they were computed."""

    role: str
    kind: str
    edges: list[float]
    value_count: int
    node_count: int
    # `id` and the column, for nodes outside the input file whose bin must be recomputed
    nodes_to_rebin: pl.DataFrame

    def build_attributes(self, nodes: pl.DataFrame) -> pl.DataFrame:
        """Return `id`, `kind` and `value` (the bin label) for each of `nodes` that has a numeric value."""
        labels = assign_bin_labels(nodes[self.kind], self.edges)
        return nodes.select("id", kind=pl.lit(self.kind), value=labels).drop_nulls()

    def save(self, store: Store) -> None:
        def update_marker(tx: Transaction) -> None:
            result = tx.run(
                f"MATCH (g:Graphrec) {format_lock('g')} RETURN coalesce(g.{self.role}_bands, '{{}}')"
            )
            edges_by_kind = json.loads(result.single(strict=True)[0])
            edges_by_kind[self.kind] = {
                "edges": self.edges,
                "values": self.value_count,
                "nodes": self.node_count,
            }
            query = f"MATCH (g:Graphrec) SET g.{self.role}_bands = $bands"
            tx.run(query, bands=json.dumps(edges_by_kind, sort_keys=True)).consume()

        store.transact(update_marker)


def select_bin_edges(store: Store, role: str, nodes: pl.DataFrame) -> BinEdges:
    """Return the bin edges for `nodes`, which has `id` and one numeric column.

    The stored edges are reused unless the value count or node count has grown by more than REBIN_GROWTH_FACTOR.
    """
    kind, label = nodes.columns[1], role.capitalize()
    nodes = nodes.cast({kind: pl.Float64})
    stored = json.loads((read_marker(store) or {}).get(f"{role}_bands", "{}")).get(kind)
    node_count = store.read(f"MATCH (n:{label}) RETURN count(n)")[0][0]
    if (
        stored
        and nodes[kind].count() <= REBIN_GROWTH_FACTOR * stored["values"]
        and node_count <= REBIN_GROWTH_FACTOR * stored["nodes"]
    ):
        return BinEdges(role, kind, stored["edges"], stored["values"], stored["nodes"], nodes.clear())
    ids, values = store.read(
        f"MATCH (n:{label}) WHERE n[$kind] IS :: INTEGER NOT NULL | FLOAT NOT NULL "
        "RETURN collect(n.id), collect(toFloat(n[$kind]))",
        kind=kind,
    )[0]
    nodes_to_rebin = pl.DataFrame([ids, values], schema=nodes.schema, orient="col").join(
        nodes, on="id", how="anti"
    )
    all_values = pl.concat([nodes[kind], nodes_to_rebin[kind]]).drop_nulls()
    return BinEdges(
        role,
        kind,
        compute_bin_edges(all_values),
        len(all_values),
        max(node_count, nodes.height),
        nodes_to_rebin,
    )
