"""Numba kernels over plain arrays. Only training imports them, so a lookup never compiles.

Kernels are top-level functions with `cache=True` and `nogil=True`, and run in chunks through `graphrec.parallel`.
Numba's cache does not detect an edit to another file, so a kernel either shares a file with its callees or declares
their modules to `caching.kernel`.
"""

import logging
from functools import cache
from tempfile import TemporaryDirectory

from numba import config, njit
from numba.core import event


@cache
def _log_compilation_once() -> None:
    logging.getLogger(__name__).info("Compiling kernels. This happens once for each install and model.")


class _CompilationListener(event.Listener):
    """Log the first compilation. Numba emits its compile event only on a disk cache miss."""

    def on_start(self, compile_event: event.Event) -> None:
        if compile_event.data["dispatcher"].py_func.__module__.startswith(__name__):
            _log_compilation_once()

    def on_end(self, compile_event: event.Event) -> None:
        pass


event.register("numba:compile", _CompilationListener())


def _probe_cache() -> None:
    """Never compiled. Decorating it makes numba look for a writable cache directory."""


try:
    njit(cache=True)(_probe_cache)
except RuntimeError:  # no writable cache directory, as in a read-only container
    _temporary_cache = TemporaryDirectory(prefix="graphrec-kernels-", ignore_cleanup_errors=True)
    config.CACHE_DIR = _temporary_cache.name
    logging.getLogger(__name__).info("Kernels are compiled in each run. Set NUMBA_CACHE_DIR to keep them.")
