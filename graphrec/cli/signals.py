"""SIGTERM and SIGHUP unwind the stack as Ctrl-C does, so that every `finally` block runs."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

STDERR_DESCRIPTOR = 2
TERMINATION_SIGNALS = [signal.SIGTERM] if sys.platform == "win32" else [signal.SIGTERM, signal.SIGHUP]


@contextmanager
def interrupt_on_termination() -> Iterator[None]:
    """Raise `KeyboardInterrupt` on the first termination signal, then exit with 128 plus its number.

    Later signals must not interrupt the cleanup. They keep this handler, as `SIG_IGN` would be inherited by a
    Neo4j that the cleanup restarts. A signal that is already ignored, as under `nohup`, stays ignored.
    """
    received_signal = 0

    def handle_signal(signal_number: int, frame: FrameType | None) -> None:
        nonlocal received_signal
        if signal_number != signal.SIGTERM:  # after a hangup, a write to the terminal raises OSError
            os.dup2(os.open(os.devnull, os.O_WRONLY), STDERR_DESCRIPTOR)
        if not received_signal:
            received_signal = signal_number
            raise KeyboardInterrupt

    is_main_thread = threading.current_thread() is threading.main_thread()
    installed_signals = [
        number
        for number in TERMINATION_SIGNALS
        if is_main_thread and signal.getsignal(number) == signal.SIG_DFL
    ]
    for number in installed_signals:
        signal.signal(number, handle_signal)
    try:
        yield
    except KeyboardInterrupt:
        if received_signal:
            sys.exit(128 + received_signal)
        raise
    finally:
        if not received_signal:  # otherwise cleanup continues at exit, where threads are joined
            for number in installed_signals:
                signal.signal(number, signal.SIG_DFL)
