"""Encode the items' text with a pretrained sentence encoder when it is written, so that no lookup loads an encoder."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache
from itertools import batched
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from graphrec.connection import Connection
from graphrec.data.text_terms import strip_markup
from graphrec.errors import GraphRecError, UsageError
from graphrec.progress import track_progress
from graphrec.store import text_vectors
from graphrec.store.driver import Store
from graphrec.store.read.dataset import read_item_text, require_data

if TYPE_CHECKING:
    from sentence_transformers import SentenceTransformer

ITEMS_PER_WRITE = 512


@dataclass(frozen=True)
class TextEncodingResult:
    encoder: str
    encoded: int  # items whose text was new or had changed
    cached: int  # items whose stored vector was current


def encode_catalog(connection: Connection, encoder: str | PathLike[str] | None) -> TextEncodingResult:
    """Select `encoder`, a model hub name or a directory, and encode the items. None keeps the selected encoder."""
    require_data(connection.store)
    store = connection.get_writable_store()
    previous_encoder = text_vectors.read_encoder(store)
    if encoder:
        name = str(Path(encoder).resolve() if Path(encoder).is_dir() else encoder)
    elif previous_encoder:
        name = previous_encoder
    else:
        raise UsageError(
            "No text encoder is selected.",
            code="missing_encoder",
            field="encoder",
            hint="Name one, as in `graphrec encode sentence-transformers/all-MiniLM-L6-v2`.",
        )
    if name != previous_encoder:
        load_encoder(name)  # an invalid name fails before the previous vectors are removed
        remove_text_vectors(connection)
        text_vectors.write_encoder(store, name)
    return update_text_vectors(store, name)


def remove_text_vectors(connection: Connection) -> int:
    """Remove the selected encoder and its vectors, and return the number of vectors."""
    require_data(connection.store)
    store = connection.get_writable_store()
    if (encoder := text_vectors.read_encoder(store)) is None:
        return 0
    ids = sorted(text_vectors.read_digests(store))
    text_vectors.remove_vectors(store, encoder, ids)
    text_vectors.write_encoder(store, None)
    return len(ids)


def update_text_vectors(store: Store, encoder: str, ids: list[str] | None = None) -> TextEncodingResult:
    """Encode those of the items `ids`, or of all items, whose text differs from that of their stored vector."""
    texts = {
        item: text
        for item, title, description in read_item_text(store, ids)
        if (text := strip_markup(f"{title}\n{description}").strip())
    }
    digests = {
        item: hashlib.blake2b(f"{encoder}\0{text}".encode(), digest_size=8).hexdigest()
        for item, text in texts.items()
    }
    stored_digests = text_vectors.read_digests(store, ids)
    text_vectors.remove_vectors(store, encoder, sorted(stored_digests.keys() - digests.keys()))
    # In id order, which is the order in which every writer locks items.
    stale_ids = sorted(item for item, digest in digests.items() if digest != stored_digests.get(item))
    with track_progress("Encoding text", len(stale_ids), "items") as update_progress:
        for batch in batched(stale_ids, ITEMS_PER_WRITE, strict=False):
            vectors = load_encoder(encoder).encode([texts[item] for item in batch], show_progress_bar=False)
            text_vectors.write_vectors(
                store, encoder, list(batch), [digests[item] for item in batch], vectors
            )
            update_progress(len(batch))
    return TextEncodingResult(encoder, len(stale_ids), len(texts) - len(stale_ids))


@lru_cache(maxsize=1)
def load_encoder(name: str) -> "SentenceTransformer":
    """Load the model `name`, downloading it on first use. Code in a model's repository is never run."""
    try:
        from sentence_transformers import SentenceTransformer
    except ModuleNotFoundError:
        raise GraphRecError(
            "A text encoder needs sentence-transformers.",
            code="missing_extra",
            hint="Install the extra: `uv sync --extra text`, or `pip install '.[text]'`.",
        ) from None
    try:
        return SentenceTransformer(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise GraphRecError(
            f"Cannot load the text encoder {name!r}: {str(error).strip().partition(chr(10))[0]}",
            code="invalid_encoder",
            field="encoder",
            hint="Give the name of a sentence-transformers model on the Hugging Face Hub, or its directory.",
        ) from None
