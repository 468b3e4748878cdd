"""A bidirectional mapping between ids and integer indices."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import repeat
from typing import SupportsIndex

import numpy as np


class Vocabulary[Key: (str, tuple[str, str])]:
    """Distinct keys, indexed from 0.

    `from_keys` sorts them, so indices do not depend on input order, and a tie broken by index is broken by id as
    text.
    """

    def __init__(self, keys: list[Key]) -> None:
        self.keys: list[Key] = keys

    @classmethod
    def from_keys(cls, keys: Iterable[Key]) -> "Vocabulary[Key]":
        return cls(sorted(set(keys)))

    @cached_property
    def _index_by_key(self) -> dict[Key, int]:
        return dict(zip(self.keys, range(len(self.keys)), strict=True))

    def get_indices(self, keys: Iterable[Key]) -> np.ndarray:
        """Return the index of each of `keys`, or -1 for an unknown key."""
        return np.fromiter(map(self._index_by_key.get, keys, repeat(-1)), np.int32)

    def get_index(self, key: Key) -> int:
        return self._index_by_key[key]

    def __getitem__(self, index: SupportsIndex) -> Key:
        return self.keys[index]

    def __contains__(self, key: object) -> bool:
        return key in self._index_by_key

    def __iter__(self) -> Iterator[Key]:
        return iter(self.keys)

    def __len__(self) -> int:
        return len(self.keys)
