"""Store links between items, users and attributes. Reloading a link overwrites its weight and adds no duplicate."""

from functools import partial

import polars as pl

from graphrec.progress import track_progress
from graphrec.readers.tables import LinkTable
from graphrec.store.driver import Store, Transaction
from graphrec.store.schema import touch_marker
from graphrec.store.tombstones import guard_tombstones, resolve_undated_ids
from graphrec.store.write.batch_writer import BATCH_ROWS, merge_nodes
from graphrec.store.write.user_resolution import resolve_links

_PROPERTIES = {"LINKED": ["kind", "weight", "directed"], "FOLLOWS": ["weight"], "HAS": []}
_NODE_ROLES = ("item", "user")


def write_links(store: Store, table: LinkTable) -> None:
    relationship = _get_relationship_type(table.ends)
    links = _aggregate_links(table, relationship)
    with track_progress("Storing links", links.height, "links") as update_progress:
        endpoint_types = table.ends
        if relationship == "LINKED" and not table.directed and endpoint_types[0] > endpoint_types[1]:
            links, endpoint_types = (
                links.rename({"from": "to", "to": "from"}),
                (endpoint_types[1], endpoint_types[0]),
            )
        for batch in links.sort("from", "to").iter_slices(BATCH_ROWS):
            write_batch = partial(
                _write_batch, relationship=relationship, links=batch, endpoint_types=endpoint_types
            )
            store.transact(write_batch, retry_on_deleted_node=True)
            update_progress(batch.height)


def _get_relationship_type(endpoint_types: tuple[str, str]) -> str:
    if endpoint_types == ("user", "user"):
        return "FOLLOWS"
    return "HAS" if endpoint_types[0] in _NODE_ROLES and endpoint_types[1] not in _NODE_ROLES else "LINKED"


def _aggregate_links(table: LinkTable, relationship: str) -> pl.DataFrame:
    """Return one row for each relationship, with the weights of duplicate rows summed."""
    key = ["from", "to", "kind"] if relationship == "LINKED" else ["from", "to"]
    # Sorted, because a floating-point sum depends on the order and the graph must be deterministic.
    links = table.rows.group_by(key).agg(pl.col("weight").sort().sum())
    is_symmetric = not table.directed and table.ends[0] == table.ends[1]
    if is_symmetric:
        # Many files list an undirected link from both ends. It is still one link.
        sorted_endpoints = {"from": pl.min_horizontal("from", "to"), "to": pl.max_horizontal("from", "to")}
        links = links.with_columns(**sorted_endpoints).group_by(key).agg(pl.col("weight").max())
    if is_symmetric and relationship == "FOLLOWS":
        reverse_links = links.filter(pl.col("from") != pl.col("to")).rename({"from": "to", "to": "from"})
        links = pl.concat([links, reverse_links.select(links.columns)])
    links = links.with_columns(directed=pl.lit(table.directed))
    return links.select("from", "to", *_PROPERTIES[relationship])


def _replace_with_node_ids(
    tx: Transaction, links: pl.DataFrame, endpoint_types: tuple[str, str]
) -> pl.DataFrame:
    """Replace the `from` and `to` ids with internal node ids, merging the nodes and locking the sources."""
    for column, endpoint_type in zip(("from", "to"), endpoint_types, strict=True):
        names = links[column].unique().sort()
        keys = (
            names.to_frame("id")
            if endpoint_type in _NODE_ROLES
            else pl.select(kind=pl.lit(endpoint_type), value=names)
        )
        node_ids, _ = merge_nodes(
            tx, endpoint_type if endpoint_type in _NODE_ROLES else "attribute", keys, locked=column == "from"
        )
        links = links.with_columns(pl.col(column).replace_strict(names, node_ids))
    return links


def _write_batch(
    tx: Transaction, relationship: str, links: pl.DataFrame, endpoint_types: tuple[str, str]
) -> None:
    user_columns = [
        column
        for column, endpoint_type in zip(("from", "to"), endpoint_types, strict=True)
        if endpoint_type == "user"
    ]
    users = list({user for column in user_columns for user in links[column].unique()})
    with guard_tombstones(tx, users) as tombstones:
        links = resolve_links(links, user_columns, resolve_undated_ids(tx.run, tombstones))
        if links.height:
            _write_resolved_links(tx, relationship, links, endpoint_types)


def _write_resolved_links(
    tx: Transaction, relationship: str, links: pl.DataFrame, endpoint_types: tuple[str, str]
) -> None:
    """Lock each source and expand it once, which unlike `MERGE` stays fast on nodes with many links."""
    links = _replace_with_node_ids(tx, links, endpoint_types)
    targets_by_source = links.group_by("from", maintain_order=True).agg("to")
    stored = tx.run(
        f"""UNWIND range(0, size($from) - 1) AS k
            MATCH (a) WHERE id(a) = $from[k]
            WITH a, $to[k] AS targets
            MATCH (a)-[r:{relationship}]->(b) WHERE id(b) IN targets
            RETURN collect(id(a)) AS from, collect(id(b)) AS to, collect(coalesce(r.kind, '')) AS kind,
                   collect(id(r)) AS link""",
        targets_by_source.to_dict(as_series=False),
    ).single(strict=True)
    schema = {"from": pl.Int64, "to": pl.Int64, "kind": pl.String, "link": pl.Int64}
    key = [name for name in ("from", "to", "kind") if name in links.columns]
    links = links.join(pl.DataFrame(dict(stored), schema=schema).select(*key, "link"), on=key, how="left")
    properties = "{" + ", ".join(f"{name}: ${name}[k]" for name in _PROPERTIES[relationship]) + "}"
    new_links, existing_links = (
        links.filter(pl.col("link").is_null()),
        links.drop_nulls("link").filter(~pl.col("redirected")),
    )
    unwind_clause = "UNWIND range(0, size($from) - 1) AS k"
    tx.run(
        f"{unwind_clause} MATCH (a) WHERE id(a) = $from[k] MATCH (b) WHERE id(b) = $to[k] "
        f"CREATE (a)-[:{relationship} {properties}]->(b)",
        new_links.to_dict(as_series=False),
    ).consume()
    tx.run(
        f"{unwind_clause} MATCH ()-[r]->() WHERE id(r) = $link[k] SET r += {properties}",
        existing_links.to_dict(as_series=False),
    ).consume()
    touch_marker(tx, catalog_changed=endpoint_types != ("user", "user"))
