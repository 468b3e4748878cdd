"""Path patterns that map a user's own graph: the first node is the user, and the last node is the item."""

import re
from dataclasses import dataclass
from itertools import product
from math import prod

from graphrec.errors import UsageError

MAX_HOP_COUNT = 3
MAX_EXPANSION_COUNT = 50

_NAME = r"(?:`(?:[^`]|``)+`|\w+)"
_NODE = re.compile(rf"\s*\(\s*\w*\s*:\s*({_NAME})\s*(?:\{{\s*({_NAME})\s*\}}\s*)?\)\s*")
_HOP = re.compile(rf"(<?)-\[\s*\w*\s*:\s*({_NAME}(?:\s*\|\s*:?{_NAME})*)\s*\]-(>?)")


@dataclass(frozen=True)
class NodePattern:
    label: str
    key: str | None = None  # the property that holds the id

    def format(self) -> str:
        key = f" {{{_format_name(self.key)}}}" if self.key else ""
        return f"(:{_format_name(self.label)}{key})"

    def format_cypher(self, variable: str) -> str:
        return f"({variable}:{quote_name(self.label)})"


@dataclass(frozen=True)
class Hop:
    type: str
    is_forward: bool = True

    def format(self) -> str:
        return self._format_arrow(f":{_format_name(self.type)}")

    def format_cypher(self, variable: str = "") -> str:
        return self._format_arrow(f"{variable}:{quote_name(self.type)}")

    def _format_arrow(self, content: str) -> str:
        return f"-[{content}]->" if self.is_forward else f"<-[{content}]-"


@dataclass(frozen=True)
class PathPattern:
    """`hops[k]` joins `nodes[k]` to `nodes[k + 1]`. Each match is one event."""

    nodes: tuple[NodePattern, ...]
    hops: tuple[Hop, ...]

    @property
    def user(self) -> NodePattern:
        return self.nodes[0]

    @property
    def item(self) -> NodePattern:
        return self.nodes[-1]

    def format(self) -> str:
        """Return the text that `parse_patterns` reads."""
        steps = (hop.format() + node.format() for hop, node in zip(self.hops, self.nodes[1:], strict=True))
        return self.user.format() + "".join(steps)

    def format_cypher(self) -> str:
        """Return the Cypher pattern, with the variables n0, r0, n1, r1 and so on."""
        steps = (
            hop.format_cypher(f"r{index}") + self.nodes[index + 1].format_cypher(f"n{index + 1}")
            for index, hop in enumerate(self.hops)
        )
        return self.user.format_cypher("n0") + "".join(steps)


def parse_patterns(text: str) -> list[PathPattern]:
    """Parse `text`. Alternative types, as in `[:BOUGHT|VIEWED]`, expand to one pattern each."""
    nodes: list[NodePattern] = []
    hop_alternatives: list[list[Hop]] = []
    offset = 0
    while node := _NODE.match(text, offset):
        nodes.append(NodePattern(_unquote_name(node[1]), node[2] and _unquote_name(node[2])))
        offset = node.end()
        if not (hop := _HOP.match(text, offset)) or bool(hop[1]) == bool(hop[3]):
            break
        types = dict.fromkeys(map(_unquote_name, re.findall(_NAME, hop[2])))
        hop_alternatives.append([Hop(name, bool(hop[3])) for name in types])
        offset = hop.end()
    if offset < len(text) or not len(nodes) == len(hop_alternatives) + 1 > 1:
        raise UsageError(
            f"Cannot parse the pattern {text!r} at character {offset + 1}.",
            code="invalid_pattern",
            field="pattern",
            hint="Write a directed path from user to item: '(:Customer {id})-[:BOUGHT]->(:Product {sku})'.",
        )
    if len(hop_alternatives) > MAX_HOP_COUNT or prod(map(len, hop_alternatives)) > MAX_EXPANSION_COUNT:
        raise UsageError(
            f"A pattern has at most {MAX_HOP_COUNT} relationships, and {MAX_EXPANSION_COUNT} combinations of types.",
            code="invalid_pattern",
            field="pattern",
        )
    return [PathPattern(tuple(nodes), hops) for hops in product(*hop_alternatives)]


def quote_name(name: str) -> str:
    """Return a label, relationship type or property name as a Cypher identifier."""
    if not is_quotable(name):
        raise UsageError(f"The name {name!r} contains a backslash, which Cypher reads as an escape.")
    return "`" + name.replace("`", "``") + "`"


def is_quotable(name: str) -> bool:
    return "\\" not in name


def _format_name(name: str) -> str:
    return name if re.fullmatch(r"\w+", name) else quote_name(name)


def _unquote_name(name: str) -> str:
    return name[1:-1].replace("``", "`") if name.startswith("`") else name
