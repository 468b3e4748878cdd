"""Create the client of a command."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from graphrec.client import GraphRec


def create_client() -> "GraphRec":
    """Return a client that is closed when the command ends."""
    with nullcontext() if "graphrec.client.core" in sys.modules else _freeze_allocations():
        from graphrec.client import GraphRec

    return click.get_current_context().with_resource(GraphRec())


@contextmanager
def _freeze_allocations() -> Iterator[None]:
    """Exclude the objects allocated in the block from garbage collection.

    Imports create many permanent objects, which the collector would otherwise scan both during the import and at
    exit.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
