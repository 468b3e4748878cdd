"""Shell completion and terminal output. These tests need no database."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from docs import make_models
from graphrec.cli import completion, main
from graphrec.cli.output import print_output


def get_completions(line, shell="bash"):
    words = line.split(" ")
    current_word = words[-1] if shell == "fish" else str(len(words))
    env = {
        "_GRAPHREC_COMPLETE": f"{shell}_complete",
        "COMP_WORDS": f"graphrec {line}",
        "COMP_CWORD": current_word,
    }
    return CliRunner().invoke(main, prog_name="graphrec", env=env, catch_exceptions=False).stdout.splitlines()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("reco", "recommend"),
        ("db res", "reset restore"),
        ("train swing node", "node2vec"),
        ("evaluate swi", "swing"),
        ("tune swi", "swing"),
        ("models swi", "swing"),
        ("rollback swi", "swing"),
        ("recommend u1 --model swi", "swing"),
        ("map m.html --model ege", "eges"),
        ("train --engine sp", "spark"),
        ("evaluate --split l", "last links"),
        ("train --set bud", "budget="),
        ("tune swing --set al", "alpha="),
        ("evaluate swing --set events.we", "events.weights="),
        ("train swing --set di", ""),
        ("train swing sasrec --set alpha = 2 --set di", "dim="),  # bash splits words at =
    ],
)
def test_names_are_completed(line, expected):
    assert " ".join(get_completions(line)).replace("plain,", "") == expected


@pytest.mark.parametrize(
    "command",
    ["ingest", "ingest --items", "evaluate --test", "export events", "recommend -o", "report", "map", "run"],
)
def test_path_completion_is_delegated_to_shell(command):
    assert get_completions(f"{command} da") == ["file,da"]


def test_zsh_and_fish_completions_include_description():
    description = "Related items that resist noise and bestsellers"
    assert get_completions("train swi", "zsh") == ["plain", "swing", description]
    assert get_completions("train swi", "fish") == [f"plain,swing\t{description}"]


def test_completion_settings_file_is_up_to_date():
    assert completion.SETTINGS_PATH.read_text("utf-8") == make_models.render_settings_table(), (
        "Run `python docs/make_models.py`."
    )


def test_bash_completion_needs_no_heavy_module_or_workspace(tmp_path):
    script = """
    eval "$(_GRAPHREC_COMPLETE=bash_source graphrec)"
    COMP_WORDS=(graphrec train sasrec --set di) COMP_CWORD=4
    PYTHONPROFILEIMPORTTIME=1 _graphrec_completion graphrec
    echo "${COMPREPLY[@]}"
    """
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = os.environ | {"PATH": path, "GRAPHREC_HOME": str(tmp_path / "home")}
    result = subprocess.run(["bash", "-c", script], env=env, capture_output=True, text=True, check=True)
    assert result.stdout == "dim=\n"
    imported = set(result.stderr.split())
    assert "click" in imported
    assert not imported & {"numpy", "neo4j", "polars", "pydantic", "torch"}
    assert not (tmp_path / "home").exists()


def test_characters_outside_console_encoding_are_escaped(tmp_path):
    (items := tmp_path / "items.csv").write_text("item,title\nA,坑\n", "utf-8")
    result = CliRunner(charset="cp1252").invoke(main, ["ingest", "--items", str(items), "--dry-run"])
    assert (result.exit_code, "\\u5751" in result.stdout) == (0, True)


def test_diagnostics_contain_no_terminal_escapes(tmp_path):
    (events_path := tmp_path / "\x1b[2J.csv").write_text('user,item,value\nu,A,"a\n\x1b[2J"\n')
    result = CliRunner().invoke(main, ["ingest", str(events_path), "--dry-run"], color=True)
    assert [line.split()[0] for line in result.stderr.splitlines()] == ["Reading", "Error:"]
    assert "\x1b" not in result.stderr


def test_json_output_converts_nan_to_null(capsys):
    print_output(True, {"rmse": float("nan"), "id": "NaN", "n": 2**63}, "")
    assert json.loads(capsys.readouterr().out) == {"rmse": None, "id": "NaN", "n": 2**63}
