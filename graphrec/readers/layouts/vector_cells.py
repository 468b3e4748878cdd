"""Recognize and parse a column of vectors, such as text or image embeddings."""

import polars as pl

VECTOR_WORDS = frozenset(("embedding", "embeddings", "emb", "embed", "vector", "vectors", "vec"))
# A list of these is a list of separate numbers, whatever its length.
QUANTITY_WORDS = frozenset(
    ("price", "prices", "size", "sizes", "weight", "amount", "rating", "ratings", "dimensions")
)
MIN_UNNAMED_LENGTH = 3  # two floats are usually coordinates
MIN_COMMON_LENGTH_FRACTION = 0.9
SAMPLE_ROW_COUNT = 200
NUMBER_TOKEN_PATTERN = r"[^\s,;|\[\](){}]+"


def is_vector_column(cells: pl.Series, name_words: list[str]) -> bool:
    """Return whether `cells` are lists of numbers that are named as vectors, or are floats and of one length."""
    if cells.dtype not in (pl.String, pl.List) or QUANTITY_WORDS.intersection(name_words[-1:]):
        return False
    tokens = _split_numbers(cells.drop_nulls().head(SAMPLE_ROW_COUNT))
    lengths = tokens.list.len()
    lengths = lengths.filter(lengths > 0)
    numbers = tokens.explode().cast(pl.Float64, strict=False)
    if lengths.is_empty() or numbers.count() < MIN_COMMON_LENGTH_FRACTION * len(numbers):
        return False
    length = _get_common_length(lengths)
    if VECTOR_WORDS.intersection(name_words):
        return length > 1
    # Halves and quarters are sizes, as in [7.5, 8, 8.5].
    has_floats = (numbers * 4 % 1 != 0).sum() > len(numbers) / 2
    has_one_length = (lengths == length).sum() >= MIN_COMMON_LENGTH_FRACTION * len(lengths)
    return has_floats and has_one_length and length >= MIN_UNNAMED_LENGTH


def parse_vectors(cells: pl.Series) -> tuple[pl.Series, pl.Series, int]:
    """Return the vectors, a mask of the invalid cells, and the commonest length, which every vector must have."""
    vectors = _split_numbers(cells).cast(pl.List(pl.Float64), strict=False)
    lengths = vectors.list.len()
    length = _get_common_length(lengths.filter(lengths > 0))
    is_float32 = pl.element().cast(pl.Float32).is_finite().fill_null(False)
    is_valid = (lengths == length) & vectors.list.eval(is_float32).list.all()
    invalid_mask = (~is_valid & (lengths > 0)).fill_null(False)
    return pl.select(pl.when(is_valid).then(vectors)).to_series(), invalid_mask, length


def _split_numbers(cells: pl.Series) -> pl.Series:
    return cells if cells.dtype == pl.List else cells.str.extract_all(NUMBER_TOKEN_PATTERN)


def _get_common_length(lengths: pl.Series) -> int:
    return int(lengths.mode().sort()[-1])
