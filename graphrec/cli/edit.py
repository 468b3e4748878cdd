"""The `hide`, `forget`, `merge-users` and `prune` commands."""

from dataclasses import asdict

import click

from graphrec.cli.client_factory import create_client
from graphrec.cli.output import json_option, print_output

guest_option = click.option(
    "--guest", is_flag=True, help="The first argument is a session id, not a user id."
)


@click.command()
@click.argument("items", nargs=-1, required=True, metavar="ITEM...")
@click.option("--undo", is_flag=True, help="Unhide the items.")
@json_option
def hide(items: tuple[str, ...], undo: bool, as_json: bool) -> None:
    """Exclude items from all results, immediately. Their events are still used for scoring.

    \b
    graphrec hide i1 i2
    """
    item_count = create_client().hide(items, hidden=not undo)
    print_output(
        as_json,
        {"items": item_count, "hidden": not undo},
        f"Items {'unhidden' if undo else 'hidden'}: {item_count:,}.",
    )


@click.command()
@click.argument("user", metavar="USER|SESSION")
@guest_option
@json_option
def forget(user: str, guest: bool, as_json: bool) -> None:
    """Erase a user or a guest session, with its events, attributes, follows and vectors.

    \b
    graphrec forget u17
    """
    event_count = create_client().forget(user, guest=guest)
    print_output(
        as_json,
        {"events": event_count},
        f"Erased the user and {event_count:,} events. Learned parameters reflect them until the next training.",
    )


@click.command()
@click.argument("source", metavar="SESSION|USER")
@click.argument("into")
@guest_option
@json_option
def merge_users(source: str, into: str, guest: bool, as_json: bool) -> None:
    """Merge a guest session or a user into the user INTO.

    \b
    graphrec merge-users --guest s9001 u17
    """
    event_count = create_client().merge_users(source, into, guest=guest)
    print_output(as_json, {"events": event_count}, f"Moved {event_count:,} events.")


@click.command()
@click.option(
    "--before", required=True, metavar="TIME", help="A date such as 2025-01-31, or an age such as 365d."
)
@click.option("--dry-run", is_flag=True, help="Count the events without deleting them.")
@click.option("-y", "--yes", is_flag=True, help="Skip the confirmation prompt.")
@json_option
def prune(before: str, dry_run: bool, yes: bool, as_json: bool) -> None:
    """Delete old events. Later loads skip rows before the same time.

    \b
    graphrec prune --before 365d --dry-run
    """
    client = create_client()
    if not (dry_run or yes):
        preview = client.prune(before, dry_run=True)
        question = (
            f"Delete {preview.pruned:,} events before {preview.before}, and keep {preview.remaining:,}?"
        )
        click.confirm(question, abort=True, err=True)
    result = client.prune(before, dry_run=dry_run)
    action = "Would delete" if dry_run else "Deleted"
    text = f"{action} {result.pruned:,} events before {result.before}. Remaining: {result.remaining:,}."
    print_output(as_json, asdict(result), text)
