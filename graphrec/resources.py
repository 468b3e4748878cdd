"""CPU and memory limits of this process: the minimum of the host's and those of its cgroups (v1 and v2).

joblib's `cpu_count` reads only the root cgroup's CPU quota and is slow to import, and psutil reads no cgroup.
"""

import math
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

PROCESS_CGROUP_FILE = Path("/proc/self/cgroup")
CGROUP_MOUNT = Path("/sys/fs/cgroup")
MEMORY_FILES = (  # limit, usage, and the prefix of the hierarchical counters in memory.stat
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)


def get_cpu_count() -> int:
    """Return the default thread count: the CPUs in the affinity mask, capped by the CPU quota rounded up."""
    return math.ceil(min(os.process_cpu_count() or 1, _read_cpu_quota()))


def get_memory_limit() -> int:
    """Return the total bytes that this process may use. The value does not depend on current usage."""
    import psutil

    return min([psutil.virtual_memory().total, *(limit for limit, _ in _read_memory_limits())])


def get_available_memory() -> int:
    """Return the bytes that can be allocated now. Page cache counts as available, since it is reclaimable."""
    import psutil

    remaining = (max(limit - usage, 0) for limit, usage in _read_memory_limits())
    return min([psutil.virtual_memory().available, *remaining])


def limit_library_threads() -> None:
    """Apply the CPU quota to OpenMP and BLAS, which ignore it, unless `OMP_NUM_THREADS` is set."""
    cpu_count = get_cpu_count()
    if cpu_count < (os.process_cpu_count() or 1) and "OMP_NUM_THREADS" not in os.environ:
        from threadpoolctl import ThreadpoolController

        os.environ["OMP_NUM_THREADS"] = str(cpu_count)  # for the libraries that are not loaded yet
        for library in ThreadpoolController().lib_controllers:
            library.set_num_threads(min(library.num_threads, cpu_count))


@cache
def _read_cpu_quota() -> float:
    """Return the lowest quota in CPUs, or infinity. No quota is written `max` in v2 and `-1` in v1."""
    quota = math.inf
    for directory in _list_cgroup_directories("cpu"):
        fields = _read_fields(directory / "cpu.max") or [
            *_read_fields(directory / "cpu.cfs_quota_us"),
            *_read_fields(directory / "cpu.cfs_period_us"),
        ]
        if len(fields) == 2 and fields[0].isdigit():
            quota = min(quota, int(fields[0]) / int(fields[1]))
    return quota


def _read_memory_limits() -> Iterator[tuple[int, int]]:
    """Yield the limit and the usage without page cache, in bytes, of each cgroup that has a memory limit."""
    for directory in _list_cgroup_directories("memory"):
        for limit_file, usage_file, prefix in MEMORY_FILES:
            fields = _read_fields(directory / limit_file) + _read_fields(directory / usage_file)
            if len(fields) == 2 and fields[0].isdigit():
                statistics = _read_fields(directory / "memory.stat")
                counters = dict(zip(statistics[::2], statistics[1::2], strict=True))
                page_cache = sum(
                    int(counters.get(prefix + name, 0)) for name in ("active_file", "inactive_file")
                )
                yield int(fields[0]), int(fields[1]) - page_cache


def _list_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield this process's cgroup and its ancestors. In a container, only the last of them may exist."""
    for line in _read_text(PROCESS_CGROUP_FILE).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # v2 lists no controllers
            mount = CGROUP_MOUNT / controller if controllers else CGROUP_MOUNT
            cgroup = Path(path.lstrip("/"))
            yield from (mount / ancestor for ancestor in (cgroup, *cgroup.parents))


def _read_fields(path: Path) -> list[str]:
    return _read_text(path).split()


def _read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8")
    except OSError:
        return ""
