"""Progress and log messages on stderr: progress bars on a terminal, plain lines otherwise."""

import logging
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import override

from graphrec import progress
from graphrec.cli.output import format_cell, print_diagnostic
from graphrec.progress import ProgressCallback

PROGRESS_INTERVAL_SECONDS = 5


class _DiagnosticHandler(logging.Handler):
    @override
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print_diagnostic(prefix + record.getMessage())


@contextmanager
def enable_diagnostics(quiet: bool) -> Iterator[None]:
    """Send graphrec's log records and progress to stderr within the block. With `quiet`, print only warnings."""
    logger, handler = logging.getLogger("graphrec"), _DiagnosticHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.WARNING if quiet else logging.INFO)
    progress_display = (
        progress.progress_display_factory.get()
        if quiet
        else _show_progress_bar
        if sys.stderr.isatty()
        else _show_progress_lines
    )
    token = progress.progress_display_factory.set(progress_display)
    try:
        yield
    finally:
        progress.progress_display_factory.reset(token)
        logger.removeHandler(handler)


def _print_completion(label: str, completed: int, unit: str, start_time: float) -> None:
    count_text = f"{completed:,} {unit}".replace(" %", "%").strip() if completed else "done"
    print_diagnostic(f"{label}: {count_text} in {time.monotonic() - start_time:.1f} s")


@contextmanager
def _show_progress_lines(label: str, total: int | None, unit: str) -> Iterator[ProgressCallback]:
    start_time = last_print_time = time.monotonic()
    completed, lock = 0, threading.Lock()

    def update_progress(count: int) -> None:
        nonlocal completed, last_print_time
        with lock:
            completed += count
            if (now := time.monotonic()) - last_print_time > PROGRESS_INTERVAL_SECONDS and completed:
                last_print_time = now
                suffix = (
                    f" of {total:,} {unit}, {(now - start_time) * max(total / completed - 1, 0):.0f} s left"
                    if total
                    else f" {unit}"
                )
                print_diagnostic(f"{label}: {completed:,}{suffix}")

    yield update_progress
    _print_completion(label, completed, unit, start_time)


@contextmanager
def _show_progress_bar(label: str, total: int | None, unit: str) -> Iterator[ProgressCallback]:
    from rich import get_console, reconfigure
    from rich import progress as bars

    if not get_console().stderr:
        reconfigure(stderr=True)  # Phases nest, and nested bars must share one console.
    start_time = time.monotonic()
    count_template = (
        "{task.completed:,.0f}" + (" of {task.total:,.0f}" if total else "") + " {task.fields[unit]}"
    )
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TextColumn(count_template if total or unit else ""),
        bars.TimeRemainingColumn() if total else bars.TimeElapsedColumn(),
    )
    with bars.Progress(*columns, transient=True, redirect_stdout=False) as display:
        task = display.add_task(format_cell(label), total=total, unit=unit)
        yield lambda count: display.advance(task, count)
    _print_completion(label, int(display.tasks[0].completed), unit, start_time)
