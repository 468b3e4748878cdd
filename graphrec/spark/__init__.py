"""The Spark engine: runs the models' own code and kernels on partitions of a log that no single process holds."""

import os
from importlib.util import find_spec

from graphrec.errors import GraphRecError


def check_spark_available() -> None:
    """Raise GraphRecError on Windows, or if PySpark or its Arrow dependencies (pyarrow, pandas) are missing."""
    if os.name == "nt":  # Windows would require Hadoop's native binaries and the symlink privilege.
        raise GraphRecError("The spark engine does not run on Windows. Use WSL.")
    if not all(map(find_spec, ("pyspark", "pyarrow", "pandas"))):
        raise GraphRecError(
            "--engine spark needs PySpark. Install the extra: `uv sync --extra spark`, or `pip install '.[spark]'`."
        )
