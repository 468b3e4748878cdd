"""Match the words of a column's name, such as `Lineitem sku` or `properties.order_id`, against a role's nouns."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from graphrec.readers.column_names import (
    EVENT_COLUMN_ALIASES,
    ITEM_ALIASES,
    USER_ALIASES,
    split_name,
    split_words,
)
from graphrec.readers.localized_names import (
    LOCALIZED_ITEM_NAMES,
    LOCALIZED_SESSION_NAMES,
    LOCALIZED_USER_NAMES,
    fold_name,
)

ID_SUFFIXES = split_words("id uuid guid key no number num nbr code ref hash token uri")
FREE_TEXT_SUFFIXES = split_words(
    "title name description summary overview text comment notes url uri link image picture thumbnail email "
    "phone address"
)
# Identifiers that are complete without a noun, as in `Variant SKU`.
PRODUCT_CODES = split_words("sku asin isbn upc ean gtin barcode")
# A column with one of these words refers to another entity than that of its row.
RELATION_WORDS = frozenset(
    split_words(
        "parent related similar previous prev next last first other referrer referring friend seller vendor "
        "supplier manufacturer owner creator employee staff agent type category group list is has"
    )
)
# These do not change what an id refers to: `customer_unique_id` is a customer's id.
FILLER_WORDS = frozenset(split_words("unique external internal hashed global de del du do"))
MAX_KEY_WORDS = 3
LAST_RESORT_TIER = 2


def _expand_id_names(nouns: str) -> list[str]:
    return [noun + suffix for noun in split_words(nouns) for suffix in ID_SUFFIXES]


class RoleNames(NamedTuple):
    """The normalized names of one role. Of two columns, the one with the earlier name is preferred."""

    ordered_names: Sequence[str]  # their order settles a conflict
    other_names: Sequence[str] = ()  # two columns with these names are ambiguous
    last_resort_names: Sequence[str] = ()


USER_NOUNS = (
    "user customer visitor client member account shopper buyer reviewer reader household cust usr person "
    "profile subscriber player listener viewer patron borrower cardholder contact student learner consumer"
)
ITEM_NOUNS = (
    "item product movie article book track song prod variant goods merchandise offer hotel restaurant venue "
    "place course news story episode show film title album job document doc dish wine beer material part asset "
    "object prop property"
)
ROLE_NAMES = {
    "user": RoleNames(
        USER_ALIASES,
        [
            *_expand_id_names(USER_NOUNS),
            "household",
            "subscriber",
            "player",
            "listener",
            "viewer",
            "patron",
            *LOCALIZED_USER_NAMES,
        ],
        ["email", "emailaddress"],
    ),
    "guest": RoleNames(
        split_words(
            "userpseudoid pseudoid anonymousid anonid fullvisitorid visitorid domainuserid distinctid cookieid "
            "guestid deviceid"
        )
    ),
    "item": RoleNames(
        ITEM_ALIASES,
        [
            *_expand_id_names(ITEM_NOUNS),
            *PRODUCT_CODES,
            "handle",
            "film",
            "course",
            "hotel",
            "restaurant",
            "objectids",
            *LOCALIZED_ITEM_NAMES,
        ],
        [
            noun + word
            for noun in ("item", "product", "lineitem")
            for word in ("name", "title", "description")
        ],
    ),
    "session": RoleNames(
        [
            *EVENT_COLUMN_ALIASES["session"],
            *_expand_id_names("session visit order invoice basket cart receipt transaction search srch"),
            *LOCALIZED_SESSION_NAMES,
        ]
    ),
    "title": RoleNames(
        [noun + word for noun in ("lineitem", *split_words(ITEM_NOUNS)) for word in ("title", "name")]
    ),
}


class NameMatch(NamedTuple):
    """How well a column's name matches a role. A smaller tuple is a better match."""

    tier: int  # the index of the field of `RoleNames`
    qualifier_count: int  # the words before the matched name, such as `Lineitem` in `Lineitem sku`
    priority: int
    depth: int  # of a nested field
    column: str


def split_field_words(name: str) -> list[str]:
    """Return the words of the last segment of the nested field `name`."""
    return split_name(name.rstrip(".").rpartition(".")[2])


def is_free_text_column(name: str) -> bool:
    return any(word in FREE_TEXT_SUFFIXES for word in split_name(name)[-1:])


def is_id_name(name: str) -> bool:
    return any(word in ID_SUFFIXES or word in PRODUCT_CODES for word in split_name(name)[-1:])


def match_names(role: str, columns: Iterable[str]) -> list[NameMatch]:
    """Return the `columns` whose names end in a name of `role`, best first."""
    ranks = {
        name: (tier, priority)
        for tier, names in reversed(list(enumerate(ROLE_NAMES[role])))
        for priority, name in reversed(list(enumerate(names)))
    }
    return sorted(filter(None, (_match_name(column, ranks) for column in columns)))


def _match_name(column: str, ranks: dict[str, tuple[int, int]]) -> NameMatch | None:
    words = [word for word in split_name(column) if word not in FILLER_WORDS]
    field_word_count = sum(word not in FILLER_WORDS for word in split_field_words(column))
    for word_count in range(min(MAX_KEY_WORDS, len(words)), 0, -1):
        key = fold_name("".join(words[-word_count:]))
        qualifier_count = max(field_word_count - word_count, 0)
        # `num_items` and `new_customer` end in a noun, but are not ids.
        is_complete = word_count > 1 or not qualifier_count or key in (*PRODUCT_CODES, "email")
        if key in ranks and is_complete and not RELATION_WORDS.intersection(words[:-word_count]):
            tier, priority = ranks[key]
            return NameMatch(tier, qualifier_count, priority, column.count("."), column)
    return None
