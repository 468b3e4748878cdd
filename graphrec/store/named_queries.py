"""The named queries: the files in `cypher/`.

A file starts with a comment and `WITH {name: default, ...} AS ask`, with one input per line and each default in
JSON. It therefore runs unmodified in Neo4j Browser, where an unset parameter would be an error. graphrec runs the
same text with a parameter in place of that map.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from graphrec.errors import UsageError, format_unknown_name_error

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
CYPHER_DIRECTORY = (
    _PACKAGE_DIRECTORY / "cypher"
    if (_PACKAGE_DIRECTORY / "cypher").is_dir()
    else _PACKAGE_DIRECTORY.parent / "cypher"
)

_FILE_PATTERN = re.compile(r"(?P<comment>.*?)^WITH \{\n(?P<inputs>.*?)^\} AS ask\n(?P<body>.*)", re.S | re.M)
_INPUT_PATTERN = re.compile(r"^ +(\w+): (.*?),? +// (.*)$", re.M)


@dataclass(frozen=True)
class NamedQuery:
    name: str
    comment: str
    defaults: dict[str, Any]
    descriptions: dict[str, str]  # by input name
    body: str  # reads its inputs from the map `ask`

    @property
    def summary(self) -> str:
        return self.comment.splitlines()[0].removeprefix("// ")

    @property
    def text(self) -> str:
        """The query text, which takes the result of `resolve_inputs` as the parameter `ask`."""
        return f"WITH $ask AS ask\n{self.body}"

    def resolve_inputs(self, overrides: Mapping[str, Any]) -> dict[str, Any]:
        """Return the defaults updated with `overrides`, whose names and types are validated."""
        for name, value in overrides.items():
            if name not in self.defaults:
                raise UsageError(format_unknown_name_error(f"{self.name} parameter", name, self.defaults))
            if value is not None and (expected_type := _describe_type_mismatch(self.defaults[name], value)):
                raise UsageError(f"Parameter {name} takes {expected_type}, not {value!r}.")
        return self.defaults | dict(overrides)

    def format_with_inputs(self, overrides: Mapping[str, Any]) -> str:
        """Return the file's text with `overrides` written into its input map, for use in Neo4j Browser."""
        inputs = self.resolve_inputs(overrides)
        entries = [f"{name}: {format_literal(value)}," for name, value in inputs.items()]
        entries[-1] = entries[-1].removesuffix(",")
        lines = (
            f"  {entry:17} // {self.descriptions[name]}\n"
            for name, entry in zip(inputs, entries, strict=True)
        )
        return f"{self.comment}WITH {{\n{''.join(lines)}}} AS ask\n{self.body}"


def _describe_type_mismatch(default: Any, value: Any) -> str | None:
    """Describe the type of `default` if `value` lacks it, or return None. Cypher would often just return no rows."""
    if type(default) is bool and type(value) is not bool:
        return "true or false"
    if type(default) is int and not (type(value) is int and 0 <= value < 2**31):
        return "a whole number from 0"
    if type(default) is float and type(value) not in (int, float):
        return "a number"
    return None


def list_query_names() -> list[str]:
    return sorted(path.stem for path in CYPHER_DIRECTORY.glob("*.cypher"))


@cache
def load_query(name: str) -> NamedQuery:
    """Load a query by its file name. A hyphen in `name` is equivalent to an underscore."""
    stem = name.removesuffix(".cypher").replace("-", "_")
    if stem not in list_query_names():
        raise UsageError(format_unknown_name_error("query", name, list_query_names()))
    file_match = _FILE_PATTERN.fullmatch((CYPHER_DIRECTORY / f"{stem}.cypher").read_text(encoding="utf-8"))
    if not file_match:
        raise UsageError(f"{stem}.cypher must start with its inputs, as `WITH {{...}} AS ask`.")
    inputs = _INPUT_PATTERN.findall(file_match["inputs"])
    defaults = {key: json.loads(default) for key, default, _ in inputs}
    return NamedQuery(
        stem,
        file_match["comment"],
        defaults,
        {key: description for key, _, description in inputs},
        file_match["body"],
    )


def format_literal(value: Any) -> str:
    """Format `value` as a Cypher literal, with strings quoted and escaped."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(format_literal, value))}]"
    if isinstance(value, str):
        return '"' + "".join(map(_escape_character, value)) + '"'
    if value is None or isinstance(value, int | float):
        return json.dumps(value).replace("e+", "e")
    raise UsageError(f"An input of a printed query must be a string, a number or a list, not {value!r}.")


def _escape_character(character: str) -> str:
    # Cypher decodes \uXXXX before it parses, so a quote or a backslash must never be written that way.
    if character in '"\\':
        return "\\" + character
    return character if character.isprintable() else json.dumps(character)[1:-1]
