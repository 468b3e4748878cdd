"""The validated options and the subject of a recommendation request."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Self, TypedDict, Unpack

from pydantic import (
    BaseModel,
    ConfigDict,
    PlainValidator,
    SkipValidation,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from graphrec.data.event_types import normalize_event_type
from graphrec.data.ids import GUEST_PREFIX, format_guest_id, normalize_id
from graphrec.errors import UsageError, format_unknown_name_error
from graphrec.recommend.boosts_and_caps import Boost, Cap
from graphrec.recommend.conditions import Condition, parse_conditions
from graphrec.recommend.options import (
    MAX_ID_COUNT,
    MAX_RULE_COUNT,
    OptionError,
    OptionErrorContext,
    parse_each,
    parse_ids,
    parse_integer,
    parse_text,
)
from graphrec.recommend.rules import EventExclusion, ListRules

__all__ = [
    "MAX_ID_COUNT",
    "MAX_LIST_LENGTH",
    "MAX_RULE_COUNT",
    "ListOptions",
    "RecommendationRequest",
    "RequestSubject",
]

MAX_LIST_LENGTH = 100_000  # the maximum of `offset + n`


class ListOptions(TypedDict, total=False):
    """The keyword arguments of a lookup: the input forms of the fields of `RecommendationRequest`."""

    model: str | None
    n: int
    offset: int
    where: str | Iterable[str] | Mapping[str, object]
    exclude: object
    repeats: bool | str | Iterable[str]
    only_repeats: bool
    boost: str | Iterable[str]
    max_per: str | Iterable[str] | Mapping[str, int]
    exclude_events: str | Iterable[str]
    fields: str | Iterable[str]
    strict: bool  # raise for an unknown user or seed item, instead of using the fallback
    request: "RecommendationRequest"  # already validated; must be the only option


def _parse_n(value: object) -> int:
    return parse_integer("n", value, 1, MAX_LIST_LENGTH)


def _parse_offset(value: object, info: ValidationInfo) -> int:
    # `n` is absent from `info.data` if it is invalid.
    return parse_integer("offset", value, 0, MAX_LIST_LENGTH - info.data.get("n", 1))


def _parse_model_name(value: object) -> str | None:
    with OptionErrorContext("model"):
        return None if value is None else parse_text(value)


def _parse_caps(value: object) -> tuple[Cap, ...]:
    if isinstance(value, Mapping):
        value = [f"{name}={max_count}" for name, max_count in value.items()]
    return parse_each("max_per", value, Cap.parse)


def _parse_repeats(value: object) -> bool | tuple[str, ...]:
    if isinstance(value, bool):
        return value
    return parse_each("repeats", value, lambda name: normalize_event_type(name) or "")


def _parse_only_repeats(value: object) -> bool:
    if not isinstance(value, bool):
        raise OptionError(f"only_repeats must be True or False, not {value!r}.", "only_repeats")
    return value


def _parse_fields(value: object) -> tuple[str, ...]:
    """Return the distinct field names in one or several comma-separated strings."""
    names = parse_each("fields", ",".join(parse_each("fields", value, str)).split(",", MAX_RULE_COUNT), str)
    return tuple(dict.fromkeys(filter(None, names)))


# Each parser converts every input form of its option to the type of the field, or raises `OptionError`.
_PARSER_BY_OPTION: dict[str, Callable[[object], object]] = {
    "model": _parse_model_name,
    "where": parse_conditions,
    "exclude": lambda value: parse_ids("exclude", value),
    "boost": lambda value: parse_each("boost", value, Boost.parse),
    "max_per": _parse_caps,
    "fields": _parse_fields,
    "repeats": _parse_repeats,
    "exclude_events": lambda value: parse_each("exclude_events", value, EventExclusion.parse),
}


class RecommendationRequest(BaseModel):
    """The validated options of a lookup, from the client, the command line or HTTP.

    The HTTP models subclass it. They redeclare fields with narrower input types and lower limits, and inherit
    the parsers, so a request is validated in one pass.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    model: SkipValidation[str | None] = None
    n: Annotated[int, PlainValidator(_parse_n)] = 10
    offset: Annotated[int, PlainValidator(_parse_offset)] = 0
    strict: Annotated[bool, PlainValidator(lambda value: bool(value))] = False
    where: SkipValidation[tuple[Condition, ...]] = ()
    exclude: SkipValidation[tuple[str, ...]] = ()
    boost: SkipValidation[tuple[Boost, ...]] = ()
    max_per: SkipValidation[tuple[Cap, ...]] = ()
    fields: SkipValidation[tuple[str, ...]] = ()
    repeats: SkipValidation[bool | tuple[str, ...]] = False
    only_repeats: Annotated[bool, PlainValidator(_parse_only_repeats)] = False
    exclude_events: SkipValidation[tuple[EventExclusion, ...]] = ()

    @field_validator(*_PARSER_BY_OPTION, check_fields=False)
    @classmethod
    def _parse_option(cls, value: object, info: ValidationInfo) -> object:
        assert info.field_name
        return _PARSER_BY_OPTION[info.field_name](value)

    @classmethod
    def parse(cls, **options: Unpack[ListOptions]) -> "RecommendationRequest":
        """Validate `options`. Raise an `OptionError` that names the first invalid option."""
        if len(options) == 1 and isinstance(request := options.get("request"), RecommendationRequest):
            return request
        try:
            return cls.model_validate(options)
        except ValidationError as error:
            raise _to_option_error(error.errors()[0]) from None

    @property
    def depth(self) -> int:
        """The number of items to rank, including those that `offset` skips."""
        return self.offset + self.n

    def reject_only_repeats(self) -> None:
        """Raise if `only_repeats` is set. Call it for a lookup that has no history."""
        if self.only_repeats:
            raise OptionError(
                "only_repeats: Specify the `user` or the `session` whose history to use.", "only_repeats"
            )

    @cached_property
    def rules(self) -> ListRules:
        return ListRules(
            where=self.where,
            exclude=self.exclude,
            repeats=self.repeats,
            boost=self.boost,
            max_per=self.max_per,
            exclude_events=self.exclude_events,
            only_repeats=self.only_repeats,
        )


