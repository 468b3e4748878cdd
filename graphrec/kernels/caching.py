"""Decorators for kernels that call functions in other modules, with correct cache invalidation."""

import inspect
import zlib
from collections.abc import Callable
from types import ModuleType
from typing import Any

from numba import njit

# These kernels use only caller-allocated arrays, so numba's slow reference counting (NRT) is disabled.
JIT_OPTIONS = {"nogil": True, "fastmath": True, "error_model": "numpy", "_nrt": False}

# For a helper that is inlined into kernels. Python cannot call it, which avoids compiling its wrappers.
inline_kernel = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True, **JIT_OPTIONS)


def kernel(*dependencies: ModuleType) -> Callable[[Any], Any]:
    """Compile a function, and cache it on disk until its source file or any module in `dependencies` changes."""
    digest = zlib.crc32("".join(map(inspect.getsource, dependencies)).encode())

    def decorate(function: Any) -> Any:
        function.__qualname__ += f"_{digest:08x}"  # numba derives cache file names from this
        return njit(cache=True, no_cfunc_wrapper=True, **JIT_OPTIONS)(function)

    return decorate
