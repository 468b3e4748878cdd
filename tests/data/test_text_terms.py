"""Tokenization without a dictionary."""

from collections import Counter
from zlib import crc32

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphrec.data.text_terms import MAX_TEXT_LENGTH, count_terms, is_prose, split_terms, split_tokens


def get_terms(text, with_affixes=True):
    return [term for token in split_tokens(text) for term in split_terms(token, with_affixes)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Hot-Dog BUNS, 8_ct", ["hot", "dog", "buns", "8", "ct"]),
        ("Crème Straße ＵＳＢ", ["creme", "strasse", "usb"]),  # noqa: RUF001
        ("<p class='x'>Salt &amp; pepper</p> https://shop.example/salt", ["salt", "pepper"]),
        ("size < 5 > 3", ["size", "5", "3"]),
        ("हिन्दी किताब", ["हिन्दी", "किताब"]),
        ("iPhone手机壳2个", ["iphone", "手机壳", "2", "个"]),
        ("ｶﾞﾗｽ", ["ガラス"]),
    ],
)
def test_tokens_ignore_case_diacritics_and_markup(text, expected):
    assert split_tokens(text) == expected


@pytest.mark.parametrize(
    ("text", "related", "unrelated"),
    [
        ("bun", "buns", "nub"),
        ("Brötchen", "Vollkornbrötchen", "Milch"),
        ("шоколад", "шоколадный", "молоко"),
        ("全麦面包", "切片面包片", "纯牛奶"),
        ("茶", "绿茶叶", "咖啡"),
        ("チョコレート", "ミルクチョコ", "りんご"),
        ("ขนมปัง", "ขนมปังโฮลวีต", "กาแฟ"),
        ("우유", "딸기우유를", "식빵"),
    ],
)
def test_related_titles_share_a_term(text, related, unrelated):
    assert set(get_terms(text)) & set(get_terms(related))
    assert not set(get_terms(text)) & set(get_terms(unrelated))


def test_long_text_is_truncated():
    assert split_tokens("a " * MAX_TEXT_LENGTH + "end") == ["a"] * (MAX_TEXT_LENGTH // 2)


def test_prose_excludes_codes_dates_and_urls():
    assert all(map(is_prose, ["Soft white rolls", "松软", "<p>Made of oak</p>"]))
    assert not any(map(is_prose, ["SKU-123", "2025-01-31 10:00:00", "https://shop.example/a", "in stock"]))


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.text(max_size=20), max_size=4), st.booleans())
def test_counts_match_a_counter(texts, with_affixes):
    hashes, counts = count_terms(texts, with_affixes)
    actual = [
        {term_hash: count for term_hash, count in zip(hashes.tolist(), row, strict=True) if count}
        for row in counts.toarray()
    ]
    assert actual == [
        Counter(crc32(term.encode()) for term in get_terms(text, with_affixes)) for text in texts
    ]
