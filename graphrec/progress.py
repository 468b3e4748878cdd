"""Progress reporting for long operations. The library reports progress, and only the CLI renders it.

Diagnostic messages go to the `graphrec` logger instead.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

type ProgressCallback = Callable[[int], None]
type ProgressDisplayFactory = Callable[[str, int | None, str], AbstractContextManager[ProgressCallback]]


@contextmanager
def _ignore_progress(label: str, total: int | None, unit: str) -> Iterator[ProgressCallback]:
    yield lambda count: None


progress_display_factory: ContextVar[ProgressDisplayFactory] = ContextVar(
    "progress_display_factory", default=_ignore_progress
)


def track_progress(
    label: str, total: int | None = None, unit: str = ""
) -> AbstractContextManager[ProgressCallback]:
    """Track an operation of `total` units. The yielded callback takes a count of completed units, from any thread."""
    return progress_display_factory.get()(label, total, unit)
