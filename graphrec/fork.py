"""Process-local state after `fork`: a child inherits sockets and held locks, but none of the other threads."""

import atexit
import os
import sys
import threading
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from graphrec.errors import GraphRecError

POLARS_TIMEOUT_SECONDS = 10

_reset_callbacks: WeakKeyDictionary[Any, Callable[[Any], None]] = WeakKeyDictionary()
_reset_locks: dict[int, threading.Lock] = {}  # by process id, so that a child never inherits its own
_process_id = os.getpid()
_inherited_polars = False


def register_reset[T](instance: T, reset: Callable[[T], None]) -> T:
    """Return `instance`, and call `reset(instance)` in each forked child while it is alive."""
    _reset_callbacks[instance] = reset
    return instance


def register_lock[T](lock: T) -> T:
    """Return `lock`, a `Lock` or an `RLock`, which is now unlocked in each forked child."""
    return register_reset(lock, reset_lock)


def reset_lock(lock: Any) -> None:
    lock._at_fork_reinit()  # as the standard library's `logging` and `threading` do


def reset_if_forked() -> None:
    """Run the callbacks once per child. Call it before using a socket: uWSGI forks without Python's hooks."""
    global _process_id, _inherited_polars
    if (process_id := os.getpid()) != _process_id:
        with _reset_locks.setdefault(process_id, threading.Lock()):
            if process_id != _process_id:
                for instance, reset in list(_reset_callbacks.items()):
                    reset(instance)
                _process_id, _inherited_polars = process_id, "polars" in sys.modules


def check_polars_threads() -> None:
    """Raise an error where polars would deadlock: it cannot restart a thread pool that was started before fork."""
    global _inherited_polars
    reset_if_forked()
    if _inherited_polars:
        import polars as pl

        query = pl.LazyFrame({"key": [1, 1]}).group_by("key").len()
        probe = threading.Thread(target=query.collect, daemon=True)
        probe.start()
        probe.join(POLARS_TIMEOUT_SECONDS)
        if probe.is_alive():
            raise GraphRecError(
                "polars cannot run in this process, because its parent ran a polars query before fork.",
                code="polars_used_before_fork",
                hint="Call ingest, export and recommend_all only after the fork, or use the spawn start method.",
            )
        _inherited_polars = False


def _stop_openmp_threads() -> None:
    """GNU OpenMP deadlocks in a child that inherits its thread pool. The parent restarts the pool on demand."""
    if sys.modules.keys() & {"faiss", "lightgbm", "sklearn", "torch"}:
        from threadpoolctl import ThreadpoolController

        for library in ThreadpoolController().select(prefix="libgomp").lib_controllers:
            if pause := getattr(library.dynlib, "omp_pause_resource_all", None):  # since GCC 9
                pause(1)  # omp_pause_soft


if sys.platform != "win32":
    os.register_at_fork(before=_stop_openmp_threads, after_in_child=reset_if_forked)
    atexit.register(reset_if_forked)  # before finalizers run in a child that was forked without hooks
