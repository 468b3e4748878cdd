"""A sequence model scores the items of a history only if its log shows that users return to items."""

import numpy as np
import pytest

from graphrec.data.slates import Slates
from graphrec.models import registry
from graphrec.models.base import ABSENT, Queries, Run
from graphrec.models.fitted import FittedModel
from graphrec.recommend.catalog import Catalog
from graphrec.recommend.recommender import Recommender
from graphrec.recommend.rerank import argsort_slates, score_slates
from graphrec.recommend.rules import ListRules
from tests import datasets

ITEM_COUNT = 30
MODELS = {
    "sasrec": {"epochs": 30, "dim": 16},
    "gru4rec": {"epochs": 30, "dim": 16},
    "session-knn": {},
    "markov": {},
    "fpmc": {},
    "transrec": {},
}


def fit_on_cycle(kind, offsets):
    """Return a saved and reloaded model, and a query. Each user visits `offsets` from a start on a cycle of items."""
    histories = {
        f"u{user:03}": [f"i{(user + offset) % ITEM_COUNT:02}" for offset in offsets] for user in range(240)
    }
    data = datasets.build_history_dataset(histories)
    fitted_model = FittedModel.fit(kind, registry.create_model(kind, MODELS[kind]), data, Run(threads=1))
    recommender = Recommender(FittedModel.from_bytes(fitted_model.to_bytes()), Catalog.from_dataset(data))
    return recommender, Queries(data.events.select_rows(np.array([0])))


def score_catalog(recommender, query):
    slate = Slates(np.array([0, ITEM_COUNT]), np.arange(ITEM_COUNT), np.array([0]))
    scores = score_slates(recommender, query, slate)
    return scores, argsort_slates(slate, scores)


@pytest.mark.parametrize("kind", MODELS)
def test_seen_items_rank_last_on_log_without_repeats(kind):
    recommender, query = fit_on_cycle(kind, range(5))
    scores, ranking = score_catalog(recommender, query)
    assert ranking[0] == 5
    assert (scores[:5] == ABSENT).all()

    ranked_lists = recommender.recommend(
        query, ITEM_COUNT, ListRules(repeats=True), recommender.catalog.visible_mask
    )
    assert ranked_lists.items[0, 0] == 5
    assert set(range(5)) <= set(ranked_lists.items[0, ranked_lists.scored_counts[0] :].tolist())


@pytest.mark.parametrize("kind", ["sasrec", "session-knn", "markov"])
def test_seen_items_keep_scores_on_log_with_repeats(kind):
    recommender, query = fit_on_cycle(kind, [0, 1, 0, 1, 0])
    assert score_catalog(recommender, query)[1][0] in (0, 1)
