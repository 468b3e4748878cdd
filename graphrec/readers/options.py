"""Source options, shared by the command line, the client and graphrec.toml."""

import io
from typing import Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

from graphrec.errors import UsageError, format_unknown_name_error

SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}


class SourceOptions(BaseModel):
    """Options for reading one source. A list option also accepts comma-separated text: `names="user,item"`."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)

    column: dict[str, str] = {}  # role -> a column or an SQL expression; "" leaves the role empty
    keep: str | None = None
    passed: str | None = None
    names: tuple[str, ...] | None = None
    sep: str | None = None
    quotes: bool = True
    encoding: str = "utf-8"
    decimal: Literal[".", ","] | None = None
    missing: tuple[str, ...] = ()  # cell values that are read as null
    literal_ids: bool = False  # read placeholders such as `null` and `-1` as ids
    split: dict[str, str] = {}  # column -> the separator of its list cells; "" keeps the cells whole
    continuation: bool = True  # copy the fields of an order's or a product's first row to its later rows
    item_columns: tuple[str, ...] = ()  # event columns that describe the item; ("auto",) selects them
    sheet: str | None = None
    time_format: str | None = None
    timezone: str = "UTC"
    ends: tuple[str, ...] | None = None
    directed: bool | None = None
    text: tuple[str, ...] = ()  # catalog columns whose values are always attributes
    plain: tuple[str, ...] = ()  # catalog columns that yield no attributes
    drop: tuple[str, ...] = ()  # catalog columns that are not stored

    @classmethod
    def parse(cls, **options: Any) -> Self:
        """Validate user-supplied `options`. A value of None or an empty tuple selects the default."""
        if unknown_names := options.keys() - cls.model_fields.keys():
            raise UsageError(format_unknown_name_error("source option", min(unknown_names), cls.model_fields))
        try:
            return cls(**{name: value for name, value in options.items() if value not in (None, ())})
        except ValidationError as error:
            first_error = error.errors()[0]
            reason = first_error["msg"].removeprefix("Value error, ")
            raise UsageError(f"Source option {first_error['loc'][0]!r}: {reason}.") from None

    @field_validator("column", mode="before")
    @classmethod
    def _parse_column_mapping(cls, value: Any) -> Any:
        if not isinstance(value, str | list | tuple):
            return value
        pairs: dict[str, str] = {}
        for pair in [value] if isinstance(value, str) else value:
            role, equals, column = (part.strip() for part in str(pair).partition("="))
            if not equals:
                raise ValueError(f"write ROLE=COLUMN, such as item=sku, not {pair!r}")
            if role in pairs:
                raise ValueError(f"the role {role!r} is given twice")
            pairs[role] = column
        return pairs

    @field_validator("split", mode="before")
    @classmethod
    def _parse_split_mapping(cls, value: Any) -> Any:
        if not isinstance(value, str | list | tuple):
            return value
        pairs = (str(pair).partition("=") for pair in ([value] if isinstance(value, str) else value))
        return {column.strip(): separator if equals else "," for column, equals, separator in pairs}

    @field_validator("split")
    @classmethod
    def _resolve_split_separators(cls, split: dict[str, str]) -> dict[str, str]:
        return {column: SEPARATOR_NAMES.get(separator, separator) for column, separator in split.items()}

    @field_validator("names", "ends", "missing", "text", "plain", "drop", "item_columns", mode="before")
    @classmethod
    def _parse_list(cls, value: Any) -> Any:
        parts = value.split(",") if isinstance(value, str) else value
        return tuple(str(part).strip() for part in parts) if isinstance(parts, list | tuple) else value

    @field_validator("names")
    @classmethod
    def _validate_names(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if not names or not all(name.rstrip("*") for name in names) or len(set(names)) < len(names):
            raise ValueError("column names must be unique and non-empty, such as user,item,value,time")
        if any(name.endswith("*") for name in names[:-1]):
            raise ValueError("only the last name can take the rest of the line, as in user,item*")
        return names

    @field_validator("ends")
    @classmethod
    def _validate_ends(cls, ends: tuple[str, ...]) -> tuple[str, ...]:
        if len(ends) != 2 or not all(ends):
            raise ValueError("expected two node types, such as user,user or item,category")
        if set(ends) == {"user", "item"}:
            raise ValueError("rows that join a user to an item are events, so load the file as events")
        return ends

    @field_validator("sep")
    @classmethod
    def _validate_separator(cls, sep: str) -> str:
        if not sep or set(sep) & set('\r\n"'):
            raise ValueError("a separator cannot be empty, a quote or a line end")
        return SEPARATOR_NAMES.get(sep, sep)

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, name: str) -> str:
        try:
            io.TextIOWrapper(io.BytesIO(), name)
        except LookupError:
            raise ValueError(f"{name!r} is not an encoding; try latin-1, cp1252 or utf-16") from None
        return name

    @field_validator("timezone")
    @classmethod
    def _validate_timezone(cls, name: str) -> str:
        try:
            return name if name == "UTC" else ZoneInfo(name).key
        except (KeyError, ValueError, OSError):
            raise ValueError(f"{name!r} is not a time zone; write it like Europe/Paris") from None
