"""Warm starts, alignment and drift."""

import json

import numpy as np
import pytest

from graphrec import GraphRec
from graphrec.errors import UsageError
from graphrec.evaluate import drift
from graphrec.models import registry
from graphrec.models.capabilities import HasUserVectors, Rotatable, SupportsColdStart
from tests import datasets
from tests.cli.test_commands import run_command
from tests.models.test_contract import (
    DATA,
    fit_model,
    get_cached_model,
    parametrize_models_where,
    recommend_for_users,
)


@parametrize_models_where(lambda model: issubclass(model, Rotatable))
def test_rotation_applies_to_every_vector_and_preserves_scores(kind):
    original, rotated = get_cached_model(kind), fit_model(kind)
    vectors = original.model.get_item_vectors()
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(vectors.shape[1],) * 2)).Q
    rotated.model.rotate(rotation)
    assert rotated.model.get_item_vectors() == pytest.approx(vectors @ rotation, abs=1e-5)
    assert recommend_for_users(rotated).scores == pytest.approx(
        recommend_for_users(original).scores, abs=1e-4
    )
    if isinstance(original.model, HasUserVectors) and (user_vectors := original.model.get_user_vectors()):
        assert rotated.model.get_user_vectors()[1] == pytest.approx(user_vectors[1] @ rotation, abs=1e-5)
    if isinstance(original.model, SupportsColdStart):
        extended_attributes = DATA.item_attributes[[*range(len(vectors)), 0]]
        rotated_vector, original_vector = (
            fitted_model.model.with_catalog(extended_attributes).get_item_vectors()[-1]
            for fitted_model in (rotated, original)
        )
        assert rotated_vector == pytest.approx(original_vector @ rotation, abs=1e-5)


@parametrize_models_where(lambda model: model.supports_warm_start)
def test_warm_start_preserves_embedding_space(kind):
    previous_vectors = get_cached_model(kind).model.get_item_vectors()
    warm, cold = (
        fit_model(kind, seed=1, initial_vectors=start).model.get_item_vectors()
        for start in (previous_vectors, None)
    )
    assert (
        drift.compute_mean_cosine(warm, previous_vectors)
        > 0.8
        > 0.5
        > drift.compute_mean_cosine(cold, previous_vectors)
    )


@pytest.fixture
def g(connection, workspace):
    with GraphRec(home=workspace.home) as g:
        datasets.PlantedClusters().ingest_into(g)
        yield g


def test_retraining_reports_drift_and_can_preserve_embedding_space(g):
    assert g.train("deepwalk", seed=1, warm=True, align=True)[0].drift is None
    initial_vectors = g.vectors().matrix
    expected_drift = {"since": 1, "items": 48, "overlap": 1, "cosine": 1, "warm": False, "aligned": False}
    assert g.train("deepwalk", seed=1)[0].drift == expected_drift
    assert np.array_equal(g.vectors().matrix, initial_vectors)

    user_vectors = g.vectors(of="user").matrix
    g.track("u0-0", "a new item")
    [report] = json.loads(run_command("train deepwalk --seed 2 --align --json").stdout)
    assert (report["drift"]["since"], report["drift"]["items"], report["drift"]["aligned"]) == (2, 48, True)
    assert report["drift"]["cosine"] == pytest.approx(
        drift.compute_mean_cosine(g.vectors().matrix[1:], initial_vectors), abs=1e-4
    )
    assert (
        min(report["drift"]["cosine"], drift.compute_mean_cosine(g.vectors(of="user").matrix, user_vectors))
        > 0.9
    )
    assert g.status()["models"][0]["metrics"]["drift"] == report["drift"]

    assert g.train("deepwalk", seed=3, warm=True)[0].drift["cosine"] > 0.8
    assert "% neighbor overlap, cosine" in run_command("train deepwalk --seed 4").stdout
    assert g.status()["models"][0]["metrics"]["drift"]["cosine"] < 0.5

    with pytest.raises(UsageError, match="has dim=64"):
        g.train("deepwalk", dim=16, align=True)
    resized_drift = g.train("deepwalk", dim=16)[0].drift
    assert resized_drift["cosine"] is None
    assert resized_drift["overlap"] > 0.8


@pytest.mark.parametrize("option", ["warm", "align"])
def test_warm_and_align_require_embedding_model(connection, workspace, option):
    with GraphRec(home=workspace.home) as g, pytest.raises(UsageError, match=f"--{option} is for embeddings"):
        g.train(registry.DEFAULT_MODEL, **{option: True})
