"""Exhaustive retrieval: select from the scores of all items. It works for every model and rule."""

from dataclasses import dataclass

import numpy as np

from graphrec.data.events import Events
from graphrec.models.base import Scores
from graphrec.recommend import top_k
from graphrec.recommend.top_k import ScoredEntries


@dataclass(frozen=True, eq=False)
class ExhaustiveRetriever:
    scores: Scores  # shape (queries, items); `retrieve` overwrites the scores of ineligible items

    def retrieve(self, allowed: np.ndarray, blocked: Events, n: int) -> ScoredEntries:
        return top_k.select_top_entries(self.scores, allowed, blocked, n)
