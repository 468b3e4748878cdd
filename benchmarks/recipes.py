"""Run the commands of docs/recipes.md, each data set in a new workspace, and check their row counts."""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from graphrec.connection import Connection

RECIPES_PATH = Path(__file__).parent.parent / "docs" / "recipes.md"
ROW_KINDS = ("events", "items", "users", "links")

# a command's arguments, and the expected counts from the comment above it
type RecipeStep = tuple[list[str], dict[str, int]]


def parse_recipes(data_directory: Path) -> dict[str, list[RecipeStep]]:
    recipes = {}
    for name, block in re.findall(r"^## (\S+).*?```sh\n(.*?)```", RECIPES_PATH.read_text(), re.S | re.M):
        recipes[name] = [
            (
                [word.replace("$DATA", str(data_directory)) for word in shlex.split(command)],
                {
                    row_kind: int(count.replace(",", ""))
                    for count, row_kind in re.findall(r"(\d[\d,]*) (\w+)", comment)
                },
            )
            for comment, command in re.findall(r"(?:# (.*)\n)?(graphrec .*)", block.replace("\\\n", ""))
        ]
    return recipes


def run_step(arguments: list[str], home: str) -> dict[str, Counter[str]]:
    """Run one command, and return its row counts for each kind in `ROW_KINDS`."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NEO4J_")}
    command = [sys.executable, "-m", *arguments, "--json"]
    completed = subprocess.run(
        command, env=environment | {"GRAPHREC_HOME": home}, capture_output=True, text=True
    )
    if completed.returncode:
        raise RuntimeError(f"{shlex.join(arguments)}\n{completed.stderr}")
    report = json.loads(completed.stdout)
    if "--dry-run" not in arguments:
        return {row_kind: Counter(report[row_kind]) for row_kind in ROW_KINDS if report[row_kind]}
    dry_run_keys = {"read": "read", "stored": "usable", "filtered": "filtered", "rejected": "rejected"}
    return {
        source["holds"]: Counter({name: source[key] for name, key in dry_run_keys.items()})
        for source in report["sources"]
    }


def check_recipe(name: str, steps: list[RecipeStep], dry_run: bool) -> list[str]:
    """Run one recipe, and return a message for each failed check."""
    failures = []
    expected_event_count = 0
    with TemporaryDirectory() as home, Connection(home=home) as connection:
        try:
            for arguments, expected in steps:
                start = time.perf_counter()
                arguments = [*arguments, "--dry-run"] if dry_run else arguments
                for row_kind, counts in run_step(arguments, home).items():
                    summary = ", ".join(f"{count:,} {status}" for status, count in counts.items() if count)
                    print(f"{name}: {row_kind}: {summary} ({time.perf_counter() - start:.1f} s)", flush=True)
                    if counts["read"] != counts["stored"] + counts["filtered"]:
                        failures.append(f"{name}: not every row of {row_kind} was stored or filtered")
                    if expected.get(row_kind, counts["stored"]) != counts["stored"]:
                        failures.append(
                            f"{name}: {counts['stored']:,} {row_kind}, expected {expected[row_kind]:,}"
                        )
                    expected_event_count += (
                        counts["stored"] if row_kind == "events" and "--dry-run" not in arguments else 0
                    )
            if not dry_run:
                stored_event_count = connection.store.read(
                    "MATCH ()-[r:INTERACTED|PASSED]->() RETURN sum(r.count)"
                )[0][0]
                if stored_event_count != expected_event_count:
                    failures.append(
                        f"{name}: the graph has {stored_event_count:,} events, expected {expected_event_count:,}"
                    )
        except RuntimeError as error:
            failures.append(f"{name}: {error}")
        finally:
            connection.workspace.stop()
    return failures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="directory of the public data sets")
    parser.add_argument("--dry-run", action="store_true", help="only read the files, with no database")
    parser.add_argument(
        "recipe_names", nargs="*", metavar="SET", help="headings in docs/recipes.md (default: all)"
    )
    args = parser.parse_args()
    recipes = parse_recipes(args.data)
    if unknown_names := set(args.recipe_names) - set(recipes):
        parser.error(f"unknown recipe: {', '.join(unknown_names)}")
    failures = [
        failure
        for name in args.recipe_names or recipes
        for failure in check_recipe(name, recipes[name], args.dry_run)
    ]
    if failures:
        sys.exit("\n".join(failures))
    print("Every row is accounted for.")


if __name__ == "__main__":
    main()
