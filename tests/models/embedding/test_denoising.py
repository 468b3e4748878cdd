import logging

import numpy as np
import pytest
from scipy.sparse import csr_array, vstack

from graphrec.data import walk_graphs
from graphrec.data.dataset import Dataset
from graphrec.errors import GraphRecError, UsageError
from graphrec.models.embedding.denoising import DenoisingSettings, denoise_events
from tests.models.embedding.test_embeddings import DAY_MS, create_clustered_dataset, fit_model

NAN = np.nan


def get_remaining_items(data, **settings):
    return "".join(
        data.items[item] for item in denoise_events(data, DenoisingSettings.parse(settings)).events.item
    )


def test_brief_clicks_are_dropped_but_not_purchases_or_unknown_dwell(caplog):
    caplog.set_level(logging.INFO)
    data = Dataset.from_columns(
        ["u"] * 4, list("ABCD"), dwell=[0.5, 1, NAN, 0], type=["view", "view", "view", "buy"]
    )
    assert get_remaining_items(data) == "BCD"
    assert "1 brief clicks" in caplog.text
    assert "1 items with no event" in caplog.text
    assert get_remaining_items(data, min_dwell=0) == "ABCD"


def test_user_exceeding_limit_in_any_period_is_dropped():
    days = np.array([0, 100, 150, 190, 0, 50, 91, 200, 0, 1])
    types = ["view"] * 8 + ["buy"] * 2
    data = Dataset.from_columns(list("aaaabbbbcc"), list("AAAABBBBCC"), time=days * DAY_MS, type=types)
    assert get_remaining_items(data, max_clicks=2) == "BBBBCC"
    assert get_remaining_items(data, max_clicks=2, period="89d") == "AAAABBBBCC"
    assert get_remaining_items(data, max_purchases=1, max_clicks="none") == "AAAABBBB"
    assert get_remaining_items(Dataset.from_columns(["u"] * 3, list("ABC")), max_clicks=1) == "ABC"


def test_filtering_all_events_is_rejected():
    with pytest.raises(GraphRecError, match="Loosen min_dwell"):
        fit_model("bge", Dataset.from_columns(["u"] * 2, list("AB"), dwell=[0, 0]))


def test_often_edited_item_is_embedded_from_attributes_only():
    brands = [(f"{group}{item}", "brand", str(group)) for group in range(4) for item in range(10)]
    data = create_clustered_dataset(item_attributes=brands, links=[("00", "30", "", 1, False)])
    data = data.with_numeric_columns([("00", "revisions", 11), ("01", "revisions", 10)])
    assert np.flatnonzero(fit_model("eges", data, edits="revisions").get_cold_mask()).tolist() == [0]
    assert not denoise_events(data, DenoisingSettings(edits="revisions")).links.weight.any()
    with pytest.raises(UsageError, match="Did you mean 'revisions'"):
        fit_model("eges", data, edits="revision")


def test_transition_weight_is_log_dwell_of_target():
    dwell_seconds = [NAN, np.expm1(1), NAN, np.expm1(3), NAN, NAN]
    data = Dataset.from_columns(list("uuvvww"), list("ABACAD"), dwell=dwell_seconds)
    for dwell, expected in ((True, [0, 0.5, 1.5, 1]), (False, [0, 1, 1, 1])):
        edges = walk_graphs.build_graph(
            denoise_events(data, DenoisingSettings(dwell=dwell)), "sessions", DAY_MS, True
        ).edges.toarray()
        assert edges[0] == pytest.approx(expected)
        assert not edges[1:].any()


def test_cold_item_weights_match_its_attribute_mixture():
    data = create_clustered_dataset(
        item_attributes=[(item, kind, "x") for item in ("00", "new") for kind in ("brand", "shop")]
    )
    model = fit_model("eges", data)
    extended = model.with_catalog(vstack((data.item_attributes, csr_array([[0, 1.0]])), format="csr"))
    assert model.weights.shape == (41, 3)
    assert extended.weights.toarray()[[1, 40, 41]] == pytest.approx(
        np.array([[1, 0, 0], [0, 0.5, 0.5], [0, 0, 1]])
    )
    assert extended.weights[[0]].toarray() == pytest.approx(model.weights[[0]].toarray())
