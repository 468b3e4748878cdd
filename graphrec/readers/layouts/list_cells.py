"""Detect and split lists in text cells: `red, clay`, `a|b`, `N1 N2` and category paths such as `A > B > C`."""

import re

import polars as pl

from graphrec.readers.batches import trim_text
from graphrec.readers.column_names import split_name, split_words

PATH_SEPARATOR = ">"
# A column whose name ends in one of these words is expected to hold several values.
LIST_SUFFIXES = split_words(
    "tags categories subcategories genres keywords labels collections topics themes styles colors colours sizes "
    "materials platforms languages countries ingredients allergens amenities cuisines interests skills authors "
    "artists actors directors cast ids skus codes"
)
ID_LIST_SUFFIXES = ("ids", "skus", "codes")
# In these, a comma is part of one value: `Acme, Inc.`, `Tolkien, J. R. R.` or `Portland, OR`.
SINGLE_VALUE_SUFFIXES = split_words(
    "brand manufacturer vendor seller store shop publisher company author artist city location place region"
)
MAX_MEAN_ELEMENT_WORDS = 4
MIN_RECOMBINED_FRACTION = 0.3
MIN_PATH_FRACTION = 0.5
SAMPLE_CELL_COUNT = 20_000
GROUPED_NUMBER_PATTERN = r"^\d{1,3}([, ]\d{3})+$"


def split_cells(cells: pl.Series, separator: str) -> pl.Series:
    """Split text `cells` into lists. A backslash escapes a comma, and `>` expands category paths."""
    if separator == PATH_SEPARATOR:
        return expand_paths(cells.str.split("|"))
    element = pl.element()
    if separator == "," and cells.str.contains(r"\,", literal=True).any():
        lists = cells.str.extract_all(r"(\\,|[^,])+")
        element = element.str.replace_all(r"\,", ",", literal=True)
    else:
        lists = cells.str.split(separator)
    return lists.list.eval(trim_text(element)).list.drop_nulls()


def expand_paths(lists: pl.Series, separator: str = PATH_SEPARATOR) -> pl.Series:
    """Replace each path in `lists` with its levels and its prefixes: `A > B` gives `A`, `B` and `A > B`."""
    paths = lists.explode().drop_nulls().unique()
    expansions = pl.Series([_expand_path(path, separator) for path in paths], dtype=pl.List(pl.String))
    values = pl.element().replace_strict(paths, expansions, default=None, return_dtype=expansions.dtype)
    return lists.list.eval(values.explode().drop_nulls()).list.unique(maintain_order=True)


def _expand_path(path: str, separator: str) -> list[str]:
    levels = [match for match in re.finditer(f"[^{re.escape(separator)}]+", path) if match[0].strip()]
    return [*(level[0].strip() for level in levels), *(path[: level.end()].strip() for level in levels[1:])]


def detect_path_separator(cells: pl.Series, *, is_category: bool) -> str | None:
    """Return the separator of the category paths in `cells`, text or lists of text, or None if they hold none.

    `<p>a</p>` and `> 5 kg` are not paths. A slash separates levels only if several paths start with one level.
    """
    values = (cells.explode() if cells.dtype == pl.List else cells).drop_nulls().head(SAMPLE_CELL_COUNT)
    is_path = values.str.contains(r"^[^<>]*[^<>\s=-]\s*>+\s*[^<>\s=][^<]*$") & values.str.contains(
        r"\s>+\s|>+\s*\pL"
    )
    if is_path.sum() >= max(0 if is_category else MIN_PATH_FRACTION * len(values), 1):
        return None if _is_prose(values.filter(is_path).str.split(PATH_SEPARATOR)) else PATH_SEPARATOR
    roots = values.unique().str.extract(r"^/?([^/:]*\pL[^/:]*)/[^/]")
    shared_root_count = (roots.is_not_null() & roots.is_duplicated()).sum()
    return "/" if is_category and shared_root_count > MIN_PATH_FRACTION * len(roots) else None


def detect_value_separator(cells: pl.Series) -> str | None:
    """Return the separator of the attribute values in the text `cells`, or None if each cell is one value.

    Unless the column is named for a list, its values must recur in different combinations.
    """
    last_word = ["", *split_name(cells.name)][-1]
    if last_word in SINGLE_VALUE_SUFFIXES:
        return None
    sample = cells.drop_nulls().head(SAMPLE_CELL_COUNT)
    separators = [","] if sample.str.contains(r"&#?\w+;").any() else [";", ","]  # HTML entities end in `;`
    for separator in sorted(separators, key=lambda separator: -_count_cells_with(sample, separator)):
        if not _count_cells_with(sample, separator):
            break
        lists = split_cells(sample, separator)
        if not _is_prose(lists) and (last_word in LIST_SUFFIXES or _is_recombined(lists)):
            return separator
    return " " if last_word in ID_LIST_SUFFIXES and _is_code_list(sample, " ") else None


def detect_id_separator(cells: pl.Series, *, is_list_name: bool) -> str | None:
    """Return the separator of the item ids in the text `cells`, or None if each cell is one id."""
    sample = cells.drop_nulls()
    if not sample.str.contains_any(["|", ";", ",", " "]).any():
        return None
    if not is_list_name and sample.str.contains(GROUPED_NUMBER_PATTERN).any():
        return None
    for separator in ("|", ";", ",", " "):
        if not _count_cells_with(sample, separator):
            continue
        is_code_list = _is_code_list(sample, separator)
        if is_list_name:
            return separator if separator != " " or is_code_list else None
        lists = split_cells(sample, separator)
        lengths = lists.list.len()
        if is_code_list and (lengths > 2).any() and lengths.n_unique() > 1 and _is_recombined(lists):
            return separator
    return None


def _count_cells_with(cells: pl.Series, separator: str) -> int:
    return int(cells.str.contains(separator, literal=True).sum())


def _is_code_list(cells: pl.Series, separator: str) -> bool:
    """Return whether some cell has several elements, and every element is one word with a digit."""
    elements = split_cells(cells, separator).explode()
    return len(elements) > len(cells) and bool(elements.str.contains(r"^\S*\d\S*$").all())


def _is_prose(lists: pl.Series) -> bool:
    elements = lists.filter(lists.list.len() > 1).explode().str.split(PATH_SEPARATOR).explode()
    sentence_count = elements.str.contains(r"\s.*\pL{4}[.!?](\s|$)").sum()
    word_count = elements.str.count_matches(r"\w\S*").sum()
    return word_count > MAX_MEAN_ELEMENT_WORDS * len(elements) or sentence_count > len(elements) / 10


def _is_recombined(lists: pl.Series) -> bool:
    """Return whether the elements that follow a separator also start cells, as tags do and `Inc.` does not."""
    lists = lists.unique()
    first_elements = lists.list.first().drop_nulls()
    later_elements = lists.list.slice(1).explode().drop_nulls()
    recombined_count = later_elements.is_in(first_elements.implode()).sum()
    return recombined_count >= max(MIN_RECOMBINED_FRACTION * len(later_elements), 2)
