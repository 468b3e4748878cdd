"""Use the live version in a retraining: warm start, rotational alignment, and drift measurement."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphrec.data.vocabulary import Vocabulary
from graphrec.errors import UsageError
from graphrec.evaluate import drift
from graphrec.jobs.training.fit import Trainable
from graphrec.models.base import Model
from graphrec.models.capabilities import HasItemVectors, Rotatable
from graphrec.models.fitted import FittedModel
from graphrec.models.storage.stored_model import IncompatibleModelError
from graphrec.store.driver import Store
from graphrec.store.model_registry import versions

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class PreviousEmbeddings:
    """The live version's vectors, with one row per current item. A zero row means no vector."""

    version: int
    vectors: np.ndarray


@dataclass(frozen=True)
class RetrainOptions:
    warm: bool = False
    align: bool = False

    def _should_warm_start(self, model: Trainable) -> bool:
        return self.warm and isinstance(model, Model) and model.supports_warm_start

    def _should_align(self, model: Trainable) -> bool:
        return self.align and isinstance(model, Rotatable)

    def check_models(self, store: Store, models: Mapping[str, Trainable]) -> None:
        """Raise if `warm` or `align` cannot apply. `models` is keyed by the names that they will be published under."""
        for option, applies in (("warm", self._should_warm_start), ("align", self._should_align)):
            unsupported_names = [
                name for name, model in models.items() if getattr(self, option) and not applies(model)
            ]
            if len(unsupported_names) == len(models):
                raise UsageError(
                    f"--{option} is for embeddings such as item2vec, not for {unsupported_names[0]}."
                )
            if unsupported_names:
                logger.info(f"--{option} does not apply to {', '.join(unsupported_names)}.")
        live_dims = {
            version["model"]: version["settings"].get("dim") for version in versions.list_models(store)
        }
        for name, model in models.items():
            dim = getattr(model.settings, "dim", None)
            if (self._should_warm_start(model) or self._should_align(model)) and live_dims.get(name) not in (
                None,
                dim,
            ):
                raise UsageError(
                    f"The live {name} has dim={live_dims[name]}.",
                    hint="Set the same dim, or omit --warm and --align.",
                )

    def load_previous(
        self, store: Store, name: str, model: Trainable, items: Vocabulary[str]
    ) -> PreviousEmbeddings | None:
        """Return the live version's vectors, if both it and `model` have item vectors and they share items."""
        previous = _load_live_vectors(store, name, items) if isinstance(model, HasItemVectors) else None
        if previous is None and (self._should_warm_start(model) or self._should_align(model)):
            logger.info(f"{name} has no live vectors for these items, so it is trained from scratch.")
        return previous

    def get_initial_vectors(self, model: Trainable, previous: PreviousEmbeddings | None) -> np.ndarray | None:
        return previous.vectors if previous and self._should_warm_start(model) else None

    def align_and_measure_drift(
        self, model: Trainable, previous: PreviousEmbeddings | None
    ) -> dict[str, Any] | None:
        """Align the fitted `model` to `previous` if `align` is set, and return the drift metrics."""
        if previous is None or not isinstance(model, HasItemVectors):
            return None
        shared_items = np.flatnonzero(model.get_embedded_mask() & previous.vectors.any(axis=1))
        if len(shared_items) < 2:
            return None
        old_vectors = previous.vectors[shared_items]
        if self.align and isinstance(model, Rotatable):
            model.rotate(drift.fit_rotation(model.get_item_vectors()[shared_items], old_vectors))
        new_vectors = model.get_item_vectors()[shared_items]
        return {
            "since": previous.version,
            "items": len(shared_items),
            "overlap": round(drift.compute_neighbor_overlap(new_vectors, old_vectors), 4),
            "cosine": round(drift.compute_mean_cosine(new_vectors, old_vectors), 4)
            if new_vectors.shape == old_vectors.shape
            else None,
            "warm": self._should_warm_start(model),
            "aligned": self._should_align(model),
        }


def _load_live_vectors(store: Store, name: str, items: Vocabulary[str]) -> PreviousEmbeddings | None:
    live_versions = [version for version in versions.list_models(store) if version["model"] == name]
    loaded = (
        versions.load_version(store, live_versions[0]["uuid"])
        if live_versions and "index" in live_versions[0]
        else None
    )
    if loaded is None:
        return None
    try:
        fitted = FittedModel.from_bytes(loaded[1])
    except IncompatibleModelError:
        return None
    assert isinstance(fitted.model, HasItemVectors)
    rows, old_vectors = fitted.items.get_indices(items), fitted.model.get_item_vectors()
    has_vector = (rows >= 0) & fitted.model.get_embedded_mask()[rows]
    return (
        PreviousEmbeddings(loaded[0]["version"], old_vectors[rows] * has_vector[:, None])
        if has_vector.sum() > 1
        else None
    )
