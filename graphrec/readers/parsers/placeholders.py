"""Placeholders: values that exports write where an id is missing. Read as ids, they would merge unrelated rows."""

from collections import Counter

import polars as pl

from graphrec.readers.batches import trim_text

# Values that are never an id.
MARKERS = (
    "(not set)", "(none)", "(null)", "(other)", "<null>", "[null]", "<na>", "<nil>", "\\n", "[object Object]",
    "#n/a", "#div/0!", "#ref!", "#value!", "#name?", "#num!", "#null!", "00000000-0000-0000-0000-000000000000",
)  # fmt: skip
# Placeholders, except in a small source where one occurs once among words, or where ids mix words and integers.
NULL_WORDS = ("null", "none", "nil", "NaN", "undefined", "n/a", "-")
# Ids, unless a column has many other ids and each of them contains a digit.
AMBIGUOUS_WORDS = ("na", "unknown", "anonymous", "guest")

MIN_OTHER_ID_COUNT = 20
CODE_PATTERN = r"[\d@]"


def unwrap_text_formulas(text: pl.Expr) -> pl.Expr:
    """Replace `="0123"`, which preserves leading zeros in a spreadsheet, with `0123`, and `=""` with null."""
    return trim_text(text.str.replace(r'^="([^"]*)"$', "${1}"))


def find_placeholders(sample_ids: pl.Series, *, is_whole_source: bool) -> list[str]:
    """Return the values that stand for a missing id in the column that starts with `sample_ids`."""
    ids = (sample_ids.explode() if sample_ids.dtype == pl.List else sample_ids).drop_nulls()
    markers, null_words, ambiguous_words = map(_expand_cases, (MARKERS, NULL_WORDS, AMBIGUOUS_WORDS))
    other_ids = ids.filter(~ids.is_in([*markers, *null_words, *ambiguous_words, "-1"])).unique()
    are_codes = other_ids.str.contains(CODE_PATTERN).all()
    if is_whole_source and not are_codes:
        single_ids = set(ids.filter(ids.is_unique()))
        is_free_form = other_ids.str.contains(r"^\d+$").any()
        null_words = [] if is_free_form else [word for word in null_words if word not in single_ids]
    return [
        *markers,
        *null_words,
        *(ambiguous_words if are_codes and len(other_ids) >= MIN_OTHER_ID_COUNT else []),
        *([] if other_ids.str.contains(r"^-\d+$").any() else ["-1"]),
    ]


class PlaceholderFilter:
    """Replaces the `placeholders` of one id column with null, one batch at a time, and counts them."""

    def __init__(self, column: str, placeholders: list[str]) -> None:
        self._column = column
        self._placeholders = placeholders
        self._counts: Counter[str] = Counter()

    def __call__(self, ids: pl.Series) -> pl.Series:
        flat_ids = ids.explode() if ids.dtype == pl.List else ids
        mask = flat_ids.is_in(self._placeholders)
        if not mask.any():
            return ids
        self._counts.update(dict(flat_ids.filter(mask).alias("id").value_counts(sort=True).rows()))
        if ids.dtype != pl.List:
            return ids.set(mask.fill_null(False), None)
        id_lists = ids.list.filter(~pl.element().is_in(self._placeholders))
        return pl.select(pl.when(id_lists.list.len() > 0).then(id_lists)).to_series()

    def get_warnings(self) -> list[str]:
        if not self._counts:
            return []
        counts = ", ".join(f"{count:,} of {value!r}" for value, count in self._counts.most_common())
        return [
            f"Placeholders in column {self._column!r} were read as missing ids: {counts}. "
            "--literal-ids reads them as ids."
        ]


def _expand_cases(words: tuple[str, ...]) -> list[str]:
    return sorted({variant for word in words for variant in (word, word.lower(), word.upper(), word.title())})
