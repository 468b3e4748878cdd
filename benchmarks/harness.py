"""Shared benchmark code: argument parsing, isolated peer environments, timing and speedup reports."""

import argparse
import json
import os
import platform
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil

from graphrec.connection import Connection
from graphrec.models.base import get_default_thread_count

BENCHMARK_DIRECTORY = Path(__file__).parent
THREAD_COUNT = get_default_thread_count()


def parse_arguments(description: str | None, parts: dict[str, Any] | None = None) -> argparse.Namespace:
    """Parse `--data DIRECTORY` and the names of the `parts` to run, which default to all of them."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, help="directory of the public data sets")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of: {', '.join(parts or ())}")
    args = parser.parse_args()
    args.parts = args.parts or list(parts or ())
    if unknown_parts := set(args.parts) - set(parts or ()):
        parser.error(f"unknown part: {', '.join(unknown_parts)}")
    return args


def main(description: str | None, parts: dict[str, Callable[[Path], None]]) -> None:
    """Run the selected `parts`. Each is a function that takes the data directory."""
    args = parse_arguments(description, parts)
    print(
        f"{platform.system()} {platform.machine()}, {THREAD_COUNT} threads, Python {platform.python_version()}"
    )
    for name in args.parts:
        print(f"\n== {name}", flush=True)
        parts[name](args.data)


def install_peer_python(name: str, *requirements: str, python_version: str = "3.11") -> Path:
    """Return the interpreter of a virtual environment with only `requirements`, creating it if missing or outdated."""
    environment_directory = BENCHMARK_DIRECTORY / ".peers" / name
    interpreter = environment_directory / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    requirements_path = environment_directory / "requirements.json"
    if not requirements_path.exists() or json.loads(requirements_path.read_text()) != list(requirements):
        shutil.rmtree(environment_directory, ignore_errors=True)
        subprocess.run(["uv", "venv", "-q", "--python", python_version, environment_directory], check=True)
        subprocess.run(["uv", "pip", "install", "-q", "--python", interpreter, *requirements], check=True)
        requirements_path.write_text(json.dumps(requirements))
    return interpreter


@dataclass
class ScriptResult:
    result: dict[str, Any] | None  # parsed from the last line of stdout; None after a timeout
    wall_seconds: float
    peak_mb: float


def run_script(
    python: Path | str, script: Path | str, *args: object, timeout_seconds: float | None = None
) -> ScriptResult:
    """Run `script` in a subprocess, and sample the total resident memory of its process tree."""
    start = time.perf_counter()
    peak_bytes = 0
    process = psutil.Popen([python, script, *map(str, args)], stdout=subprocess.PIPE, text=True)
    lines: list[str] = []
    reader = threading.Thread(target=lambda: lines.extend(process.stdout))
    reader.start()
    timed_out = False
    while reader.is_alive():
        with suppress(psutil.Error):
            process_tree = [process, *process.children(recursive=True)]
            peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in process_tree))
            if timeout_seconds and time.perf_counter() - start > timeout_seconds:
                timed_out = True
                for member in process_tree:
                    member.kill()
        reader.join(0.1)
    if process.wait() and not timed_out:
        sys.exit(f"{script} failed")
    return ScriptResult(
        None if timed_out else json.loads(lines[-1]), time.perf_counter() - start, peak_bytes / 2**20
    )


def measure_seconds(function: Callable[[], object], repeats: int = 1) -> float:
    """Return the minimum wall time of `repeats` calls to `function`."""
    min_seconds = float("inf")
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        min_seconds = min(min_seconds, time.perf_counter() - start)
    return min_seconds


def report_speedup(
    job: str, peer: str, graphrec_seconds: float, peer_seconds: float, target: float | None = None
) -> None:
    """Print both times, graphrec's speedup over `peer`, and whether the speedup meets `target`."""
    speedup = peer_seconds / graphrec_seconds
    target_status = (
        "" if target is None else f" (target {target:g}x: {'met' if speedup >= target else 'MISSED'})"
    )
    print(
        f"{job}: graphrec {graphrec_seconds:.3g} s, {peer} {peer_seconds:.3g} s, {speedup:.2f}x{target_status}",
        flush=True,
    )


@contextmanager
def open_temporary_connection() -> Iterator[Connection]:
    """Yield a connection to an empty temporary workspace, and stop its server on exit."""
    with TemporaryDirectory() as directory, Connection(home=Path(directory)) as connection:
        try:
            yield connection
        finally:
            connection.workspace.stop()
