"""Meta-path syntax, such as `item-director-item`, and the schema that defines a graph's valid paths.

A path lists node types: `item`, `user` or an attribute kind. Between two types it may name a link kind or
`follows`. The prefix `~` traverses that relationship in reverse.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from graphrec.errors import UsageError

ITEM, USER, FOLLOWS = "item", "user", "follows"
MAX_STEP_COUNT = 12
MAX_PROPOSED_PATH_COUNT = 16


class PathStep(NamedTuple):
    source: str
    target: str
    link_kind: str | None = (
        None  # None for events and attributes, or to match links of any kind and direction
    )
    is_reversed: bool = False

    @property
    def relationship(self) -> str:
        endpoint_types = {self.source, self.target}
        if endpoint_types <= {ITEM, USER} and USER in endpoint_types:
            return "INTERACTED" if ITEM in endpoint_types else "FOLLOWS"
        return (
            "HAS"
            if self.link_kind is None and len(endpoint_types) == 2 and endpoint_types & {ITEM, USER}
            else "LINKED"
        )


class StepCardinality(NamedTuple):
    """The distinct edges and targets of a step. A link from an attribute counts only if an item has that attribute."""

    edge_count: int
    target_count: int


PathSteps = tuple[PathStep, ...]
ITEM_USER_ITEM_PATH: PathSteps = (PathStep(ITEM, USER), PathStep(USER, ITEM))


def escape_kind(kind: str) -> str:
    """Return `kind` as it is written in a path, where the hyphen is the separator."""
    return kind.replace("-", "_")


def format_path(path: PathSteps) -> str:
    segments = (
        f"-{'~' * step.is_reversed}{step.link_kind}" * bool(step.link_kind) + f"-{step.target}"
        for step in path
    )
    return path[0].source + "".join(segments)


class MetaPathSchema:
    """The node types of a graph, and the steps between them."""

    def __init__(self, cardinalities: Mapping[PathStep, StepCardinality]) -> None:
        """`cardinalities` has events, attributes and follows in one direction, and links in both.

        The reverse of a directed link has `is_reversed` set.
        """
        self.types = {ITEM, USER} | {node_type for step in cardinalities for node_type in step[:2]}
        self.cardinalities = {
            step: cardinalities[step]
            for step in sorted(cardinalities, key=str)
            if step.link_kind not in self.types
        }
        self._directed_kinds = {FOLLOWS} | {step.link_kind for step in cardinalities if step.is_reversed}
        named_steps = {*self.cardinalities, *map(self.reverse_step, self.cardinalities)}
        self.steps = named_steps | {
            PathStep(*step[:2]) for step in named_steps if PathStep(*step[:2]).relationship == "LINKED"
        }

    def reverse_step(self, step: PathStep) -> PathStep:
        return PathStep(
            step.target,
            step.source,
            step.link_kind,
            not step.is_reversed and step.link_kind in self._directed_kinds,
        )

    def build_symmetric_path(self, *steps: PathStep) -> PathSteps:
        return steps + tuple(map(self.reverse_step, reversed(steps)))

    def is_symmetric(self, path: PathSteps) -> bool:
        return path == self.build_symmetric_path(*path[: len(path) // 2])

    def propose_paths(self) -> list[PathSteps]:
        """Return candidate paths: first between items with a common neighbor, then from a user to items."""
        steps = self._find_many_to_one_steps()
        paths: list[PathSteps] = [ITEM_USER_ITEM_PATH] * (ITEM_USER_ITEM_PATH[0] in self.steps)
        paths += [(step,) for step in self.cardinalities if step[:2] == (ITEM, ITEM)]
        for step in steps:
            if step.source == ITEM:
                paths.append(self.build_symmetric_path(step))
            elif step.link_kind and PathStep(ITEM, step.source) in self.steps:
                paths.append(self.build_symmetric_path(PathStep(ITEM, step.source), step))
        paths = paths[:MAX_PROPOSED_PATH_COUNT]
        user_to_user_paths = [(PathStep(USER, USER, FOLLOWS),)] + [
            self.build_symmetric_path(user_step) for user_step in steps if user_step.source == USER
        ]
        user_paths = [(*prefix, ITEM_USER_ITEM_PATH[1]) for prefix in user_to_user_paths]
        user_paths += [
            (step, PathStep(step.target, ITEM))
            for step in self.cardinalities
            if step.source == USER != step.target
        ]
        return (
            paths
            + [path for path in user_paths if self.steps.issuperset(path)][: MAX_PROPOSED_PATH_COUNT // 2]
        )

    def _find_many_to_one_steps(self) -> list[PathStep]:
        """Return the steps on which two nodes can share a target: attribute steps, then link steps."""
        cardinalities = {
            step: cardinality
            for step, cardinality in self.cardinalities.items()
            if cardinality.edge_count > cardinality.target_count
        }
        # Knowledge graphs often store a relation's inverse under a second name. The two have equal cardinalities.
        forward_signatures = {
            (step[:2], cardinality) for step, cardinality in cardinalities.items() if not step.is_reversed
        }
        link_steps = [
            link_step
            for link_step in cardinalities
            if link_step.relationship == "LINKED"
            and not (
                link_step.is_reversed and (link_step[:2], cardinalities[link_step]) in forward_signatures
            )
        ]
        link_steps.sort(key=lambda step: cardinalities[step].target_count - cardinalities[step].edge_count)
        return [step for step in cardinalities if step.relationship == "HAS"] + link_steps

    def parse(self, text: str) -> PathSteps:
        """Parse `text` into steps. A leading `user-item` step is dropped, because the history supplies it."""
        tokens = [token.strip() for token in text.split("-")]
        path: list[PathStep] = []
        token_index = 0
        while token_index < len(tokens) - 1 and len(path) < MAX_STEP_COUNT:
            token_index = self._parse_step(tokens, token_index, path, text)
        if token_index < len(tokens) - 1:
            raise UsageError(f"Path {text!r} has more than {MAX_STEP_COUNT} steps.", hint="Shorten it.")
        if path[:1] == [ITEM_USER_ITEM_PATH[1]]:
            del path[0]
        if not path or path[0].source not in (ITEM, USER) or path[-1].target != ITEM:
            raise self.create_invalid_path_error(
                text, "a path must start at `item` or `user` and end at other items"
            )
        return tuple(path)

    def _parse_step(self, tokens: list[str], token_index: int, path: list[PathStep], text: str) -> int:
        """Append the step that starts at `tokens[token_index]` to `path`, and return the index of its last token.

        A kind may be written with its original hyphens.
        """
        source = path[-1].target if path else tokens[0]
        next_steps = {
            format_path((step,)).partition("-")[2]: step for step in self.steps if step.source == source
        }
        aliases = {f"~{key}": step for key, step in next_steps.items() if step.link_kind} | next_steps
        if FOLLOWS + "-" + USER in next_steps:
            aliases[USER] = next_steps[FOLLOWS + "-" + USER]
        aliases = {escape_kind(key): step for key, step in aliases.items()}
        for end in range(min(len(tokens) - 1, token_index + MAX_STEP_COUNT), token_index, -1):
            if step := aliases.get("_".join(tokens[token_index + 1 : end + 1])):
                path.append(step)
                return end
        reason = (
            f"{source} can be followed by {_format_names(sorted(next_steps))}"
            if next_steps
            else f"no step starts at {source!r}"
        )
        raise self.create_invalid_path_error(text, reason)

    def create_invalid_path_error(self, text: str, reason: str) -> UsageError:
        valid_paths = _format_names(map(format_path, self.propose_paths()))
        return UsageError(
            f"Path {text!r} does not match the graph schema: {reason}.", hint=f"Valid paths: {valid_paths}."
        )


def _format_names(names: Iterable[str], max_count: int = 24) -> str:
    names = list(names)
    return (", ".join(names[:max_count]) or "none") + f" and {len(names) - max_count} more" * (
        len(names) > max_count
    )
