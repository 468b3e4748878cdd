"""Classification of event types: purchases, and passed types, which are impressions and negative signals."""

import re
import unicodedata
from functools import lru_cache
from typing import Any

from graphrec.data.ids import IMPRESSION, TRIMMED_CHARACTERS

# Aliases are stored as "impression", because that type is handled differently from other passed types.
TYPE_ALIASES = dict.fromkeys(("impressions", "shown", "impressed"), IMPRESSION)

PURCHASE_TYPES = ("buy", "purchase", "order", "transaction")
# Three consumers extend PURCHASE_TYPES differently. Merging the lists would change their results.
# The default of the denoising setting `purchase`, which saved models store. It adds only "book".
DENOISING_PURCHASE_TYPES = (*PURCHASE_TYPES, "book")
# What `booking=auto` matches, in priority order: travel terms first, and click-outs last.
AUTO_BOOKING_TYPES = (
    "book",
    "booking",
    "booked",
    "reserve",
    "reservation",
    *PURCHASE_TYPES,
    "clickout",
    "clickoutitem",
)
# The types that a reason describes as "bought", in priority order. It adds past tenses; a booking is "booked".
BOUGHT_TYPES = ("buy", "bought", "purchase", "purchased", "order", "transaction")

# The patterns match a whole type without its separators, because the stored lower-case spelling has lost the word
# boundaries of camelCase. Only the listed words may surround a verb: `return_visit` and `skip_intro` do not match.
_SEPARATORS = re.compile(r"[\s_\-./:'\u2019]+")
_NEGATIVE_VERB = (
    "dislik(e|ed|ing)|skip(ped|ping)?|reject(ed|ion)?|refund(ed)?|cancel(l?ed|l?ation)?|dismiss(ed|al)?"
    "|hid(e|den)?|declined?|thumb(s|ed)?down|\U0001f44e|downvoted?|voted?down"
    "|(not|un|dis)interested|nointerest|(not|ir)relevant|notforme|do(nt|not)(like|recommend|show)|showless"
    "|swiped?left|leftswipe"
)
_UNDO_VERB = (
    "remov(e|ed|al)|delet(e|ed|ion)"
    "|un(liked?|favou?rited?|saved?|follow(ed)?|bookmark(ed)?|star(red)?|wishlist(ed)?|pin(ned)?)"
)
_ORDER_WORD = (
    "item|product|order|purchase|line|partial|partially|full|fully|request|requested|created?|completed"
)
_CONTEXT_WORD = (
    f"{_ORDER_WORD}|user|track|song|album|artist|video|movie|episode|post|article|content|listing|offer"
    "|recommendation|booking|reservation|subscription|shopping|cart|basket|bag|list|wishlist|watchlist|playlist"
    "|library|collection|queue|favou?rite|fav|bookmark|like|saved|from|my|the|this|mark|marked|as|click|clicked"
)


def normalize_event_type(name: str | None) -> str | None:
    """Return the stored form of event type `name`: trimmed, lowercase, with no trailing period. None if blank."""
    name = (
        unicodedata.normalize("NFKC", name or "")
        .lstrip(TRIMMED_CHARACTERS)
        .rstrip(TRIMMED_CHARACTERS + ".")
        .lower()
    )
    return TYPE_ALIASES.get(name, name) or None


@lru_cache(maxsize=1024)
def is_passed_type(name: str | None) -> bool:
    """Return whether the event type `name` is an impression or a negative signal, in any spelling."""
    return (
        normalize_event_type(name) == IMPRESSION
        or is_undo_type(name)
        or _matches_type(name, _NEGATIVE_VERB, _CONTEXT_WORD)
        # `return` takes fewer words: `user_returned` is a visit, and `return_booking` is a purchase.
        or _matches_type(name, "return(ed)?", _ORDER_WORD)
    )


@lru_cache(maxsize=1024)
def is_undo_type(name: str | None) -> bool:
    """Return whether `name` is a passed type that only reverts an action, as `remove_from_cart` and `unlike` do."""
    return _matches_type(name, _UNDO_VERB, _CONTEXT_WORD)


def _matches_type(name: str | None, verb_pattern: str, word_pattern: str) -> bool:
    context = f"(({word_pattern})s?){{0,4}}"
    joined_words = _SEPARATORS.sub("", normalize_event_type(name) or "")
    return re.fullmatch(f"{context}({verb_pattern})s?{context}", joined_words) is not None


def is_passed_value(value: Any) -> Any:
    """Return whether `value` is a negative signal. For a polars Series, return a Boolean mask."""
    return value < 0


def is_passed_event(name: str | None, value: float | None) -> bool:
    """Return whether an event of type `name` with this `value` is stored as `PASSED`."""
    return is_passed_type(name) or (value is not None and is_passed_value(value))
