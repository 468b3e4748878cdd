"""Run the commands, Python and Cypher of a manual page in the current directory.

`DATA=DIRECTORY python -m tests.manual PAGE` prints their output.
"""

import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from click.testing import CliRunner

from graphrec import GraphRec
from graphrec.cli import main

CODE_BLOCK_PATTERN = re.compile(r"^```(\w*)\n(.*?)^```", re.S | re.M)
COMMAND_PATTERN = re.compile(r"^(?:\$ |uv run )?((?:graphrec|curl|python -c) .*)", re.M)
INLINE_COMMAND_PATTERN = re.compile(r"`(graphrec [^`]+)`")


def iter_page_steps(page):
    """Yield ("python", block), ("cypher", block) or ("sh", command) for each step in the code blocks of `page`."""
    for language, block in CODE_BLOCK_PATTERN.findall(Path(page).read_text("utf-8")):
        if language in ("python", "cypher"):
            yield language, block
        elif language in ("sh", ""):
            for line in COMMAND_PATTERN.findall(block.replace("\\\n", "")):
                yield from (("sh", command.strip()) for command in line.split(" && "))


def find_inline_commands(page):
    """Return the commands in the inline code spans of `page`."""
    return list(
        dict.fromkeys(
            INLINE_COMMAND_PATTERN.findall(CODE_BLOCK_PATTERN.sub("", Path(page).read_text("utf-8")))
        )
    )


class PageRunner(ExitStack):
    """Runs the steps of a page. Each `run_*` method returns the step's output, or raises if the step fails."""

    def __init__(self):
        super().__init__()
        self.g = self.enter_context(GraphRec())
        self.namespace = {"g": self.g}
        self.server_url = None

    def run_step(self, language, step):
        return {"python": self.run_python, "cypher": self.run_cypher, "sh": self.run_shell}[language](step)

    def run_python(self, block):
        exec(block, self.namespace)
        return ""

    def run_cypher(self, block):
        return str(self.g.cypher(block))

    def run_shell(self, command):
        program, *arguments = (
            os.path.expandvars(argument) for argument in shlex.split(command, comments=True)
        )
        if program == "python":
            return self.run_python(arguments[1])
        if program == "curl":
            arguments = [argument.replace("http://127.0.0.1:8000", self.server_url) for argument in arguments]
            options = ["--silent", "--show-error", "--fail-with-body", "--noproxy", "*"]
            return subprocess.run(
                ["curl", *options, *arguments], capture_output=True, text=True, check=True
            ).stdout
        if arguments == ["serve"]:
            return self._start_http_server()
        arguments, output_path = (arguments[:-2], arguments[-1]) if ">" in arguments else (arguments, None)
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == 0, f"{command}\n{result.output}"
        if output_path:
            Path(output_path).write_bytes(result.stdout_bytes)
        return result.output

    def _start_http_server(self):
        command = [sys.executable, "-m", "graphrec", "serve", "--port", "0", "--workers", "1", "--json"]
        server = self.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        self.callback(server.terminate)
        self.server_url = next(
            match[0] for line in server.stdout if (match := re.search(r"http://[\d.:]+", line))
        )
        return self.server_url


if __name__ == "__main__":
    with PageRunner() as runner:
        for language, step in iter_page_steps(sys.argv[1]):
            print(f"\n$ {step}", flush=True)
            print(runner.run_step(language, step), flush=True)
