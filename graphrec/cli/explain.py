"""The `explain` command."""

from typing import TYPE_CHECKING, Any

import click

from graphrec.cli.client_factory import create_client
from graphrec.cli.history_options import history_options
from graphrec.cli.options import rule_options
from graphrec.cli.output import format_cell, format_table, json_option, print_output

if TYPE_CHECKING:
    from graphrec.client import Explanation

_ATTRIBUTION_HEADINGS = {
    "sum": "Contribution of each history item:",
    "leave-one-out": "Score decrease when each history item is removed:",
}
_PATH_HEADINGS = {
    "cause": "Paths that produce the score:",
    "context": "Paths, as context (the score is not computed from them):",
}


@click.command()
@click.argument("names", nargs=-1, metavar="[USER] ITEM")
@rule_options
@history_options
@click.option("--parts", default=5, show_default=True, help="Maximum number of score contributions to show.")
@json_option
def explain(
    names: tuple[str, ...],
    items: tuple[str, ...],
    repeats: bool,
    repeat_type: tuple[str, ...],
    as_json: bool,
    **options: Any,
) -> None:
    """Explain why an item is or is not recommended to a user.

    \b
    graphrec explain u17 i42
    graphrec explain u17 i42 --model eges --where 'price<100'
    graphrec explain --items i1 --items i2 i42
    """
    if not (len(names) == 2 or (len(names) == 1 and (items or options["session"]))):
        raise click.UsageError("Expected USER and ITEM, or only ITEM with --items or --session.")
    user = names[0] if len(names) == 2 else None
    explanation = create_client().explain(
        user, names[-1], items=items or None, repeats=repeats or repeat_type, **options
    )
    print_output(
        as_json,
        explanation,
        "\n\n".join(
            filter(
                None,
                (
                    _format_item_status(explanation),
                    *_format_contributions(explanation),
                    _format_paths(explanation["graph"]),
                ),
            )
        ),
    )


def _format_item_status(explanation: "Explanation") -> str:
    score_line = (
        None
        if explanation["score"] is None
        else f"Its {explanation['model']} score is {explanation['score']:.6g}."
    )
    lines = explanation["message"], score_line, explanation["because"] and f"{explanation['because']}."
    return "\n".join(map(format_cell, filter(None, lines)))


def _format_contributions(explanation: "Explanation") -> list[str]:
    sections = []
    if method := explanation["method"]:  # None if there are no contributions
        remainder_rows = [
            {"item": f"({part['source']})", "score": part["score"]} for part in explanation["remainder_parts"]
        ]
        formatted_rows = format_table(
            explanation["parts"] + remainder_rows, ("item", "title", "type", "score")
        )
        sections.append(f"{_ATTRIBUTION_HEADINGS[method]}\n{formatted_rows}")
    if explanation["members"]:
        sections.append(f"Contribution of each model:\n{format_table(explanation['members'])}")
    return sections


def _format_paths(graph: dict[str, Any]) -> str:
    nodes = {node["id"]: node for node in graph["nodes"]}
    connections_by_node: dict[str, list[str]] = {}
    for edge in graph["edges"]:
        if nodes[edge["from"]]["kind"] == "history":
            target = nodes[edge["to"]]
            descriptions = {"users": target["label"], "attribute": f"{edge['label']} {target['label']}"}
            connections_by_node.setdefault(edge["from"], []).append(
                descriptions.get(target["kind"], f"a link ({edge['label']})")
            )
    rows = [
        {"from": nodes[node_id]["label"], "shares": connections}
        for node_id, connections in connections_by_node.items()
    ]
    return f"{_PATH_HEADINGS[graph['role']]}\n{format_table(rows)}" if rows else ""
