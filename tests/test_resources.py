"""Limits are read from simulated cgroup file trees, laid out as the kernel documents them."""

import os
import subprocess
import sys

import psutil
import pytest
import threadpoolctl

from graphrec import resources
from graphrec.errors import GraphRecError
from graphrec.models.base import Run
from graphrec.models.checks import check_memory

MIB = 2**20
V1_UNLIMITED = 9223372036854771712
V2_FILES = {
    "cpu.max": "250000 100000",
    "memory.max": 512 * MIB,
    "memory.current": 400 * MIB,
    "memory.stat": f"anon {100 * MIB}\nactive_file {100 * MIB}\ninactive_file {200 * MIB}",
}
V1_FILES = {
    "cpu/cpu.cfs_quota_us": 250000,
    "cpu/cpu.cfs_period_us": 100000,
    "memory/memory.limit_in_bytes": 512 * MIB,
    "memory/memory.usage_in_bytes": 400 * MIB,
    "memory/memory.stat": f"inactive_file 0\ntotal_active_file {100 * MIB}\ntotal_inactive_file {200 * MIB}",
}
LIMITED = {
    "v2 container": ("0::/", V2_FILES),
    "v2 parent slice": (
        "0::/system.slice/graphrec.service",
        {f"system.slice/{name}": value for name, value in V2_FILES.items()}
        | {"system.slice/graphrec.service/cpu.max": "800000 100000"}
        | {
            "system.slice/graphrec.service/memory.max": "max",
            "system.slice/graphrec.service/memory.current": 1,
        },
    ),
    "v1 container": ("4:memory:/docker/abc\n3:cpuset:/\n2:cpu,cpuacct:/docker/abc\n0::/", V1_FILES),
}
UNLIMITED = {
    "v2": ("0::/", V2_FILES | {"cpu.max": "max 100000", "memory.max": "max"}),
    "v1": (
        "4:memory:/\n2:cpu:/",
        V1_FILES | {"cpu/cpu.cfs_quota_us": -1, "memory/memory.limit_in_bytes": V1_UNLIMITED},
    ),
    "no cgroups": ("", {}),
}


@pytest.fixture
def mount_cgroups(tmp_path, monkeypatch):
    def write_files(membership, files):
        for name, value in (files | {"membership": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{value}\n".lstrip())

    monkeypatch.setattr(resources, "PROCESS_CGROUP_FILE", tmp_path / "membership")
    monkeypatch.setattr(resources, "CGROUP_MOUNT", tmp_path)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    resources._read_cpu_quota.cache_clear()
    yield write_files
    resources._read_cpu_quota.cache_clear()


@pytest.mark.parametrize("layout", LIMITED)
def test_defaults_respect_the_lowest_cgroup_limit(mount_cgroups, layout):
    mount_cgroups(*LIMITED[layout])
    assert Run().threads == 3
    assert resources.get_memory_limit() == 512 * MIB
    assert resources.get_available_memory() == 412 * MIB
    with pytest.raises(GraphRecError) as raised:
        check_memory(413 * MIB, "ease", "Lower max_items.")
    assert raised.value.code == "insufficient_memory"


@pytest.mark.parametrize("layout", UNLIMITED)
def test_host_limits_apply_without_cgroup_limits(mount_cgroups, layout):
    mount_cgroups(*UNLIMITED[layout])
    assert resources.get_cpu_count() == 64
    assert resources.get_memory_limit() == psutil.virtual_memory().total


def test_quota_limits_loaded_libraries_and_later_ones(mount_cgroups, monkeypatch):
    mount_cgroups("0::/", {"cpu.max": "50000 100000"})
    monkeypatch.setenv("OMP_NUM_THREADS", "")  # so that the variable is restored afterwards
    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    script = "import numpy, threadpoolctl; print(threadpoolctl.threadpool_info()[0]['num_threads'])"
    with threadpoolctl.threadpool_limits(2):
        resources.limit_library_threads()
        assert {library["num_threads"] for library in threadpoolctl.threadpool_info()} == {1}
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1\n"
