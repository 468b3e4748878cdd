"""Each network matches its formula, and ignores masked and padded inputs."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from graphrec.data.events import Events
from graphrec.models import registry
from graphrec.models.base import Queries, Run
from graphrec.models.neural.collaborative import nais
from graphrec.models.neural.collaborative.cmn import cluster_users
from graphrec.models.neural.graph.gcn_networks import GCNNetwork, LightGCNNetwork
from graphrec.models.neural.graph.sage_networks import SageNetwork
from graphrec.models.neural.histories import CPU, PaddedHistories, iter_history_batches
from graphrec.models.neural.knowledge_graph.dkn import KnowledgeCNN
from graphrec.models.neural.knowledge_graph.triples import KnowledgeGraph
from graphrec.models.neural.layers import attention
from graphrec.models.neural.layers.common import Dropout
from graphrec.models.neural.network import pool_items, pool_leave_one_out
from graphrec.models.neural.sequential.sr_gnn import build_session_graph
from graphrec.models.neural.training import losses, svd_init, trainer
from graphrec.models.neural.training.examples import ExampleSampler
from tests import datasets

CLUSTER_DATA = datasets.PlantedClusters().to_dataset()


def create_network(kind, n_items=12, **settings):
    """Return an untrained network with all weights random, so that zero initialization cannot hide a dependency."""
    model = registry.create_model(kind, settings)
    torch.manual_seed(0)
    network = model.network_class(model.settings, n_items).eval().requires_grad_(False)
    for weights in network.parameters():
        weights.normal_(std=0.3)
    return network


def create_histories(*rows):
    row_indices = np.repeat(np.arange(len(rows)), [len(row) for row in rows])
    events = Events.from_columns(row_indices, np.concatenate(rows), (len(rows), 12))
    return PaddedHistories.from_spans(events, events.indptr[:-1], events.indptr[1:], CPU)


def sample_batch(network, events):
    counts = np.bincount(events.item, minlength=events.n_items)
    sampler = ExampleSampler(events, counts, network.settings, network.layout, network.shares_negatives, CPU)
    return next(sampler.iter_batches(1000, 1, np.random.default_rng(0)))


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        *((kind, {}) for kind in ("sasrec", "gru4rec", "svae", "narm")),
        *(("narm", {"encoder": encoder}) for encoder in ("cnn", "cnn-gru")),
    ],
)
def test_causal_network_ignores_later_positions(kind, settings):
    first, second = create_network(kind, **settings)(create_histories([1, 2, 3, 4, 5, 6], [1, 2, 3, 9, 8, 7]))
    torch.testing.assert_close(first[:3], second[:3])
    assert not torch.allclose(first[3], second[3])


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        *((kind, {}) for kind in ("sasrec", "gru4rec", "bert4rec", "caser", "narm", "sr-gnn", "rum", "svae")),
        *(
            (kind, {})
            for kind in ("mult-vae", "din", "dien", "attrec", "dmf", "cmn", "ripplenet", "mkr", "dkn")
        ),
        ("rum", {"memory": "feature"}),
        *(
            ("nais", {"attention": attention_type})
            for attention_type in ("product", "concat", "item", "pair")
        ),
    ],
)
def test_padding_does_not_change_scores(kind, settings):
    network, items = create_network(kind, **settings), torch.arange(12)[None]
    for row in ([5], [5, 3, 0]):
        padded_batch = create_histories(row, [1, 2, 3, 4, 6])
        padded_batch = replace(padded_batch, items=torch.where(padded_batch.is_valid, padded_batch.items, 7))
        expected = network.predict_scores(create_histories(row), items)
        torch.testing.assert_close(
            network.predict_scores(padded_batch, items)[:1], expected, rtol=1e-4, atol=1e-4
        )
        torch.testing.assert_close(
            network.predict_scores(padded_batch, items.expand(2, -1)[:, 2:5])[:1],
            expected[:, 2:5],
            rtol=1e-4,
            atol=1e-4,
        )


def test_bert4rec_uses_context_on_both_sides_but_not_masked_item():
    rows = create_histories([1, 2, 3], [1, 9, 3], [1, 2, 9])
    states = create_network("bert4rec")(rows, (rows.positions == 1).expand(3, -1))[:, 1]
    torch.testing.assert_close(states[0], states[1])
    assert not torch.allclose(states[0], states[2])


def test_leave_one_out_pooling_excludes_target_item():
    network = create_network("dmf")
    batch = sample_batch(network, Events.from_items(np.array([4, 7, 9]), 12))
    other_items = create_histories([7, 9], [4, 9], [4, 7])
    expected = pool_items(other_items, network.input_embedding(other_items.items))
    torch.testing.assert_close(pool_leave_one_out(batch, network.input_embedding(batch.items)), expected)


def test_smoothed_softmax_does_not_shift_logits():
    assert nais.compute_smoothed_softmax(torch.tensor([1.0, 2.0]), 0.5).tolist() == pytest.approx(
        [0.855020, 2.324184]
    )


@pytest.mark.parametrize("beta", [0.5, 1])
# below and above the candidate count, to cover both code paths
@pytest.mark.parametrize("hidden", [4, 16])
def test_nais_matches_formula_and_masks_candidate_in_history(beta, hidden):
    network = create_network("nais", beta=beta, hidden=hidden)
    for history in ([2, 5, 7], [2]):
        scores = network.predict_scores(create_histories(history), torch.arange(12)[None])[0]
        for item, target in enumerate(network.items.weight):
            sources = network.sources.weight[[other for other in history if other != item]]
            exponentials = (network.attention.product(sources * target).relu() @ network.attention.out).exp()
            expected = (
                network.bias.weight[item, 0]
                + (exponentials / exponentials.sum() ** beta * (sources @ target)).sum()
            )
            assert scores[item] == pytest.approx(float(expected), abs=1e-5)


@pytest.mark.parametrize(("product", "pair"), [(True, False), (False, True), (True, True)])
@pytest.mark.parametrize(("rows", "block"), [(1, 1), (3, 2200)], ids=["some candidates", "some rows"])
def test_blockwise_attention_matches_single_candidate_attention(product, pair, rows, block, monkeypatch):
    monkeypatch.setattr(attention, "BLOCK_ELEMENT_COUNT", block)
    torch.manual_seed(0)
    layer = attention.TargetAttention(5, 4, product, pair).double()
    layer.out.data.normal_()
    inputs = [
        torch.randn(shape, dtype=torch.double, requires_grad=True) for shape in ((rows, 40, 5), (3, 6, 5))
    ]
    outputs = (
        layer(*inputs),
        torch.cat([layer(candidate, inputs[1]) for candidate in inputs[0].split(1, 1)], 1),
    )
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(
        *(torch.autograd.grad(output.sin().sum(), [*inputs, *layer.parameters()]) for output in outputs)
    )


def test_nais_checkpointed_gradient_matches_full_gradient(monkeypatch):
    network = create_network("nais", 48).requires_grad_()
    batch = sample_batch(network, CLUSTER_DATA.events)
    expected = torch.autograd.grad(network.compute_loss(batch), list(network.parameters()))
    monkeypatch.setattr(nais, "MAX_HIDDEN_ELEMENTS", 50_000)
    torch.testing.assert_close(
        torch.autograd.grad(network.compute_loss(batch), list(network.parameters())), expected
    )


def test_nais_contributions_cover_only_input_items():
    model = registry.create_model("nais", {"epochs": 1, "length": 3})
    model.fit(CLUSTER_DATA, Run())
    query, items = Queries(Events.from_items(np.array([9, 1, 30, 2]), 48)), np.array([0, 5, 40])
    contributions = model.compute_contributions(query, items)
    assert (contributions != 0).tolist() == [[False, True, True, True]] * 3
    bias = model.weights["bias.weight"][items, 0]
    np.testing.assert_allclose(contributions.sum(axis=1) + bias, model.score(query)[0, items], atol=1e-5)


def test_log_partition_matches_logsumexp_and_passes_gradcheck():
    torch.manual_seed(0)
    inputs = [torch.randn(shape, dtype=torch.double, requires_grad=True) for shape in ((3, 2), (5, 2), (5,))]
    scores, ignored_negatives = inputs[0] @ inputs[1].T + inputs[2], torch.eye(3, 5, dtype=torch.bool)
    for mask, masked_scores in (
        (None, scores),
        (ignored_negatives, scores.masked_fill(ignored_negatives, -torch.inf)),
    ):
        torch.testing.assert_close(losses.LogPartition.apply(*inputs, mask)[:, 0], masked_scores.logsumexp(1))
        assert torch.autograd.gradcheck(losses.LogPartition.apply, (*inputs, mask))


def test_loss_is_full_softmax_when_negatives_cover_all_items():
    network = create_network("sasrec", 48, negatives=48)
    batch = sample_batch(network, CLUSTER_DATA.events)
    logits = network.score_items(network.encode_positions(batch), torch.arange(48)[None]).masked_fill(
        batch.ignored_negatives, -torch.inf
    )
    torch.testing.assert_close(
        network.compute_loss(batch), torch.nn.functional.cross_entropy(logits, batch.targets[:, 0])
    )


@pytest.mark.parametrize(
    ("name", "expected"),
    [("softmax", 1.407606), ("log", 5.953412), ("bpr", 0.813262), ("hinge", 1.0), ("bpr-max", 2.888522)],
)
def test_losses_match_hand_computed_values(name, expected):
    loss = losses.LOSSES[name](torch.tensor([[1.0]]), torch.tensor([[0.0, 2.0]]))
    assert float(loss) == pytest.approx(expected, abs=1e-4)


def test_svd_initialization_groups_items_by_cluster():
    torch.manual_seed(0)
    clusters = np.array([item[:2] for item in CLUSTER_DATA.items])
    for vectors in (
        svd_init.embed_sequences(CLUSTER_DATA.events, 4),
        svd_init.embed_graph(CLUSTER_DATA.matrix, 4)[:48],
    ):
        nearest = torch.cdist(vectors, vectors).fill_diagonal_(torch.inf).argmin(1).numpy()
        assert (clusters[nearest] == clusters).all()


def test_svd_initialization_has_full_shape_on_tiny_data():
    events = Events.from_columns([0, 0, 1], [0, 1, 1], (3, 3))
    for vectors, count in (
        (svd_init.embed_sequences(events, 8), 3),
        (svd_init.embed_graph(events.matrix, 8), 6),
    ):
        assert vectors.shape == (count, 8)
        assert vectors.isfinite().all()


def test_dkn_encoder_matches_conv1d_over_tokens():
    torch.manual_seed(0)
    encoder = KnowledgeCNN(
        CLUSTER_DATA.with_titles({item: f"{item} story" for item in list(CLUSTER_DATA.items)[::2]}), 4
    )
    is_valid, tokens = encoder.tokens >= 0, encoder.tokens.clamp(min=0)
    channels = torch.cat(
        (encoder.context.embedding(tokens), encoder.context(tokens.flatten()).view(48, -1, 4)), 2
    )
    features = []
    for width, filters in enumerate(encoder.filters, 1):
        inputs = torch.nn.functional.pad((channels * is_valid[..., None]).mT, (0, width - 1))
        sums = torch.conv1d(inputs, filters.weight.view(width, 4, 8).permute(1, 2, 0))
        features.append(sums.tanh().masked_fill(~is_valid[:, None], -1).amax(2))
    torch.testing.assert_close(encoder.encode_items(torch.arange(48)), encoder.out(torch.cat(features, 1)))


def test_repeated_item_is_one_session_graph_node():
    rows = create_histories([1, 2, 3, 2, 4])
    incoming, outgoing = (
        adjacency[0] @ torch.eye(5)[rows.items[0]] for adjacency in build_session_graph(rows)
    )
    assert outgoing[1].tolist() == outgoing[3].tolist() == [0, 0, 0, 0.5, 0.5]
    assert incoming[1].tolist() == incoming[3].tolist() == [0, 0.5, 0, 0.5, 0]
    assert (outgoing[0].tolist(), incoming[0].tolist()) == ([0, 0, 1, 0, 0], [0] * 5)


@pytest.mark.parametrize(("kind", "network_class"), [("lightgcn", LightGCNNetwork), ("gcn", GCNNetwork)])
def test_sparse_propagation_and_gradient_match_dense_reference(kind, network_class):
    data = datasets.build_history_dataset(datasets.EXAMPLE_HISTORIES)
    network = network_class(registry.create_model(kind, {"layers": 2}).settings, 5)
    network.initialize_from_data(data, Run())
    matrix = torch.tensor(data.matrix.toarray())
    adjacency = torch.block_diag(matrix.T, matrix).roll(5, 1) + (kind == "gcn") * torch.eye(10)
    adjacency = adjacency / (adjacency.sum(0) * adjacency.sum(1, keepdim=True)).sqrt()
    initial_vectors = torch.cat((network.items.weight, network.users.weight))
    expected = (
        adjacency @ (adjacency @ initial_vectors).relu()
        if kind == "gcn"
        else (initial_vectors + adjacency @ initial_vectors + adjacency @ adjacency @ initial_vectors) / 3
    )
    actual = network.combine_layers(network.propagate_layers())
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(output.sin().sum(), network.users.weight) for output in (actual, expected))
    )


@pytest.fixture
def fit_with_network(monkeypatch):
    """A function that fits a model for one epoch, and returns it with the network that `fit` discards."""
    train_network, networks = trainer.train_network, []
    monkeypatch.setattr(
        trainer, "train_network", lambda *args: networks.append(train_network(*args)) or networks[-1]
    )

    def fit(kind, data=CLUSTER_DATA):
        model = registry.create_model(kind, {"epochs": 1})
        model.fit(data, Run())
        return model, networks[-1]

    return fit


@pytest.mark.parametrize("kind", ["lightgcn", "gcn"])
def test_folded_in_user_vectors_are_close_to_trained_vectors(kind, fit_with_network):
    model, _ = fit_with_network(kind)
    folded, (_, stored) = model.fold_in(Queries(CLUSTER_DATA.events)), model.get_user_vectors()
    cosines = (folded * stored).sum(1) / np.linalg.norm(folded, axis=1) / np.linalg.norm(stored, axis=1)
    assert cosines.mean() > 0.6


def test_numpy_user_tower_matches_torch(fit_with_network):
    data = datasets.build_history_dataset(
        datasets.EXAMPLE_HISTORIES, user_attributes=[("u1", "job", "cook"), ("u1", "city", "Oslo")]
    )
    model, network = fit_with_network("two-tower", data)
    [(rows, batch)] = iter_history_batches(data.events, 100)
    folded = model.fold_in(Queries(data.events, attributes=data.user_attributes))
    np.testing.assert_allclose(folded[rows], network.encode(batch), atol=1e-5)
    assert not np.allclose(folded[0], model.fold_in(Queries(data.events))[0], atol=1e-5)


def test_numpy_cold_item_encoding_matches_torch(fit_with_network, monkeypatch):
    encoders, finish = [], SageNetwork.finalize_training
    monkeypatch.setattr(
        SageNetwork, "finalize_training", lambda self: encoders.append(self.item_encoder) or finish(self)
    )
    model, _ = fit_with_network("graphsage")
    cold_vectors = model.with_catalog(
        CLUSTER_DATA.item_attributes[np.tile(np.arange(48), 2)]
    ).get_item_vectors()[48:]
    np.testing.assert_allclose(cold_vectors, encoders[0].encode_items(torch.arange(48), is_warm=0), atol=1e-5)


def test_cmn_groups_are_equal_sized_and_follow_clusters():
    torch.manual_seed(0)
    groups = cluster_users(CLUSTER_DATA.matrix, 64)
    assert np.bincount(groups).tolist() == [15] * 8
    clusters = np.arange(120) // 30
    assert np.mean([np.bincount(clusters[groups == group]).max() for group in range(8)]) > 10


def test_knowledge_graph_has_inverse_triples_and_self_loops():
    links = [(("genre", "noir"), "B", "inspired", 1.0, True)]
    graph = KnowledgeGraph(
        datasets.build_history_dataset({"u": "ABC"}, item_attributes=[("A", "genre", "noir")], links=links)
    )
    assert graph.triples.T.tolist() == [[0, 1, 3], [1, 4, 3], [2, 0, 2], [3, 2, 0], [3, 3, 1]]
    assert set(graph.sample_outgoing(torch.full((60,), 3))[2].tolist()) == {0, 1}


def test_dropout_zeroes_fraction_preserves_mean_and_is_off_in_eval():
    torch.manual_seed(0)
    dropout, ones = Dropout(0.3), torch.ones(101, 999)
    first, second = dropout(ones), dropout(ones)
    assert float((first == 0).float().mean()) == pytest.approx(0.3, abs=0.01)
    assert float(first.mean()) == pytest.approx(1, abs=0.01)
    assert not torch.equal(first, second)
    assert torch.equal(dropout.eval()(ones), ones)
