"""DIN (Zhou et al., 2018): reranks a recall model's candidates, with attention of each one over the history."""

from typing import Annotated, override

import numpy as np
from pydantic import AfterValidator, Field
from scipy.sparse import csr_array
from torch import Tensor

from graphrec.data.arrays import ragged
from graphrec.data.dataset import Dataset
from graphrec.errors import format_unknown_name_error
from graphrec.models import registry
from graphrec.models.base import ABSENT, Queries, Run, Scores
from graphrec.models.fitted import CompositeModel, FittedModel
from graphrec.models.neural.base import NeuralModel
from graphrec.models.neural.histories import PaddedHistories
from graphrec.models.neural.rerank.ctr_network import CtrNetwork
from graphrec.models.neural.settings import CandidateAwareSettings


def _validate_model_name(name: str) -> str:
    if name not in registry.MODELS:
        raise ValueError(format_unknown_name_error("model", name, registry.MODELS).removesuffix("."))
    return name


class NeuralRerankerSettings(CandidateAwareSettings):
    recall: Annotated[str, AfterValidator(_validate_model_name)] = Field(
        "rp3beta", description="The model that retrieves candidates, trained with its defaults."
    )
    candidates: int = Field(200, gt=0, description="The number of unseen items that `recall` retrieves.")


class DINNetwork(CtrNetwork[NeuralRerankerSettings]):
    @override
    def compute_interest(self, vectors: Tensor, histories: PaddedHistories, candidates: Tensor) -> Tensor:
        # No softmax: the magnitude of the sum represents the strength of the interest.
        return (self.attention(candidates, vectors) * histories.is_valid[:, None]) @ vectors


class NeuralReranker[S: NeuralRerankerSettings](NeuralModel[S], CompositeModel[S]):
    @override
    def fit(self, data: Dataset, run: Run) -> None:
        super().fit(data, run)
        recall = self.settings.recall
        self.members = {recall: FittedModel.fit(recall, registry.create_model(recall), data, run)}

    @override
    def score(self, queries: Queries, candidates: csr_array | None = None) -> Scores:
        return super().score(
            queries, self._retrieve_candidates(queries) if candidates is None else candidates
        )

    def _retrieve_candidates(self, queries: Queries) -> csr_array:
        """Return the recall model's top unseen items, plus the latest history items for requests that allow repeats."""
        scores = self.members[self.settings.recall].score(queries)
        if isinstance(scores, csr_array):
            sparse_scores, scores = scores, np.full(scores.shape, ABSENT, np.float32)
            scores[ragged.get_row_indices(sparse_scores.indptr), sparse_scores.indices] = sparse_scores.data
        scores[queries.events.row, queries.events.item] = ABSENT
        count = min(self.settings.candidates, scores.shape[1])
        top_items = np.argpartition(-scores, count - 1, axis=1)[:, :count]
        row, column = np.nonzero(np.take_along_axis(scores, top_items, 1) > ABSENT)
        return (
            ragged.build_incidence_matrix(row, top_items[row, column], scores.shape)
            + self.get_input_events(queries).matrix
        )


class DIN(NeuralReranker[NeuralRerankerSettings]):
    network_class = DINNetwork
