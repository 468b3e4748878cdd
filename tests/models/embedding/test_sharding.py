"""Deterministic parallel skip-gram, forced onto small inputs."""

import numpy as np
import pytest

from graphrec.data.dataset import Dataset
from graphrec.kernels.skipgram import sgns
from graphrec.kernels.skipgram.overlay import merge_overlays
from graphrec.kernels.skipgram.sampling import NegativeDistribution, SamplingOptions, Sentences
from graphrec.kernels.skipgram.sgns import InputMixture, SkipGramTables
from graphrec.models import registry
from graphrec.models.base import Run
from graphrec.models.embedding import sharding, trainer
from graphrec.models.embedding.sharding import OverlayPool
from graphrec.models.embedding.vectors import normalize_rows

COMMUNITY_SIZE = 25
NODE_COUNT = 2000


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(0)
    sources = np.repeat(np.arange(NODE_COUNT), 5)
    targets = sources - sources % COMMUNITY_SIZE + random.integers(COMMUNITY_SIZE, size=len(sources))
    links = [(f"{a:04}", f"{b:04}", "", 1.0, False) for a, b in zip(sources, targets, strict=True) if a != b]
    return Dataset.from_columns(links=links)


@pytest.mark.parametrize(("name", "settings"), [("deepwalk", {"walks": 30}), ("line", {"epochs": 30})])
def test_sharded_training_does_not_depend_on_threads(monkeypatch, data, name, settings):
    monkeypatch.setattr(trainer, "MIN_SHARDED_ROWS", 0)
    monkeypatch.setattr(trainer, "MAX_CACHED_BYTES", 0)
    monkeypatch.setattr(trainer, "CHUNK_TOKENS", 1)
    round_counts, run_epoch = [], sharding.ShardedTrainer.run_epoch

    def record_rounds(self, epoch):
        round_counts.extend(run_epoch(self, epoch))
        return iter(())

    monkeypatch.setattr(sharding.ShardedTrainer, "run_epoch", record_rounds)
    models = [registry.create_model(name, settings | {"dim": 32}) for _ in range(2)]
    for model, threads in zip(models, (1, 5), strict=True):
        model.fit(data, Run(seed=3, threads=threads))
    assert len(round_counts) > sharding.MIN_ROUND_COUNT
    assert np.array_equal(models[0].vectors, models[1].vectors)
    vectors = normalize_rows(models[0].vectors)
    nearest = (vectors @ vectors.T - 2 * np.eye(NODE_COUNT)).argmax(axis=1)
    assert np.mean(nearest // COMMUNITY_SIZE == np.arange(NODE_COUNT) // COMMUNITY_SIZE) > 0.99


def create_tables(is_tied):
    tables = trainer.create_tables(203, 200, 20, seed=0)
    tables.outputs[:] = tables.inputs[3:]
    return SkipGramTables(tables.outputs if is_tied else tables.inputs, tables.outputs)


@pytest.mark.parametrize("variant", ["plain", "tied"])
def test_one_merged_overlay_equals_training_in_place(variant):
    noise = NegativeDistribution.from_weights(np.ones(200)).with_window(16, seed=0)
    sampling = SamplingOptions(3, True, False, np.empty(0, np.float32), 2, noise, 0, noise, reuse=2)
    sentences = Sentences(
        np.array([0, 30, 37]), np.random.default_rng(0).integers(200, size=37, dtype=np.int32)
    )
    initial, expected, actual = (create_tables(variant == "tied") for _ in range(3))
    sgns.train_sentences(expected, InputMixture(), sampling, sentences, (0.1, 0.1), 5)

    outputs = OverlayPool(actual.outputs, 150)
    inputs = outputs if variant == "tied" else OverlayPool(actual.inputs, 150)
    copies = SkipGramTables(inputs.copies[7], outputs.copies[7])
    overlays = inputs.get_overlay(7), outputs.get_overlay(7)
    sgns.train_sentences(copies, InputMixture(), sampling, sentences, (0.1, 0.1), 5, overlays)
    assert np.array_equal(actual.inputs, initial.inputs)
    assert np.array_equal(actual.outputs, initial.outputs)
    for pool in (inputs, outputs):
        merge_overlays(pool.base, pool.copies, pool.slots, 0, len(pool.base), 0)
        assert not pool.slots.any()
    assert not np.allclose(actual.inputs, initial.inputs)
    for actual_table, expected_table in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_table, expected_table, atol=1e-6)


def test_overflowed_round_is_repeated_with_the_same_result(monkeypatch, data):
    monkeypatch.setattr(trainer, "MIN_SHARDED_ROWS", 0)
    monkeypatch.setattr(trainer, "CHUNK_TOKENS", 1)
    vectors, initialize = [], OverlayPool.__init__
    for capacity in (2 * NODE_COUNT, 3):
        monkeypatch.setattr(
            OverlayPool, "__init__", lambda self, base, _, n=capacity: initialize(self, base, n)
        )
        model = registry.create_model("deepwalk", {"walks": 3, "dim": 8})
        model.fit(data, Run(seed=1, threads=2))
        vectors.append(model.vectors)
    assert np.array_equal(*vectors)


@pytest.mark.parametrize(("trust_radius", "merged_update"), [(0, 1), (2, 2), (10, 3)])
def test_merge_sums_orthogonal_updates_and_limits_equal_updates(trust_radius, merged_update):
    base = np.ones((3, 16), np.float32)
    copies = np.ones((3, 2, 16), np.float32)
    copies[:, 0, :3] += np.eye(3)
    copies[:, 1, 5] += 1
    merge_overlays(base, copies, np.tile(np.array([1, 0, 2], np.int32), (3, 1)), 0, 3, trust_radius)
    expected = np.ones((3, 16))
    expected[0, :3], expected[2, 5] = 2, 1 + merged_update
    np.testing.assert_allclose(base, expected, rtol=1e-5)


def test_table_initialization_does_not_depend_on_blocks(monkeypatch):
    expected = trainer.create_tables(100, 90, 20, seed=4).inputs
    monkeypatch.setattr(trainer, "BLOCK_ELEMENTS", 250)
    assert np.array_equal(trainer.create_tables(100, 90, 20, seed=4, threads=3).inputs, expected)
