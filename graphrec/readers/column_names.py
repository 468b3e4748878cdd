"""Common column names for each role, in order of priority. A role takes its first alias that the source has."""

import re
from collections.abc import Iterable, Mapping, Sequence

type ColumnAliases = Mapping[str, Sequence[str]]  # role -> normalized column names


def normalize_column_name(name: str) -> str:
    """Return the matching key of `name`, so that `User ID`, `user_id` and `userId` are equal."""
    return re.sub(r"[\W_]", "", name.casefold())


def normalize_property_name(name: str) -> str:
    """Remove case and word separators from `name`, but keep symbols: `price €` is not `price`."""
    spaced = re.sub(r"[\s_]+|(?<=[^\W\d])[-.](?=\w)|(?<=\w)[-.](?=[^\W\d])", " ", name.casefold())
    return re.sub(r"(?<!\d) | (?!\d)", "", spaced)  # `size 1 2` is not `size 12`


def split_words(text: str) -> list[str]:
    return text.split()


def split_name(name: str) -> list[str]:
    """Return the lower-case words of the column name `name`, which may be in camelCase or have separators."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+", name)]


def _expand_id_aliases(nouns: str) -> list[str]:
    return [
        noun + suffix for noun in split_words(nouns) for suffix in ("id", "", "no", "number", "key", "code")
    ]


USER_ALIASES = [
    *_expand_id_aliases("user customer visitor client member account shopper buyer reviewer reader"),
    "uid",
    "username",
]
ITEM_ALIASES = [
    *_expand_id_aliases("item product movie"), "stockcode", "sku", "skuid", "asin", "parentasin", "isbn", "iid", "aid",
    *_expand_id_aliases("article book track song artist business listing content video game app anime recipe post"),
]  # fmt: skip
TITLE_ALIASES = (
    "title name itemname itemtitle productname producttitle movietitle booktitle trackname description"
)

EVENT_COLUMN_ALIASES: ColumnAliases = {
    "user": USER_ALIASES,
    "item": ITEM_ALIASES,
    "time": split_words(
        "timestamp time ts datetime eventtime eventtimestamp unixtime unixreviewtime timestampms createdat "
        "occurredat invoicedate orderdate purchasedate transactiondate eventdate visitdatetime date"
    ),
    "type": split_words(
        "eventtype feedbacktype actiontype behaviortype interactiontype type event eventname action "
        "behavior behaviour"
    ),
    "value": split_words(
        "value eventvalue rating stars overall quantity qty weight playcount plays count score"
    ),
    "session": [
        *_expand_id_aliases("session"),
        "usersession",
        *_expand_id_aliases("invoice basket"),
        "orderid",
        "ordernumber",
    ],
    "dwell": ["dwell", "dwelltime", "dwellseconds"],
    "impressions": ["impressions", "impression"],
    "event_id": ["eventid", "eventuuid"],
    # Only `readers/inference` assigns these, because their names alone are not sufficient.
    "guest": [],
    "label": [],
}
CATALOG_COLUMN_ALIASES: Mapping[str, ColumnAliases] = {
    "item": {
        "item": ["itemid", "item", "id", *ITEM_ALIASES],
        "title": split_words(TITLE_ALIASES),
        "hidden": ["ishidden"],
    },
    "user": {"user": ["userid", "user", "id", *USER_ALIASES]},
}

# Link column names that also imply the node type or the direction.
FOLLOWER_ALIASES, FOLLOWED_ALIASES = (
    _expand_id_aliases("follower truster trustor"),
    _expand_id_aliases("followee followed following trustee"),
)
FRIEND_ALIASES = _expand_id_aliases("friend")
LINK_COLUMN_ALIASES: ColumnAliases = {
    "from": [
        *_expand_id_aliases("from src source head"),
        "node1",
        "item1",
        "itema",
        "user1",
        "node",
        *FOLLOWER_ALIASES,
    ],
    "to": [
        *_expand_id_aliases("to dst dest target tail"),
        "node2",
        "item2",
        "itemb",
        "user2",
        *FOLLOWED_ALIASES,
        *FRIEND_ALIASES,
    ],
    "kind": [*_expand_id_aliases("kind relation relationship"), "type"],
    "weight": ["weight", "count", "strength", "score", "value"],
}


def get_node_aliases(node_type: str) -> list[str]:
    """Return the normalized column names for `node_type`, which is "item", "user" or an attribute kind."""
    return {"item": ITEM_ALIASES, "user": USER_ALIASES}.get(node_type) or _expand_id_aliases(
        normalize_column_name(node_type)
    )


def find_column(keys: Iterable[str], columns: Iterable[str]) -> str | None:
    """Return the column whose normalized name comes first in `keys`, or None."""
    by_key = {normalize_column_name(name): name for name in reversed(list(columns))}
    return next((by_key[alias] for alias in keys if alias in by_key), None)
