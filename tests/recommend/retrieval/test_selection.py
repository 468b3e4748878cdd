"""The exact strategy that `select_retriever` chooses. test_large_catalog.py covers the approximate ones."""

from functools import cache

import numpy as np
import pytest

from graphrec.models import registry
from graphrec.models.base import Queries, Run
from graphrec.models.fitted import FittedModel
from graphrec.recommend.boosts_and_caps import NO_BOOSTS_OR_CAPS, BoostsAndCaps
from graphrec.recommend.catalog import Catalog
from graphrec.recommend.recommender import Recommender
from graphrec.recommend.retrieval import mips
from graphrec.recommend.retrieval.exhaustive import ExhaustiveRetriever
from graphrec.recommend.retrieval.fused_sparse import FusedSparseRetriever
from graphrec.recommend.retrieval.mips import MipsRetriever
from graphrec.recommend.retrieval.query_batch import HistoryBatch
from graphrec.recommend.retrieval.selection import select_retriever
from tests import seasonal_data

get_dataset = cache(seasonal_data.build_seasonal_dataset)


@cache
def fit_model(kind):
    return FittedModel.fit(kind, registry.create_model(kind), get_dataset(), Run(threads=1))


def get_retriever_class(kind, *, compiled=False, query_count=1, n=10, has_filter=False, has_boost=False):
    data = get_dataset()
    recommender = Recommender(fit_model(kind), Catalog.from_dataset(data), compiled)
    queries = recommender.map_to_model_indices(Queries(data.events.select_rows(np.arange(query_count))))
    allowed = np.ones(len(data.items), bool)
    allowed[0] = not has_filter
    retriever = select_retriever(
        recommender.retrieval_context,
        HistoryBatch(recommender.model, queries),
        n=n,
        catalog_allowed=allowed,
        boosts_and_caps=BoostsAndCaps(np.full(len(data.items), 2.0)) if has_boost else NO_BOOSTS_OR_CAPS,
    )
    return type(retriever)


@pytest.mark.parametrize(
    ("kind", "options", "expected"),
    [
        ("rp3beta", {}, ExhaustiveRetriever),
        ("rp3beta", {"compiled": True}, FusedSparseRetriever),
        ("rp3beta", {"compiled": True, "has_filter": True}, ExhaustiveRetriever),
        ("rp3beta", {"compiled": True, "has_boost": True}, ExhaustiveRetriever),
        ("als", {}, MipsRetriever),
        ("als", {"has_filter": True}, MipsRetriever),
        ("als", {"query_count": mips.MIN_BATCH_QUERIES}, MipsRetriever),
        ("als", {"query_count": 2}, ExhaustiveRetriever),
        ("als", {"n": mips.MAX_PRUNED_TOP_K + 1}, ExhaustiveRetriever),
        ("als", {"has_boost": True}, ExhaustiveRetriever),
    ],
)
def test_retriever_depends_on_model_and_request(kind, options, expected):
    assert get_retriever_class(kind, **options) is expected
