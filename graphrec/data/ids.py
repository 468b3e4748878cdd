"""The canonical form of ids and missing values, shared by files, the graph and arrays."""

import unicodedata
import zlib
from numbers import Integral

from graphrec.errors import UsageError

# Ids are trimmed on input, so no real user id starts with a space.
GUEST_PREFIX = " guest:"

# The sentinel for a missing time in a list or an array. It sorts before every real time.
NO_TIME = -(2**62)

# The only passed event type that does not exclude the item from the user's recommendations.
IMPRESSION = "impression"

MAX_ID_LENGTH = 1_000  # characters in an id, a type or an attribute: Neo4j indexes keys of up to about 8 kB
ROUNDED_ID_PATTERN = r"^\d\.\d{3,}[eE]\+\d\d$"  # a long numeric id that was rounded to scientific notation
INVALID_ID_REASON = (
    f"is over {MAX_ID_LENGTH:,} characters long, JSON text, or a number that is not whole or has lost digits"
)

# Whitespace and invisible characters.
TRIMMED_CHARACTERS = (
    " \t\n\r\v\f\0\x1c\x1d\x1e\x1f\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff"
    + "".join(map(chr, range(0x2000, 0x200C)))
)


def normalize_id(value: object) -> str:
    """Return the canonical id for `value`, so that 42, 42.0 and "42" identify the same node."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value.strip(TRIMMED_CHARACTERS))
    if isinstance(value, Integral) and not isinstance(value, bool):
        return str(int(value))
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    raise UsageError(f"An id must be a string or an integer, not {value!r}.")


def format_guest_id(session: object) -> str:
    """Return the user id for an anonymous `session`."""
    return GUEST_PREFIX + normalize_id(session)


def compute_sample_key(user: str) -> int:
    """Return the hash of `user` that orders users for capped sampling. Cypher reads it as `user.sample`."""
    return zlib.crc32(user.encode()) * 2654435761 % 2**32
