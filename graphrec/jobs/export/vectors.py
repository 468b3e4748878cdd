"""Read the vectors of a live model version, for export."""

import re
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np

from graphrec.data.ids import normalize_id
from graphrec.data.vocabulary import Vocabulary
from graphrec.errors import GraphRecError, NotFoundError, UsageError
from graphrec.models.capabilities import HasItemVectors
from graphrec.models.embedding.gensim_worker import create_keyed_vectors
from graphrec.serving.model_cache import LoadedModel, ModelCache
from graphrec.store import graph_export
from graphrec.store.driver import Store
from graphrec.store.model_registry import versions
from graphrec.store.read import lookups

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True, eq=False)
class Embedding:
    """The item or user vectors of one model version. `embedding["A"]` is the vector of id "A"."""

    model: str
    version: int | None
    of: str  # "item" or "user"
    ids: list[str]
    matrix: np.ndarray  # float32, a row for each id

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, key: object) -> np.ndarray:
        if (name := normalize_id(key)) not in self._row_index:
            raise NotFoundError(f"The {self.of} {name!r} has no {self.model} vector.")
        return self.matrix[self._row_index.get_index(name)]

    @cached_property
    def _row_index(self) -> Vocabulary[str]:
        return Vocabulary(self.ids)

    def to_gensim(self) -> Any:
        """Return gensim `KeyedVectors`. gensim must be installed, which needs Python 3.13."""
        if not find_spec("gensim"):
            raise GraphRecError(
                "to_gensim() needs gensim in this process, and gensim has no build for Python 3.14 or later.",
                code="gensim_unavailable",
                hint="Install graphrec on Python 3.13, or export the vectors to a .kv file and load it there.",
            )
        return create_keyed_vectors(self.ids, self.matrix)

    def to_polars(self) -> "pl.DataFrame":
        import polars as pl

        return pl.DataFrame({self.of: self.ids, "vector": self.matrix})

    def write_to(self, store: Store, target: str) -> int:
        """Write the vectors to another graph's nodes. `Product.sku:embedding` sets `embedding` where `sku` is the
        id.
        """
        return graph_export.write_vectors_to_nodes(store, *parse_target(target), self.ids, self.matrix)


def parse_target(target: str) -> tuple[str, str, str]:
    match = re.fullmatch(r"([^.]+)\.(.+):([^:]+)", target)
    if not match or match[2] == match[3]:
        raise UsageError(
            f"Write the property as Label.key:name, such as Product.sku:embedding; not {target!r}."
        )
    return match[1], match[2], match[3]


def load_vector_model(model_cache: ModelCache, model: str | None) -> tuple[LoadedModel, HasItemVectors]:
    """Return a live version that has item vectors. If `model` is None, there must be exactly one."""
    store = model_cache.connection.store
    names_with_vectors = [version["model"] for version in versions.list_models(store) if "index" in version]
    _, loaded_model = model_cache.read_snapshot(
        [], model or (names_with_vectors[0] if len(names_with_vectors) == 1 else None)
    )
    vector_model = loaded_model.recommender.model
    if not isinstance(vector_model, HasItemVectors) or (model is None and len(names_with_vectors) > 1):
        hint = (
            f"Choose from: {', '.join(names_with_vectors)}."
            if names_with_vectors
            else "Run `graphrec train eges` first."
        )
        raise UsageError("Specify a model that has vectors.", hint=hint)
    return loaded_model, vector_model


def read_vectors(model_cache: ModelCache, model: str | None, of: str = "item") -> Embedding:
    if of not in ("item", "user"):
        raise UsageError(f"`of` must be 'item' or 'user', not {of!r}.")
    loaded_model, vector_model = load_vector_model(model_cache, model)
    if of == "item":
        embedded_items = np.flatnonzero(vector_model.get_embedded_mask())
        ids = [loaded_model.recommender.items[item] for item in embedded_items]
        return Embedding(
            loaded_model.name, loaded_model.version, of, ids, vector_model.get_item_vectors()[embedded_items]
        )
    vector_rows = sorted(
        lookups.read_vectors(model_cache.connection.store, "User", loaded_model.metadata["vector"])
    )
    if not vector_rows:
        raise NotFoundError(
            f"{loaded_model.name} has no user vectors.",
            hint="Train deepwalk or node2vec with graph=user-item.",
        )
    matrix = np.array([row[1] for row in vector_rows], np.float32)
    return Embedding(loaded_model.name, loaded_model.version, of, [row[0] for row in vector_rows], matrix)
