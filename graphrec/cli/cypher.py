"""The `cypher` command."""

from typing import Any

import click

from graphrec.cli.client_factory import create_client
from graphrec.cli.output import format_table, json_option, print_output


@click.command()
@click.argument("query", required=False, metavar="[NAME|QUERY]")
@click.option(
    "--param",
    "pairs",
    multiple=True,
    metavar="NAME=VALUE",
    help="A query parameter. Ids are kept as strings.",
)
@click.option("--write", is_flag=True, help="Allow the query to modify the graph.")
@click.option(
    "--print", "show", is_flag=True, help="Print a named query with its parameters, for Neo4j Browser."
)
@json_option
def cypher(query: str | None, pairs: tuple[str, ...], write: bool, show: bool, as_json: bool) -> None:
    """Run a named query or a Cypher statement. With no argument, list the named queries.

    \b
    graphrec cypher swing --param item=A --param n=5
    graphrec cypher swing --param user=u1 --print
    graphrec cypher 'MATCH (i:Item) RETURN count(i) AS items'
    """
    client = create_client()
    params = client.parse_query_parameters(pairs)
    if query is None:
        available_queries = client.list_named_queries()
        print_output(as_json, available_queries, format_table(available_queries, ["name", "answers"]))
    elif show:
        text = client.format_named_query(query, params)
        print_output(as_json, {"query": text}, text.rstrip())
    else:
        rows = client.run_query(query, params, write=write)
        print_output(
            as_json,
            rows,
            format_table([{key: _abbreviate_value(value) for key, value in row.items()} for row in rows])
            or "No rows.",
        )


def _abbreviate_value(value: Any) -> Any:
    """Abbreviate a node or path in Cypher pattern syntax, omitting long properties such as vectors."""
    match value:
        case {"labels": [label, *_], "properties": dict(properties)}:
            names = (
                str(properties[key]) for key in ("id", "title", "name", "kind", "value") if key in properties
            )
            return f"(:{' '.join([label, *names])})"
        case {"nodes": [first, *nodes], "relationships": [*relationships]} if len(nodes) == len(
            relationships
        ):
            hops = (
                f"-[:{relationship['type']}]-{_abbreviate_value(node)}"
                for relationship, node in zip(relationships, nodes, strict=True)
            )
            return _abbreviate_value(first) + "".join(hops)
        case [*values]:
            return [_abbreviate_value(element) for element in values]
    return value
