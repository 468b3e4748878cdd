import os
import shutil
import subprocess
import sys

from tests.datasets import REPOSITORY_ROOT

KERNEL_SOURCE = """
from graphrec.kernels.caching import kernel

@kernel()
def add_one(value):
    return value + 1
"""


def test_kernels_run_without_a_writable_cache_directory(tmp_path):
    """A regular file occupies each cache directory's path, because permissions do not restrict root."""
    kernels_directory = tmp_path / "graphrec" / "kernels"
    shutil.copytree(
        REPOSITORY_ROOT / "graphrec", kernels_directory.parent, ignore=shutil.ignore_patterns("__pycache__")
    )
    (kernels_directory / "example.py").write_text(KERNEL_SOURCE)
    (kernels_directory / "__pycache__").touch()
    (temporary_directory := tmp_path / "tmp").mkdir()
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment |= dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(kernels_directory / "__pycache__"))
    script = "from graphrec.kernels import example, top_k; print(example.add_one(1))"
    output = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment | {"TMPDIR": str(temporary_directory)}
    )
    assert output.strip() == b"2"
    assert list(temporary_directory.iterdir()) == []
