"""Models that need PyTorch, which is the optional `torch` extra."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from graphrec.errors import GraphRecError

# By default, OpenMP threads busy-wait for milliseconds at barriers, which starves them on a loaded machine.
os.environ.setdefault("GOMP_SPINCOUNT", "10000")


@contextmanager
def require_torch() -> Iterator[None]:
    """Convert a failed import of PyTorch inside the block into a `GraphRecError` with the install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        raise GraphRecError(
            "This model needs PyTorch. Install the extra: `uv sync --extra torch`, or `pip install '.[torch]'`."
        ) from None
