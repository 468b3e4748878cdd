"""`auto` and the regression check on retraining, against a real Neo4j."""

import numpy as np
import polars as pl
import pytest

from graphrec.data.splits.holdouts import Holdout
from graphrec.errors import GraphRecError
from graphrec.evaluate import regression_check
from graphrec.evaluate.ranking import generate_ranked_lists
from graphrec.models.fitted import FittedModel
from graphrec.store.model_registry import versions
from graphrec.store.read.dataset import read_dataset
from tests import seasonal_data
from tests.datasets import get_item_ids


def get_live_version(g):
    [version] = versions.list_models(g.connection.store)
    return version


def test_auto_is_default_and_serves_recommend_similar_and_cypher(g):
    g.ingest(seasonal_data.generate_events())
    assert (g.recommend("u1").model, g.recommend("u1").version) == ("swing", None)
    [report] = g.train(seed=0, budget=5)
    assert (report.model, report.version) == ("auto", 1)
    assert get_live_version(g)["metrics"]["search"] == report.search != []
    assert bool(report.importance) == (report.kind == "ranker")

    data = read_dataset(g.connection.store)
    loaded_model = FittedModel.from_bytes(
        versions.load_version(g.connection.store, get_live_version(g)["uuid"])[1]
    )
    loaded_model = FittedModel(
        loaded_model.kind,
        loaded_model.model,
        loaded_model.items,
        loaded_model.attributes,
        loaded_model.reference_time,
        lambda: data,
    )
    users = np.array([3, 300])
    expected = generate_ranked_lists(
        loaded_model, Holdout(data, data.events, data.events, users, data.matrix[users], "")
    )
    responses = [g.recommend(data.users[user]) for user in users]
    assert [get_item_ids(response) for response in responses] == np.array(data.items.keys)[expected].tolist()
    assert {row.source for response in responses for row in response} == {"auto"}

    similar_items = get_item_ids(g.similar("i101", n=3))
    assert all(int(item[1:]) % seasonal_data.CLUSTER_COUNT == 1 for item in similar_items)
    query = "MATCH (m:Model {name: 'auto'}), (i:Item {id: 'i101'}) RETURN i[m.neighbors][..3] AS items"
    assert g.cypher(query) == [{"items": similar_items}]

    popular, auto_result = g.evaluate(seed=0)
    assert auto_result["model"] == "auto"
    assert auto_result["ndcg@10"] > 3 * popular["ndcg@10"]
    assert g.train(seed=1, budget=5)[0].version == 2


def test_worse_settings_are_not_published_without_force(g):
    g.ingest(seasonal_data.generate_events())
    g.train("trending")
    with pytest.raises(GraphRecError, match=r"clearly worse than version 1, which stays live.*--force"):
        g.train("trending", share=100)
    assert get_live_version(g)["version"] == 1
    assert g.train("trending", share=0.025)[0].version == 2
    assert g.train("trending", share=100, force=True)[0].version == 3


def test_bot_events_fail_regression_check_on_unseen_events(g, monkeypatch):
    events, calls, compute_ndcg = seasonal_data.generate_events(), [], regression_check._compute_ndcg
    monkeypatch.setattr(
        regression_check,
        "_compute_ndcg",
        lambda *arguments, **options: calls.append(arguments) or compute_ndcg(*arguments, **options),
    )
    g.ingest(events[:8400])
    g.train("trending")
    bot_events = [(f"bot{bot}", f"i{item}", events["time"][8400]) for bot in range(40) for item in range(10)]
    g.ingest(pl.concat([pl.DataFrame(bot_events, events.schema, orient="row"), events[8400:]]))
    with pytest.raises(GraphRecError, match="clearly worse"):
        g.train("trending")
    (live_model, fold), (new_model, _) = calls
    assert (
        live_model.reference_time
        == events["time"][8399]
        < new_model.reference_time
        == fold.train_data.events.last_time
    )
