"""Starts the gensim worker and exchanges messages with it. gensim has no build for Python 3.14 or later."""

import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any, NamedTuple

from graphrec.downloads import install_conda_environment
from graphrec.errors import GraphRecError
from graphrec.models.embedding import gensim_worker

GENSIM_VERSION = "4.4.0"


class WorkerChannel(NamedTuple):
    stdin: IO[bytes]
    stdout: IO[bytes]

    def send_message(self, message: object) -> None:
        pickle.dump(message, self.stdin, protocol=5)
        self.stdin.flush()

    def receive_reply(self) -> Any:
        return pickle.load(self.stdout)


def install_gensim_python() -> Path:
    """Return the interpreter of a Python 3.13 environment with gensim, which is installed on first use."""
    specs = ["python 3.13.*", f"gensim =={GENSIM_VERSION}", "numpy 2.*"]
    prefix = install_conda_environment(f"gensim-{GENSIM_VERSION}", specs, f"gensim {GENSIM_VERSION}")
    return prefix / ("python.exe" if sys.platform == "win32" else "bin/python")


def get_python_command() -> list[str]:
    """Return a command for a Python with gensim. Both flags keep the script's directory out of `sys.path`."""
    return [sys.executable, "-P"] if find_spec("gensim") else [str(install_gensim_python()), "-I"]


@contextmanager
def start_worker(command: str, **arguments: Any) -> Iterator[WorkerChannel]:
    """Run `gensim_worker.COMMANDS[command]` in a process that is killed when the context exits."""
    command_line = [*get_python_command(), gensim_worker.__file__]
    with tempfile.TemporaryFile() as stderr:
        process = subprocess.Popen(command_line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr)
        assert process.stdin
        assert process.stdout
        try:
            channel = WorkerChannel(process.stdin, process.stdout)
            channel.send_message((command, arguments))
            yield channel
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            stderr.seek(0)
            last_line = stderr.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise GraphRecError(
                f"The gensim worker exited with status {process.returncode}: {last_line or 'no output'}.",
                code="gensim_worker_failed",
                hint="Check free memory and disk space.",
            ) from None
        finally:
            process.kill()
            process.wait()
            process.stdout.close()
            with suppress(OSError):  # closing flushes what the worker did not read
                process.stdin.close()
