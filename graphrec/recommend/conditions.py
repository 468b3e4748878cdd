"""A condition on one field of an item, such as `price<20`."""

import math
import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from numbers import Real
from typing import Any, override

import numpy as np
from pydantic_core import from_json

from graphrec.data.ids import normalize_id
from graphrec.errors import UsageError
from graphrec.recommend.catalog import ISO_DATE, Catalog, CatalogField
from graphrec.recommend.options import MAX_RULE_COUNT, OptionErrorContext, parse_each, to_list

SEED_PLACEHOLDER = "@"
_CONDITION = re.compile(r"([^<>=!]+)(<=|>=|!=|<>|==?|<|>)(.+)", re.DOTALL)
_SYNONYMS = {"==": "=", "<>": "!="}
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


@dataclass(frozen=True)
class Condition:
    field: str
    operator: str
    values: tuple[str, ...]  # an item matches `=` if it has any of them, and `!=` if it has none

    @classmethod
    def parse(cls, text: str) -> "Condition":
        match = _CONDITION.fullmatch(text.strip())
        if not match:
            raise UsageError(
                f"Cannot parse the condition {text!r}.", hint="Write it as brand=acme or 'price<20'."
            )
        return cls(normalize_id(match[1]), _SYNONYMS.get(match[2], match[2]), (normalize_id(match[3]),))

    @override
    def __str__(self) -> str:
        return f"{self.field}{self.operator}{' or '.join(self.values)}"

    def get_mask(self, catalog: Catalog, seeds: np.ndarray | None) -> np.ndarray:
        """Return the mask of the items that match. For `!=`, those are the items that lack the value."""
        field = catalog.get_field(self.field)
        matches = np.zeros(len(field.item_indices), bool)
        for text, number in self._get_operands(field, seeds):
            matches |= self._compare(field, text, number)
        mask = np.zeros(len(catalog.items), bool)
        mask[field.item_indices[matches]] = True
        return ~mask if self.operator == "!=" else mask

    def _get_operands(self, field: CatalogField, seeds: np.ndarray | None) -> list[tuple[str, float]]:
        if self.values != (SEED_PLACEHOLDER,):
            return [(value.casefold(), parse_number(value)) for value in self.values]
        if seeds is None:
            raise UsageError(
                f"{self.field}{self.operator}@ needs a seed item: use it with similar or --items."
            )
        seed_mask = np.isin(field.item_indices, seeds)
        return list(zip(field.text[seed_mask].tolist(), field.number[seed_mask].tolist(), strict=True))

    def _compare(self, field: CatalogField, text: str, number: float) -> np.ndarray:
        if self.operator not in _ORDERINGS:
            return (field.text == text) | (field.number == number)
        field_type = (
            "numbers" if np.isfinite(field.number).any() else "dates" if field.is_date.any() else "text"
        )
        operand_type = "numbers" if not math.isnan(number) else "dates" if ISO_DATE.match(text) else "text"
        if field_type != operand_type and len(field.item_indices):
            hint = (
                " Only dates such as 2024-01-31 have an order."
                if "dates" in (field_type, operand_type)
                else ""
            )
            raise UsageError(f"Cannot compare {self.field}, which holds {field_type}, with {text!r}.{hint}")
        compare = _ORDERINGS[self.operator]
        if field_type == "numbers":
            return compare(field.number, number)
        return compare(field.text, text) & (field.is_date if field_type == "dates" else True)


def parse_conditions(where: object) -> tuple[Condition, ...]:
    """Parse the option `where`: a mapping, or one or several strings, each a condition or a mapping in JSON."""
    if isinstance(where, Mapping):
        with OptionErrorContext("where"):
            return tuple(_parse_mapping(where))
    conditions = [condition for group in parse_each("where", where, _parse_text) for condition in group]
    with OptionErrorContext("where"):
        return tuple(to_list(conditions, MAX_RULE_COUNT))


def _parse_text(text: str) -> list[Condition]:
    return (
        _parse_mapping(from_json(text))
        if text.startswith("{") and text.endswith("}")
        else [Condition.parse(text)]
    )


def _parse_mapping(where: Mapping[Any, Any]) -> list[Condition]:
    """Parse `{"brand": "acme", "color": ["red", "blue"], "price": {"<": 20}}`."""
    conditions = []
    for field, comparisons in where.items():
        for symbol, operand in (
            comparisons if isinstance(comparisons, Mapping) else {"=": comparisons}
        ).items():
            if (name := _SYNONYMS.get(symbol, symbol)) not in ("=", "!=", *_ORDERINGS):
                raise UsageError(
                    f"Unknown operator {symbol!r} for {field}.", hint="Use =, !=, <, <=, > or >=."
                )
            values = tuple(
                map(_format_operand, [None] if operand is None else to_list(operand, MAX_RULE_COUNT))
            )
            if name in _ORDERINGS and len(values) != 1:
                raise UsageError(f"{field} {name} takes one value.")
            conditions.append(Condition(normalize_id(field), name, values))
    return to_list(conditions, MAX_RULE_COUNT)


def _format_operand(value: object) -> str:
    if isinstance(value, date):
        return value.isoformat()
    if not isinstance(value, str | Real):
        raise UsageError(f"Expected a string, a number, a boolean or a date, not {value!r}.")
    return normalize_id(str(value))


def parse_number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
