"""Split text in any language into terms, with no dictionary or download."""

import html
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from itertools import chain
from typing import NamedTuple
from zlib import crc32

import numpy as np
from scipy.sparse import csr_array

MAX_TEXT_LENGTH = 2_000  # characters; the remainder of a longer text is ignored

_HAN = "\u3400-\u4dbf\u4e00-\u9fff\U00020000-\U000323af"
# Han, kana, Hangul, Thai, Lao, Tibetan, Myanmar and Khmer: spaces are absent, or do not separate particles.
_UNSEGMENTED = f"{_HAN}\u3040-\u30ff\uac00-\ud7a3\u0e00-\u109f\u1780-\u17ff"
_TOKEN = re.compile(f"[{_UNSEGMENTED}]+|[^{_UNSEGMENTED} ]+")
_UNSEGMENTED_CHARACTER = re.compile(f"[{_UNSEGMENTED}]")
_HAN_CHARACTER = re.compile(f"[{_HAN}]")
_PROSE = re.compile(rf"[{_UNSEGMENTED}]|[^\s\d]\s+[^\s\d]+\s+[^\s\d]")
_MARKUP = re.compile(r"</?[a-zA-Z][^<>]*>|https?://\S+")
_DIACRITIC = re.compile("[\u0300-\u036f]")


class TermCounts(NamedTuple):
    hashes: np.ndarray  # uint32, ascending: the CRC-32 of the term in each column
    counts: csr_array  # (texts, terms)


class _SeparatorTable(dict[int, int]):
    """A `str.translate` table that replaces all but letters, marks and digits by a space. `\\w` omits marks."""

    def __missing__(self, code_point: int) -> int:
        is_word_character = unicodedata.category(chr(code_point))[0] in "LMN"
        return self.setdefault(code_point, code_point if is_word_character else ord(" "))


_SEPARATORS = _SeparatorTable()


def strip_markup(text: str) -> str:
    """Return at most MAX_TEXT_LENGTH characters of `text`, without HTML tags, entities and URLs."""
    if "<" in text or "://" in text:
        text = _MARKUP.sub(" ", text)
    return html.unescape(text)[:MAX_TEXT_LENGTH]


def is_prose(text: str) -> bool:
    """Return whether `text` has three consecutive words or an unsegmented script, unlike a code, date or URL."""
    return _PROSE.search(strip_markup(text)) is not None


def split_tokens(text: str) -> list[str]:
    """Return the words and unsegmented runs of `text`, without case, width variants and diacritics."""
    text = strip_markup(text)
    if text.isascii():
        return text.lower().translate(_SEPARATORS).split()
    text = _DIACRITIC.sub("", unicodedata.normalize("NFKD", text)).casefold()
    return _TOKEN.findall(unicodedata.normalize("NFC", text).translate(_SEPARATORS))


def split_terms(token: str, with_affixes: bool) -> list[str]:
    """Return the terms of one token: character n-grams of an unsegmented run, or else the word.

    `with_affixes` adds a word's prefixes and suffix, which match inflected forms and compounds.
    """
    if _UNSEGMENTED_CHARACTER.match(token):
        bigrams = [token[start : start + 2] for start in range(len(token) - 1)]
        return [*bigrams, *_HAN_CHARACTER.findall(token)] or [token]
    if not with_affixes or len(token) < 3 or token.isdigit():
        return [token]
    return [token, f"{token[:3]}-", *((f"{token[:5]}-", f"-{token[-5:]}") if len(token) >= 5 else ())]


def count_terms(texts: Iterable[str], with_affixes: bool) -> TermCounts:
    """Return the number of occurrences of each term in each of `texts`."""

    @lru_cache(maxsize=1_000_000)
    def hash_terms(token: str) -> list[int]:
        return [crc32(term.encode()) for term in split_terms(token, with_affixes)]

    rows = [
        np.fromiter(chain.from_iterable(map(hash_terms, split_tokens(text))), np.uint32) for text in texts
    ]
    hashes, columns = np.unique(np.concatenate([np.zeros(0, np.uint32), *rows]), return_inverse=True)
    indptr = np.cumsum([0, *map(len, rows)])
    counts = csr_array((np.ones(len(columns), np.float32), columns, indptr), shape=(len(rows), len(hashes)))
    counts.sum_duplicates()
    return TermCounts(hashes, counts)
