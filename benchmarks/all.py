"""Run all benchmarks, or the named ones, and list the missed targets.

Each script's output is saved in `benchmarks/.results`. A full run takes many hours on two cores.
"""

import os
import platform
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import harness
import psutil

from graphrec.neo4j_server.fetch import NEO4J_VERSION

RESULTS_DIRECTORY = harness.BENCHMARK_DIRECTORY / ".results"
LIBRARIES = ("graphrec", "neo4j", "numpy", "scipy", "numba", "polars", "lightgbm", "torch", "pyspark")
SCRIPTS = {
    script.stem: script
    for script in sorted(harness.BENCHMARK_DIRECTORY.glob("*.py"))
    if script.stem != "all" and '__name__ == "__main__"' in script.read_text(encoding="utf-8")
}


def describe_machine() -> str:
    memory_gb = psutil.virtual_memory().total / 2**30
    libraries = ", ".join(f"{name} {version(name)}" for name in LIBRARIES)
    hardware = f"{platform.system()} {platform.machine()}, {harness.THREAD_COUNT} cores, {memory_gb:.0f} GB"
    return f"{hardware}; Python {platform.python_version()}, Neo4j {NEO4J_VERSION}, {libraries}"


def run_benchmark(name: str, data_directory: Path) -> list[str]:
    """Run script `name`, and return the lines that report a missed target or a failure."""
    with (
        TemporaryDirectory() as temporary_directory,
        (RESULTS_DIRECTORY / f"{name}.txt").open("w", encoding="utf-8") as result_file,
    ):
        # `scale` generates its logs and writes to the `--data` directory.
        command = [
            sys.executable,
            SCRIPTS[name],
            "--data",
            temporary_directory if name == "scale" else data_directory,
        ]
        environment = os.environ | {"PYTHONUNBUFFERED": "1"}
        misses = []
        print(describe_machine(), file=result_file)
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
            for line in process.stdout:
                for file in (sys.stdout, result_file):
                    print(line, end="", file=file, flush=True)
                if "MISSED" in line:
                    misses.append(line.strip())
    if process.returncode:
        misses.append("FAILED")
    return [f"{name}: {miss}" for miss in misses]


def main() -> None:
    args = harness.parse_arguments(__doc__, SCRIPTS)
    misses = []
    RESULTS_DIRECTORY.mkdir(exist_ok=True)
    print(describe_machine())
    for name in args.parts:
        print(f"\n#### {name}", flush=True)
        misses += run_benchmark(name, args.data)
    print("\n#### Missed", *misses or ["nothing"], sep="\n")
    sys.exit(any(miss.endswith("FAILED") for miss in misses))


if __name__ == "__main__":
    main()
