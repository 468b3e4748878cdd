"""Suppression of progress bars and informational logs while a model is fitted as part of a larger job."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from graphrec import progress


@contextmanager
def suppress_progress() -> Iterator[None]:
    """Hide progress and the INFO logs of `graphrec.models`. Warnings are still logged."""
    logger = logging.getLogger("graphrec.models")
    previous_level = logger.level
    token = progress.progress_display_factory.set(lambda *phase: nullcontext(lambda count: None))
    logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        logger.setLevel(previous_level)
        progress.progress_display_factory.reset(token)
