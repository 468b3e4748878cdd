"""The choice of a retrieval strategy, from the model's capabilities and the request."""

from functools import cached_property, partial
from typing import cast

import numpy as np

from graphrec.models.base import Model
from graphrec.models.capabilities import HasCandidatePool, HasItemFactors
from graphrec.models.fitted import FittedModel
from graphrec.recommend.boosts_and_caps import NO_BOOSTS_OR_CAPS, BoostsAndCaps
from graphrec.recommend.retrieval import mips
from graphrec.recommend.retrieval.ann_index import AnnIndex, AnnRetriever, is_faiss_installed
from graphrec.recommend.retrieval.approximate import CandidatePoolRetriever
from graphrec.recommend.retrieval.base import Retriever
from graphrec.recommend.retrieval.exhaustive import ExhaustiveRetriever
from graphrec.recommend.retrieval.fused_sparse import FusedSparseIndex, FusedSparseRetriever
from graphrec.recommend.retrieval.mips import MipsIndex, MipsRetriever
from graphrec.recommend.retrieval.query_batch import HistoryBatch, QueryBatch


class RetrievalContext:
    """The state that retrievers share across requests to one model version and catalog version.

    Each index is built on first use.
    """

    def __init__(
        self, fitted: FittedModel, model: Model, to_catalog_index: np.ndarray, *, allow_fused: bool
    ) -> None:
        """`model` is `fitted.model`, extended to new items. `allow_fused` permits importing numba."""
        self.fitted = fitted
        self.model = model
        self.to_catalog_index = to_catalog_index
        self.has_ann_index = fitted.ann_index is not None and is_faiss_installed()
        self._allow_fused = allow_fused

    def supports_mips(self, n: int, boosts_and_caps: BoostsAndCaps) -> bool:
        has_no_boosts_or_caps = (
            boosts_and_caps.boost_factors is None and boosts_and_caps.capped_value_matrix is None
        )
        return has_no_boosts_or_caps and n <= mips.MAX_PRUNED_TOP_K and self.model.has_dot_product_score

    @cached_property
    def supports_fused(self) -> bool:
        return self._allow_fused and self.model.get_item_matrix() is not None

    @cached_property
    def uses_candidate_pool(self) -> bool:
        return isinstance(self.model, HasCandidatePool) and self.model.uses_candidate_pool()

    @cached_property
    def fused_index(self) -> FusedSparseIndex:
        return FusedSparseIndex(self.model)

    @cached_property
    def mips_index(self) -> MipsIndex:
        return MipsIndex(cast("HasItemFactors", self.model))

    @cached_property
    def ann_index(self) -> AnnIndex:
        return AnnIndex.load(self.fitted, cast("HasItemFactors", self.model))


def select_retriever(
    context: RetrievalContext,
    batch: QueryBatch,
    *,
    n: int,
    catalog_allowed: np.ndarray,
    boosts_and_caps: BoostsAndCaps,
    exact: bool = False,
) -> Retriever:
    """Return the fastest retriever that supports the model and the request. `exact` excludes approximate ones.

    `catalog_allowed` and `boosts_and_caps` use catalog indices; `batch` and `Retriever.retrieve` use model indices.
    For exhaustive retrieval, this also calls `Model.score` and applies the boosts.
    """
    if (
        isinstance(batch, HistoryBatch)
        and context.supports_fused
        and boosts_and_caps is NO_BOOSTS_OR_CAPS
        and catalog_allowed.all()
    ):
        return FusedSparseRetriever(context.fused_index, batch.queries)
    # A boost can lift an item from outside the candidates, so it needs exact retrieval.
    if not exact and boosts_and_caps.boost_factors is None:
        select_exact = partial(
            select_retriever,
            context,
            n=n,
            catalog_allowed=catalog_allowed,
            boosts_and_caps=boosts_and_caps,
            exact=True,
        )
        if context.uses_candidate_pool:
            return CandidatePoolRetriever(batch, select_exact)
        if context.has_ann_index and (isinstance(batch, HistoryBatch) or context.model.has_unit_item_factors):
            return AnnRetriever(batch, select_exact, context.ann_index)
    if (
        isinstance(batch, HistoryBatch)
        and not 1 < len(batch.queries) < mips.MIN_BATCH_QUERIES
        and context.supports_mips(n, boosts_and_caps)
    ):
        return MipsRetriever(context.mips_index, batch.embed_queries())
    scores = boosts_and_caps.apply_boosts(batch.score_all_items(), context.to_catalog_index)
    return ExhaustiveRetriever(scores)
