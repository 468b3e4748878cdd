"""The gensim worker process. It runs as a script where graphrec may be absent, so it imports none of it.

It reads pickled messages from stdin and writes pickled replies to stdout. The first message is a key of
`COMMANDS` and that function's keyword arguments.
"""

import os
import pickle
import sys
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

MAX_SENTENCE_LENGTH = 10_000  # gensim truncates longer sentences


def create_keyed_vectors(ids: list[str], matrix: np.ndarray) -> Any:
    from gensim.models import KeyedVectors

    keyed_vectors = KeyedVectors(matrix.shape[1])
    keyed_vectors.add_vectors(ids, matrix)
    return keyed_vectors


def save_keyed_vectors(ids: list[str], matrix: np.ndarray, path: str) -> None:
    create_keyed_vectors(ids, matrix).save(path, separately=[])


def train_word2vec(
    options: dict[str, Any],
    counts: np.ndarray,
    input_vectors: np.ndarray,
    output_vectors: np.ndarray,
    learning_rates: list[float],
) -> tuple[np.ndarray, np.ndarray]:
    """Train an epoch between each two `learning_rates`, and reply with the range of the weights after each."""
    from gensim.models import Word2Vec

    model = Word2Vec(**options)
    model.build_vocab_from_freq(dict(enumerate(np.maximum(counts, 1).astype(int).tolist())))
    tokens = np.array(model.wv.index_to_key)
    model.wv.vectors[:] = input_vectors[tokens]
    if not model.hs:  # hierarchical softmax has output vectors for tree nodes, not for tokens
        model.syn1neg[:] = output_vectors[tokens]
    for start_rate, end_rate in pairwise(learning_rates):
        model.min_alpha_yet_reached = start_rate  # or gensim warns of a rate that rises between calls
        sentences = _SentenceStream(model.window)
        model.train(
            sentences, total_words=int(counts.sum()), epochs=1, start_alpha=start_rate, end_alpha=end_rate
        )
        weights = model.wv.vectors, model.syn1 if model.hs else model.syn1neg
        _send_reply(np.array([(matrix.min(initial=0), matrix.max(initial=0)) for matrix in weights]))
    input_vectors[tokens] = model.wv.vectors
    output_vectors[tokens] = 0 if model.hs else model.syn1neg
    return input_vectors, output_vectors


def split_sentences(indptr: np.ndarray, tokens: np.ndarray, window: int) -> Iterator[list[int]]:
    """Yield each sentence. A long one becomes segments that overlap by `window`, so that no pair is lost."""
    for start, end in pairwise(indptr.tolist()):
        for offset in range(start, max(start + 1, end - window), MAX_SENTENCE_LENGTH - window):
            yield tokens[offset : min(offset + MAX_SENTENCE_LENGTH, end)].tolist()


class _SentenceStream:
    """One epoch: `(indptr, tokens)` messages up to a `None`. gensim rejects a generator."""

    def __init__(self, window: int) -> None:
        self.window = window

    def __iter__(self) -> Iterator[list[int]]:
        while (batch := _receive_message()) is not None:
            indptr, tokens = batch
            yield from split_sentences(indptr, tokens, self.window)


def _receive_message() -> Any:
    try:
        return pickle.load(sys.stdin.buffer)
    except (EOFError, pickle.UnpicklingError):
        os._exit(1)  # the parent was killed; after an exception, gensim's other threads would block forever


def _send_reply(reply: object) -> None:
    pickle.dump(reply, sys.stdout.buffer, protocol=5)
    sys.stdout.buffer.flush()


COMMANDS: dict[str, Any] = {"save_keyed_vectors": save_keyed_vectors, "train_word2vec": train_word2vec}

if __name__ == "__main__":
    command, arguments = _receive_message()
    _send_reply(COMMANDS[command](**arguments))
