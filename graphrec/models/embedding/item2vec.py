"""item2vec: skip-gram on the items of each user or session (Barkan and Koenigstein, 2016)."""

import logging
from typing import TYPE_CHECKING, override

import numpy as np
from pydantic import Field

from graphrec.data.dataset import Dataset
from graphrec.data.ids import NO_TIME
from graphrec.errors import GraphRecError, UsageError
from graphrec.models.base import Range, Run
from graphrec.models.embedding.settings import SKIP_GRAM_RANGES, GensimSettings
from graphrec.models.embedding.vectors import CosineEmbeddingModel

if TYPE_CHECKING:
    from graphrec.models.embedding.basket_corpus import BasketCorpus

logger = logging.getLogger(__name__)

NO_PAIRS_MESSAGE = (
    "No user has two items, so there are no training pairs. Ingest more events, or train deepwalk."
)

TARGET_SAMPLES_PER_ITEM = 600  # over all epochs; determines the default `epochs`
MIN_TOKEN_COUNT = 300_000  # over all epochs, for a very small dataset
SUBSAMPLE_FREQUENCY_RATIO = 4  # items above this multiple of the mean frequency are subsampled
DEFAULT_EPOCH_BOUNDS = 8, 100
DEFAULT_WINDOW_BOUNDS = 5, 15
CENTERING_EXPONENT = 0.75  # the mean vector weights each item by its user count to this power


class Item2VecSettings(GensimSettings):
    ordered: bool | None = Field(
        None, description="Keep the order of events; by default if they have timestamps."
    )
    epochs: int | None = Field(None, gt=0, description="Epochs; by default more for sparser data.")  # type: ignore[assignment]
    window: int | None = Field(None, gt=0, le=1000, description="The maximum context distance.")  # type: ignore[assignment]
    subsample: float | None = Field(None, ge=0, lt=1, description="Subsample items above this frequency.")  # type: ignore[assignment]
    negative_exponent: float = Field(
        0.3, ge=-2, le=2, description="Sample negatives by their count to this power."
    )
    center: bool = Field(True, description="Subtract the vectors' common offset, which inflates cosines.")


class Item2Vec(CosineEmbeddingModel[Item2VecSettings]):
    engines = ("native", "gensim")
    supports_warm_start = True
    ranges = SKIP_GRAM_RANGES | {
        "window": Range(2, 30, log=True),
        "subsample": (0, 1e-2, 1e-3, 1e-4),
        "center": (False, True),
    }

    @override
    def fit(self, data: Dataset, run: Run) -> None:
        from graphrec.models.embedding import trainer
        from graphrec.models.embedding.basket_corpus import BasketCorpus

        if run.engine != "gensim" and (self.settings.cbow or self.settings.hierarchical):
            raise UsageError("Only gensim trains CBOW and hierarchical softmax.", hint="Add --engine gensim.")
        trainer.check_table_memory(len(data.items), self.settings.dim)
        is_ordered = (
            data.events.last_time != NO_TIME if self.settings.ordered is None else self.settings.ordered
        )
        baskets = BasketCorpus(data.events, is_ordered, run.seed)
        if not len(baskets):
            raise GraphRecError(NO_PAIRS_MESSAGE)
        settings = self._resolve_settings(baskets)
        vectors = trainer.train_vectors(
            baskets, trainer.create_sampling(settings, baskets.counts), settings, run
        )
        if settings.center:
            vectors = center_vectors(vectors, data.item_degrees * baskets.visited)
        vectors[~baskets.visited] = 0
        self.impute_missing_vectors(vectors, data, "their users have no other item")

    def _resolve_settings(self, baskets: "BasketCorpus") -> Item2VecSettings:
        """Return the settings with each None replaced by a default derived from `baskets`."""
        token_count = baskets.counts.sum()
        item_count = np.count_nonzero(baskets.counts)
        # Hierarchical softmax overfits a small log within a few tens of epochs.
        target_token_count = (
            0 if self.settings.hierarchical else max(TARGET_SAMPLES_PER_ITEM * item_count, MIN_TOKEN_COUNT)
        )
        defaults = {
            "ordered": baskets.is_ordered,
            "epochs": int(np.clip(target_token_count / token_count, *DEFAULT_EPOCH_BOUNDS)),
            "window": int(np.clip(token_count / len(baskets), *DEFAULT_WINDOW_BOUNDS)),
            "subsample": float(f"{np.clip(SUBSAMPLE_FREQUENCY_RATIO / item_count, 0.001, 0.5):.1g}"),
        }
        defaults = {name: value for name, value in defaults.items() if getattr(self.settings, name) is None}
        if defaults:
            logger.info(
                f"item2vec: {', '.join(f'{name}={value}' for name, value in defaults.items()).lower()}."
            )
        return self.settings.model_copy(update=defaults)


def center_vectors(vectors: np.ndarray, user_counts: np.ndarray) -> np.ndarray:
    """Subtract the mean vector, weighted toward items with large `user_counts`.

    The common offset grows with an item's rarity. An unweighted mean would transfer it to the popular items, and
    make them similar to each other.
    """
    weights = user_counts**CENTERING_EXPONENT
    return vectors - (weights / max(weights.sum(), 1)).astype(vectors.dtype) @ vectors