def _to_option_error(details: Mapping[str, Any]) -> OptionError:
    if details["type"] != "extra_forbidden":
        return details["ctx"]["error"]  # pydantic wraps the error that a parser raised
    name = details["loc"][0]
    return OptionError(format_unknown_name_error("option", name, RecommendationRequest.model_fields), name)


@dataclass(frozen=True)
class RequestSubject:
    """The subject of a request: a user, a session's guest or both merged; a list of items; or both of those.

    An empty subject requests the list of a model that is not personalized.
    """

    users: tuple[str, ...] = ()  # as stored; a guest comes last
    items: tuple[str, ...] | None = None

    @classmethod
    def from_arguments(
        cls, user: object = None, session: object = None, items: object = None, *, may_be_empty: bool = False
    ) -> Self:
        with OptionErrorContext("user"):
            users: tuple[str, ...] = () if user is None else (normalize_id(user),)
        if session is not None:
            with OptionErrorContext("session"):
                users = (*users, format_guest_id(session))
        subject = cls(users, None if items is None else parse_ids("items", items))
        if subject.is_empty and not may_be_empty:
            raise create_missing_subject_error()
        return subject

    @property
    def is_empty(self) -> bool:
        return not self.users and self.items is None

    @classmethod
    def from_recipient(cls, user: object, session: object) -> Self:
        """Return a subject on which a delivery can be recorded. Raise if `user` and `session` are blank."""
        subject = cls.from_arguments(user, session, may_be_empty=True)
        if not subject.users or subject.users[0] in ("", GUEST_PREFIX):
            raise OptionError(
                "record: Specify the `user` or the `session` that the items were sent to.", "record"
            )
        return subject


def create_missing_subject_error() -> UsageError:
    return UsageError(
        "Specify either `user` or `session`, or `items`, or both.",
        field="user",
        hint="Only the lists of the models popular, trending, rising and newest need none.",
    )
