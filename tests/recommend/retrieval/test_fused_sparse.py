import numpy as np
import pytest

from graphrec.models import registry
from graphrec.models.base import Queries, Run
from graphrec.models.fitted import FittedModel
from graphrec.recommend.boosts_and_caps import NO_BOOSTS_OR_CAPS
from graphrec.recommend.catalog import Catalog
from graphrec.recommend.recommender import Recommender
from graphrec.recommend.retrieval.fused_sparse import FusedSparseRetriever
from graphrec.recommend.retrieval.query_batch import HistoryBatch
from graphrec.recommend.retrieval.selection import select_retriever
from graphrec.recommend.rules import ListRules
from tests import seasonal_data


@pytest.mark.parametrize("kind", ["swing", "adamic-adar", "item-cf", "rp3beta", "ease", "slim"])
def test_fused_retrieval_matches_unfused_retrieval(kind):
    data = seasonal_data.build_seasonal_dataset()
    fitted_model, catalog = (
        FittedModel.fit(kind, registry.create_model(kind), data, Run(threads=1)),
        Catalog.from_dataset(data),
    )
    unfused, fused = Recommender(fitted_model, catalog), Recommender(fitted_model, catalog, compiled=True)
    queries = Queries(data.events.select_rows(np.arange(100)))
    batch = HistoryBatch(fused.model, queries)
    for n, rules in ((10, ListRules()), (len(data.items), ListRules()), (3, ListRules(repeats=True))):
        retriever = select_retriever(
            fused.retrieval_context,
            batch,
            n=n,
            catalog_allowed=catalog.visible_mask,
            boosts_and_caps=NO_BOOSTS_OR_CAPS,
        )
        assert isinstance(retriever, FusedSparseRetriever)
        expected, actual = (
            recommender.recommend(queries, n, rules, catalog.visible_mask) for recommender in (unfused, fused)
        )
        np.testing.assert_array_equal(actual.items, expected.items)
        np.testing.assert_array_equal(actual.scores, expected.scores)
        np.testing.assert_array_equal(actual.scored_counts, expected.scored_counts)
