"""Convert in-memory tables (pandas, Arrow, networkx, lists of dicts) to polars frames with flat types."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date
from typing import Any

import numpy as np
import polars as pl

from graphrec.errors import UsageError
from graphrec.readers.batches import RECORD_FIELD_MARKER, check_column_count, trim_text
from graphrec.readers.formats.header import deduplicate_column_names
from graphrec.readers.parsers.number_rules import FLOAT64_INTEGER_LIMIT

COLLECTION_TYPES = (list, tuple, set, np.ndarray)
MIN_VECTOR_LENGTH = (
    16  # a list of this many floats is not converted to text, which would take far more memory
)
KEY_FIELDS = ("key", "attribute_code", "trait_type")
# In a list with such a name, `name` is a key too.
KEY_VALUE_LIST_PATTERN = re.compile(
    r"(?i)(params|parameters|properties|attributes|specs|specifications|specifics)$"
)


def convert_to_frame(source: Any) -> pl.DataFrame | pl.LazyFrame:
    """Convert a `source` that was passed to the Python client to a polars frame."""
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return source
    if hasattr(source, "is_directed"):  # networkx
        edges = source.edges(data=True)
        return convert_records([{**data, "from": start, "to": end} for start, end, data in edges])
    if hasattr(source, "iloc") and hasattr(source, "columns"):  # pandas
        pandas_frame = source.reset_index() if any(source.index.names) else source
        names = deduplicate_column_names([str(name) for name in pandas_frame.columns])
        return pl.DataFrame(
            [
                column
                for index, name in enumerate(names)
                for column in _convert_pandas_column(pandas_frame.iloc[:, index], name)
            ]
        )
    if hasattr(source, "__arrow_c_stream__") or hasattr(source, "__arrow_c_array__"):
        return pl.DataFrame(source)
    if isinstance(source, Sequence) and all(isinstance(row, Mapping) for row in source):
        return convert_records(source)
    raise UsageError(
        f"Cannot read a source of type {type(source).__name__}. "
        "Pass a path, a pandas, polars or Arrow frame, a list of dicts or a networkx graph."
    )


def _convert_pandas_column(column: Any, name: str) -> list[pl.Series]:
    if column.dtype != object:
        try:
            return [pl.Series(column).alias(name)]
        except (ImportError, TypeError, ValueError):
            pass  # it needs pyarrow, or has categories of mixed types
    return _convert_column(name, column.astype(object).where(column.notna(), None).tolist())


def _convert_column(name: str, values: list[Any]) -> list[pl.Series]:
    """Return the column `name`, or the columns of its fields if `values` are nested."""
    if not any(isinstance(value, (Mapping, *COLLECTION_TYPES)) for value in values):
        return [_convert_values(values).alias(name)]
    columns = convert_records([{} if value is None else {name: value} for value in values]).get_columns()
    return columns or [pl.Series(name, [None] * len(values), pl.String)]


def convert_records(records: Sequence[Mapping[Any, Any]]) -> pl.DataFrame:
    """Build a frame of strings from `records`, whose values may differ in type between rows."""
    flat_records = [dict(_flatten_record(record)) for record in records]
    names = dict.fromkeys(name for record in flat_records for name in record)
    check_column_count("The source", len(names))
    return pl.DataFrame(
        {name: _convert_values([record.get(name) for record in flat_records]) for name in names}
    )


def _flatten_record(
    record: Mapping[Any, Any], prefix: str = "", *, is_element: bool = False
) -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        if value is None or isinstance(value, str):
            yield f"{prefix}{name}", value
        elif isinstance(value, Mapping):
            yield from _flatten_record(value, f"{prefix}{name}.", is_element=is_element)
        elif not _is_record_list(value):
            yield f"{prefix}{name}", value.tolist() if is_element and isinstance(value, np.ndarray) else value
        elif (parameters := _convert_key_value_list(str(name), value)) is not None:
            yield from _flatten_record(parameters, f"{prefix}{name}.", is_element=is_element)
        elif is_element:  # only one level of lists becomes rows
            yield f"{prefix}{name}", list(value)
        else:
            elements = [dict(_flatten_record(element or {}, is_element=True)) for element in value]
            for field in dict.fromkeys(field for element in elements for field in element):
                yield (
                    f"{prefix}{name}{RECORD_FIELD_MARKER}{field}",
                    [element.get(field) for element in elements],
                )


def _is_record_list(value: Any) -> bool:
    return (
        isinstance(value, list | tuple | np.ndarray)
        and all(element is None or isinstance(element, Mapping) for element in value)
        and any(value)
    )


def _convert_key_value_list(name: str, elements: Sequence[Mapping[str, Any]]) -> dict[str, Any] | None:
    """Return a list such as `[{"key": "page", "value": 2}]` as `{"page": 2}`, or None for any other list."""
    key_fields = (*KEY_FIELDS, "name") if KEY_VALUE_LIST_PATTERN.search(name) else KEY_FIELDS
    parameters = {}
    for element in filter(None, elements):
        key = next((element[field] for field in key_fields if field in element), None)
        if key is None or "value" not in element:
            return None
        value = element["value"]
        if isinstance(value, Mapping):  # a union of types, such as {"string_value": null, "int_value": 2}
            typed_values = [member for field, member in value.items() if field.lower().endswith("value")]
            value = (
                next((member for member in typed_values if member is not None), None)
                if typed_values
                else value
            )
        parameters[key] = value
    return parameters


def _is_vector(value: Any) -> bool:
    return (
        isinstance(value, list | np.ndarray)
        and len(value) >= MIN_VECTOR_LENGTH
        and isinstance(value[0], float | np.floating)
        and not float(value[0]).is_integer()
    )


def _convert_values(values: list[Any]) -> pl.Series:
    if not any(isinstance(value, COLLECTION_TYPES) for value in values):
        return pl.Series([_format_value(value) for value in values], dtype=pl.String)
    lists = [value if value is None or isinstance(value, COLLECTION_TYPES) else [value] for value in values]
    if any(map(_is_vector, lists)):
        with suppress(TypeError, ValueError, OverflowError):  # another row holds text
            vectors = [None if value is None else pl.Series(np.asarray(value, np.float64)) for value in lists]
            return pl.Series(vectors, dtype=pl.List(pl.Float64))
    formatted_lists = [
        None if value is None else [_format_value(element) for element in value] for value in lists
    ]
    return pl.Series(formatted_lists, dtype=pl.List(pl.String))


def _format_value(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value and value.encode(errors="replace").decode()  # JSON allows unpaired surrogates
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float | np.floating):
        is_integral = float(value).is_integer() and abs(float(value)) < FLOAT64_INTEGER_LIMIT
        return None if np.isnan(value) else str(int(value)) if is_integral else str(value)
    if isinstance(value, Mapping | list):
        return json.dumps(value, default=str)
    return value.isoformat() if isinstance(value, date) else str(value)


def normalize_frame(rows: pl.DataFrame) -> pl.DataFrame:
    """Convert `rows` to flat types and trimmed text. A nested field becomes a column named `a.b`."""
    columns = [flat_column for column in rows.iter_columns() for flat_column in _normalize_column(column)]
    names = deduplicate_column_names([column.name for column in columns])
    return pl.DataFrame([column.alias(name) for column, name in zip(columns, names, strict=True)])


def has_variable_fields(dtype: object) -> bool:
    """Return whether the columns that `normalize_frame` makes of a `dtype` column depend on its values."""
    if isinstance(dtype, pl.Struct):
        return any(has_variable_fields(field.dtype) for field in dtype.fields)
    return dtype in (pl.Object, pl.Map) or (isinstance(dtype, pl.List | pl.Array) and dtype.inner.is_nested())


def _holds_vectors(lists: pl.Series) -> bool:
    return any(_is_vector(value) for value in lists.drop_nulls().head(10).to_list())


def _normalize_column(column: pl.Series) -> Iterator[pl.Series]:
    dtype = column.dtype
    if isinstance(dtype, pl.Struct):
        for field in column.struct.unnest().iter_columns():
            yield from _normalize_column(field.alias(f"{column.name}.{field.name}"))
    elif isinstance(dtype, pl.Array):
        yield from _normalize_column(column.arr.to_list())
    elif dtype == pl.Binary:
        yield column.bin.encode("hex")
    elif has_variable_fields(dtype):
        for field in _convert_column(column.name, column.to_list()):
            yield from _normalize_column(field)
    elif isinstance(dtype, pl.List) and dtype.inner.is_float() and _holds_vectors(column):
        yield column
    elif isinstance(dtype, pl.List):
        cell = pl.element().cast(pl.String)
        cell = cell.str.strip_suffix(".0") if dtype.inner.is_float() else cell.str.normalize("NFC")
        lists = column.list.eval(trim_text(cell))
        yield lists if RECORD_FIELD_MARKER in column.name else lists.list.drop_nulls()
    elif dtype in (pl.String, pl.Categorical, pl.Enum, pl.Null):
        yield pl.select(trim_text(pl.lit(column).cast(pl.String).str.normalize("NFC"))).to_series()
    else:
        yield column.fill_nan(None) if dtype.is_float() else column
