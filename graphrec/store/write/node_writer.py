"""Patch items or users from a catalog table: their properties, attributes and bins."""

from collections.abc import Callable
from functools import partial

import polars as pl

from graphrec.progress import track_progress
from graphrec.readers.tables import CatalogTable
from graphrec.store.driver import Store, Transaction
from graphrec.store.locking import format_lock
from graphrec.store.schema import read_marker, touch_marker
from graphrec.store.tombstones import guard_tombstones, resolve_undated_ids
from graphrec.store.write import binning
from graphrec.store.write.batch_writer import merge_nodes

BATCH_NODES = 2_000

_SET_PROPERTIES = """
    UNWIND range(0, size($nodes) - 1) AS k
    MATCH (n) WHERE id(n) = $nodes[k]
    SET n += $rows[k]"""

_REPLACE_ATTRIBUTES = f"""
    UNWIND range(0, size($nodes) - 1) AS k
    MATCH (n) WHERE id(n) = $nodes[k]
    WITH n, $attributes[k] AS new_ids,
        [(n)-[has:HAS]->(a) WHERE a.kind IN $kinds AND NOT a.kind IN $kept_kinds[k] | has] AS stored_links
    CALL (n, new_ids, stored_links) {{
        WITH [has IN stored_links | id(endNode(has))] AS stored_ids
        UNWIND [attribute_id IN new_ids WHERE NOT attribute_id IN stored_ids] AS attribute_id
        MATCH (a) WHERE id(a) = attribute_id
        CREATE (n)-[:HAS]->(a)
    }}
    UNWIND [has IN stored_links WHERE NOT id(endNode(has)) IN new_ids] AS has
    WITH has, endNode(has) AS a
    DELETE has
    WITH DISTINCT a
    {format_lock("a")}
    WITH a WHERE NOT EXISTS {{ (a)--() }}
    DELETE a"""


def read_attribute_kinds(store: Store, role: str) -> list[str]:
    """Return the columns from which earlier files of this `role` created attributes."""
    return (read_marker(store) or {}).get(f"{role}_kinds", [])


def write_nodes(store: Store, role: str, table: CatalogTable) -> int:
    """Store the rows of `table` on "item" or "user" nodes, and return the number of created nodes."""
    kinds = sorted({*table.attribute_kinds, *table.numeric_columns})
    _register_names(store, f"{role}_kinds", kinds)
    attributes = [table.attributes.select("id", "kind", "value")]
    with track_progress(f"Storing {role}s", table.properties.height, f"{role}s") as update_progress:
        for kind in table.numeric_columns:
            bin_edges = binning.select_bin_edges(store, role, table.properties.select("id", kind))
            if bin_edges.nodes_to_rebin.height:
                _write_batches(
                    store,
                    role,
                    bin_edges.nodes_to_rebin.select("id"),
                    bin_edges.build_attributes(bin_edges.nodes_to_rebin),
                    [kind],
                )
            bin_edges.save(store)
            attributes.append(bin_edges.build_attributes(table.properties))
        return _write_batches(
            store,
            role,
            table.properties,
            pl.concat(attributes),
            kinds,
            update_progress,
            table.keeps_stored_values,
        )


def _register_names(store: Store, marker_property: str, names: list[str]) -> None:
    """Add `names` to a list on the `Graphrec` node."""
    store.write(
        f"MATCH (g:Graphrec) {format_lock('g')} WITH g, coalesce(g.{marker_property}, []) AS known "
        f"SET g.{marker_property} = known + [name IN $names WHERE NOT name IN known]",
        names=names,
    )


def _write_batches(
    store: Store,
    role: str,
    nodes: pl.DataFrame,
    attributes: pl.DataFrame,
    kinds: list[str],
    update_progress: Callable[[int], None] = lambda count: None,
    keeps_stored_values: bool = False,
) -> int:
    nodes = nodes.sort("id")
    batch_indices = nodes.select("id", batch=pl.int_range(pl.len()) // BATCH_NODES)
    attributes_by_batch = attributes.join(batch_indices, on="id").partition_by(
        "batch", as_dict=True, include_key=False
    )
    created_count = 0
    for batch_index, batch in enumerate(nodes.iter_slices(BATCH_NODES)):
        batch_attributes = attributes_by_batch.get((batch_index,), attributes.clear())
        patch_batch = partial(
            _patch_nodes,
            role=role,
            nodes=batch,
            attributes=batch_attributes,
            kinds=kinds,
            keeps_stored_values=keeps_stored_values,
        )
        created_count += store.transact(patch_batch, retry_on_deleted_node=True)
        update_progress(batch.height)
    return created_count


def _patch_nodes(
    tx: Transaction,
    role: str,
    nodes: pl.DataFrame,
    attributes: pl.DataFrame,
    kinds: list[str],
    keeps_stored_values: bool,
) -> int:
    with guard_tombstones(tx, nodes["id"].to_list() if role == "user" else []) as tombstones:
        is_current = ~pl.col("id").is_in(list(resolve_undated_ids(tx.run, tombstones)))
        nodes, attributes = nodes.filter(is_current), attributes.filter(is_current)
        node_ids, created_count = merge_nodes(tx, role, nodes.select("id"), locked=True)
    rows = nodes.drop("id").to_dicts()
    if keeps_stored_values:
        rows = [{name: value for name, value in row.items() if value is not None} for row in rows]
    if nodes.width > 1:
        tx.run(_SET_PROPERTIES, nodes=node_ids.to_list(), rows=rows).consume()
    if kinds:
        keys = attributes.select("kind", "value").unique().sort("kind", "value")
        # Locked, so that no other writer deletes one as an orphan before it is linked.
        keys = keys.with_columns(merge_nodes(tx, "attribute", keys, locked=True)[0])
        attribute_lists = (
            attributes.join(keys, on=["kind", "value"]).group_by("id").agg(pl.col("node").unique())
        )
        attribute_nodes = nodes.select("id").join(
            attribute_lists, on="id", how="left", maintain_order="left"
        )["node"]
        tx.run(
            _REPLACE_ATTRIBUTES,
            nodes=node_ids.to_list(),
            attributes=attribute_nodes.fill_null([]).to_list(),
            kinds=kinds,
            kept_kinds=[[kind for kind in kinds if kind not in row] for row in rows]
            if keeps_stored_values
            else [[]] * nodes.height,
        ).consume()
    touch_marker(tx, catalog_changed=role == "item")
    return created_count
