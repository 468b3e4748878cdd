"""Compile the column names and SQL expressions of `--column`, `--keep` and `--passed`."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import combinations

import polars as pl

from graphrec.errors import UsageError, format_unknown_name_error
from graphrec.readers.batches import CellParser, get_first_error_line
from graphrec.readers.column_names import find_column, normalize_column_name
from graphrec.readers.formats.header import TYPED_HEADER_PATTERN
from graphrec.readers.formats.objects import normalize_frame
from graphrec.readers.parsers.dates import is_compared_with_date
from graphrec.readers.parsers.numbers import NumberParser

MAX_INFERRED_COLUMNS = 8  # per expression, tried as both number and text
QUOTED_TEXT_PATTERN = r"'[^']*'|\"[^\"]*\""
WINDOW_OR_AGGREGATE_PATTERN = (
    r"(?i)\b(over|avg|count|sum|total|min|max|median|mode|corr|row_number|\w+_agg|(bool|bit|any)_\w+|group_concat|"
    r"listagg|(first|last|quantile|percentile|approx|stdev|stddev|var|covar)\w*)\s*\("
)


@dataclass(frozen=True)
class ColumnExpression:
    """A column or SQL expression that yields one value per row of a batch."""

    text: str
    inputs: Mapping[str, str]  # a name in the expression -> the source's column
    expr: pl.Expr | None = None  # None for a plain column reference
    # for the inputs that are numbers or dates
    parsers: Mapping[str, CellParser] = field(default_factory=dict)
    # for the inputs that are roles given by other expressions, keyed by their text
    derived_inputs: Mapping[str, "ColumnExpression"] = field(default_factory=dict)

    @classmethod
    def from_column(cls, name: str) -> "ColumnExpression":
        return cls(name, {name: name})

    @property
    def spans_rows(self) -> bool:
        """Whether a row's value depends on other rows, as that of a window or aggregate function does."""
        return self.expr is not None and bool(
            re.search(WINDOW_OR_AGGREGATE_PATTERN, re.sub(QUOTED_TEXT_PATTERN, "", self.text))
        )

    def __call__(self, batch: pl.DataFrame) -> tuple[pl.Series, pl.Series | None]:
        """Return the values, and the unparsable cell of each row whose value is null because of one."""
        if self.derived_inputs:
            batch = add_derived_columns(batch, self.derived_inputs.values())
        if self.expr is None:
            return batch[self.inputs[self.text]], None
        cells = {name: batch[column] for name, column in self.inputs.items()}
        invalid_cells = []
        for name, parser in self.parsers.items():
            values, invalid_mask = parser(cells[name])
            invalid_cells.append(pl.when(invalid_mask).then(cells[name].cast(pl.String)))
            cells[name] = values
        try:
            frame = pl.DataFrame({**cells, " row": pl.int_range(len(batch), eager=True)})
            values = normalize_frame(
                frame.with_columns(self.expr.alias(" result")).select(" result")
            ).to_series()
        except pl.exceptions.PolarsError as error:
            raise UsageError(f"Cannot evaluate {self.text!r}: {get_first_error_line(error)}") from error
        if not invalid_cells:
            return values, None
        return values, pl.select(pl.when(values.is_null()).then(pl.coalesce(invalid_cells))).to_series()


def add_derived_columns(rows: pl.DataFrame, expressions: Iterable[ColumnExpression]) -> pl.DataFrame:
    """Add the values of each of `expressions` to `rows`, in a column that is named by its text."""
    return rows.with_columns(expression(rows)[0].alias(expression.text) for expression in expressions)


def _quote_nested_names(text: str, columns: Collection[str]) -> str:
    """Quote a column name such as `items.price`, which SQL would read as the field of a struct."""
    return re.sub(
        rf"{QUOTED_TEXT_PATTERN}|\w+(\.\w+)+",
        lambda match: f'"{match[0]}"' if match[1] and match[0] in columns else match[0],
        text,
    )


def compile_expression(
    text: str,
    sample: pl.DataFrame,
    aliases: Mapping[str, str],
    decimal: str | None,
    create_date_parser: Callable[[str], CellParser],
    *,
    prefer_numeric: bool,
) -> ColumnExpression:
    """Bind the expression `text` to the columns of `sample`. `aliases` maps other names to those columns.

    All cells of a text file are strings, but SQL needs typed columns. Each assignment of numeric or text types is
    tried until the expression type-checks, starting with numeric types if `prefer_numeric` and with text otherwise.
    `create_date_parser` returns the parser for a column that is compared with a date.
    """

    def resolve_column(name: str) -> str | None:
        if name in sample.columns:
            return name
        return find_column(
            [normalize_column_name(TYPED_HEADER_PATTERN.sub(r"\1", name))], sample.columns
        ) or aliases.get(name.lower())

    is_column_name = (
        text in sample.columns or text.replace(" ", "").replace("_", "").replace(":", "").isalpha()
    )
    if is_column_name and (column := resolve_column(text)):
        return ColumnExpression.from_column(column)
    sql = _quote_nested_names(text, sample.columns)
    try:
        expr = pl.sql_expr(sql)
    except pl.exceptions.PolarsError as error:
        raise UsageError(
            f"{text!r} is neither a column ({', '.join(sample.columns)}) nor SQL: {get_first_error_line(error)}",
            code="invalid_expression",
        ) from error
    inputs = {}
    for name in expr.meta.root_names():
        if not (column := resolve_column(name)):
            raise UsageError(
                format_unknown_name_error("column", name, sample.columns),
                hint="Put string literals in single quotes.",
            )
        inputs[name] = column

    date_parsers = {
        name: create_date_parser(column)
        for name, column in inputs.items()
        if is_compared_with_date(sql, name)
    }
    text_names = [
        name for name in inputs if sample[inputs[name]].dtype == pl.String and name not in date_parsers
    ]
    text_names = text_names[:MAX_INFERRED_COLUMNS]
    numeric_like_names = [name for name in text_names if NumberParser.is_mostly_numeric(sample[inputs[name]])]
    numeric_name_sets = [
        set(numeric_names)
        for size in range(len(text_names) + 1)
        for numeric_names in combinations(text_names, size)
    ]
    numeric_name_sets.sort(
        key=lambda numeric_names: (
            len(numeric_names ^ set(numeric_like_names)) if prefer_numeric else len(numeric_names)
        )
    )
    failures = []
    for numeric_names in numeric_name_sets:
        number_parsers = {name: NumberParser(inputs[name], decimal, exact=True) for name in numeric_names}
        expression = ColumnExpression(text, inputs, expr, {**number_parsers, **date_parsers})
        try:
            result = expression(sample)[0]
        except UsageError as error:
            failures.append(error)
            continue
        # `year || '-' || month` needs 2024, not 2024.0
        if prefer_numeric and numeric_names and result.dtype == pl.String:
            return compile_expression(
                text, sample, aliases, decimal, create_date_parser, prefer_numeric=False
            )
        return expression
    raise failures[0]
