"""Meta-path scores against a reference implementation on sets and dictionaries."""

import logging
import math
import tracemalloc
from collections import Counter
from functools import cache
from itertools import pairwise

import numpy as np
import pytest

from graphrec.data.dataset import Dataset
from graphrec.data.metapath_graph import MetaPathGraph
from graphrec.data.metapaths import format_path
from graphrec.errors import UsageError
from graphrec.models import registry
from graphrec.models.base import Run
from graphrec.models.fitted import FittedModel
from graphrec.models.graph.metapath.weight_learning import create_path_holdout
from graphrec.recommend.user_batch import UserBatch
from tests import datasets
from tests.metapath_graph import PATHS_BY_MEASURE, SYMMETRIC_PATHS, MetapathTestGraph

GRAPH = MetapathTestGraph()
DATA = GRAPH.to_dataset()
NODE_TYPES = {"item", "user", "tag", "sub_brand", "city", "theme"}
get_neighbors = cache(GRAPH.get_neighbors)


def fit_model(data=DATA, **settings):
    return FittedModel.fit("metapath", registry.create_model("metapath", settings), data, Run())


def build_all_user_queries(data):
    return UserBatch(data.events, data.user_attributes, data.follows).to_queries(
        np.arange(len(data.users)), 0
    )


def parse_steps(path):
    """Return (link, target) for each step of `path`, and for each step of the reversed path."""
    tokens = path.split("-")
    node_positions = [k for k, token in enumerate(tokens) if token in NODE_TYPES]
    hops = [(tokens[a], "".join(tokens[a + 1 : b]), tokens[b]) for a, b in pairwise(node_positions)]
    reverse_steps = [(link and ("~" + link).replace("~~", ""), source) for source, link, _ in reversed(hops)]
    return [hop[1:] for hop in hops], reverse_steps


def propagate_weights(node, steps, is_normalized, edge_direction=None):
    weights = {node: 1.0}
    for k, step in enumerate(steps):
        previous_weights, weights = weights, Counter()
        for source, weight in previous_weights.items():
            for target in (targets := get_neighbors(source, *step)):
                key = (source, target)[::edge_direction] if edge_direction and k == len(steps) - 1 else target
                weights[key] += weight / (len(targets) if is_normalized else 1)
    return Counter(weights)


def reference_score(path, measure, x, y):
    steps, reverse_steps = parse_steps(path)
    if measure in ("count", "walk"):
        return propagate_weights(x, steps, measure == "walk")[y]
    if measure == "pathsim":
        path_counts = propagate_weights(x, steps, False)
        return path_counts[y] and 2 * path_counts[y] / (
            path_counts[x] + propagate_weights(y, steps, False)[y]
        )
    half, odd = (len(steps) + 1) // 2, len(steps) % 2
    source_distribution, target_distribution = (
        propagate_weights(x, steps[:half], True, odd),
        propagate_weights(y, reverse_steps[:half], True, -odd),
    )
    dot = sum(source_distribution[key] * target_distribution[key] for key in source_distribution)
    return dot and dot / math.hypot(*source_distribution.values()) / math.hypot(*target_distribution.values())


@pytest.mark.parametrize(
    ("measure", "path"), [(m, path) for m, paths in PATHS_BY_MEASURE.items() for path in paths]
)
def test_scores_match_reference(measure, path):
    model = FittedModel.from_bytes(fit_model(paths=path, measure=measure).to_bytes()).model
    if path.startswith("user"):
        sources, actual = [("user", user) for user in DATA.users], model.score(build_all_user_queries(DATA))
    else:
        sources, actual = [("item", item) for item in DATA.items], model.neighbors
    targets = [("item", item) for item in DATA.items]
    expected = [[reference_score(path, measure, x, y) * (x != y) for y in targets] for x in sources]
    assert np.any(expected)
    np.testing.assert_allclose(actual.toarray(), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("measure", "score"), [("count", 1), ("pathsim", 2 / 3), ("walk", 1 / 4), ("hetesim", 0.5**0.5)]
)
def test_path_may_revisit_an_edge(measure, score):
    data = Dataset.from_columns(item_attributes=[("A", "tag", "t1"), ("A", "tag", "t2"), ("B", "tag", "t1")])
    assert fit_model(data, paths="item-tag-item", measure=measure).model.neighbors[0, 1] == pytest.approx(
        score
    )


@pytest.mark.parametrize("measure", PATHS_BY_MEASURE)
@pytest.mark.parametrize("neighbor_count", [1, 7])
def test_neighbors_are_top_k_of_weighted_sum_with_ties_by_id(measure, neighbor_count):
    data, weights = MetapathTestGraph(1, item_count=400, user_count=150).to_dataset(), [0.25, 2, 0.5]
    for paths in (
        SYMMETRIC_PATHS[:3],
        SYMMETRIC_PATHS[1:3],
        SYMMETRIC_PATHS[6:8],
    ):  # long rows, many ties, short rows
        path_matrices = (
            fit_model(data, paths=path, measure=measure, neighbors=400).model.neighbors for path in paths
        )
        total = sum(weight * matrix.toarray() for weight, matrix in zip(weights, path_matrices, strict=False))
        pruned = fit_model(
            data, paths=paths, weights=weights[: len(paths)], measure=measure, neighbors=neighbor_count
        )
        unpruned = fit_model(data, paths=paths, weights=weights[: len(paths)], measure=measure, neighbors=400)
        scores = unpruned.model.neighbors.toarray()
        np.testing.assert_allclose(scores, total, atol=1e-9)
        np.put_along_axis(scores, np.argsort(-scores, kind="stable")[:, neighbor_count:], 0, axis=1)
        np.testing.assert_array_equal(pruned.model.neighbors.toarray(), scores)


def test_user_item_path_is_summed_over_history():
    model = fit_model(paths="user-item-tag-item", measure="count", history=None).model
    tags = DATA.get_label_matrix("tag")
    unseen = DATA.matrix.toarray() == 0
    expected = (DATA.matrix @ tags @ tags.T).toarray()
    np.testing.assert_allclose(model.score(build_all_user_queries(DATA)).toarray()[unseen], expected[unseen])
    assert model.required_inputs == set()
    assert fit_model(paths="user-follows-user-item,user-city-user-item").model.required_inputs == {
        "friends",
        "attributes",
    }


def test_max_degree_keeps_most_popular_items_and_logs(caplog):
    data = datasets.build_history_dataset(
        {"u1": "DC", "u2": "D"}, item_attributes=[(item, "genre", "g") for item in "ABCD"]
    )
    with caplog.at_level(logging.INFO, "graphrec"):
        fit_model(data, paths="item-genre-item", max_degree=4)
        assert "hub" not in caplog.text
        model = fit_model(data, paths="item-genre-item", measure="count", max_degree=2).model
    assert model.neighbors.toarray()[0].tolist() == [0, 0, 1, 1]
    assert "Only 2 of a hub's edges" in caplog.text


def test_uncapped_hub_allocates_no_dense_item_matrix():
    data = Dataset.from_columns(item_attributes=[(str(item), "genre", "g") for item in range(10_000)])
    fit_model()  # loads the kernels
    tracemalloc.start()
    model = fit_model(data, paths="item-genre-item", max_degree=None, neighbors=5).model
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.neighbors.nnz == 50_000
    assert peak_bytes < 200e6  # a dense matrix would take 800e6


def test_paths_are_proposed_from_the_schema():
    assert set(map(format_path, MetaPathGraph(DATA).schema.propose_paths())) == {
        "item-user-item",
        "item-tag-item",
        "item-sub_brand-item",
        "item-sequel-item",
        "item-~sequel-item",
        "item-goes_with-item",
        "item-sequel-item-~sequel-item",
        "item-~sequel-item-sequel-item",
        "item-goes_with-item-goes_with-item",
        "item-tag-under-theme-~under-tag-item",
        "user-follows-user-item",
        "user-city-user-item",
        "user-tag-user-item",
        "user-tag-item",
    }
    assert {"item-tag-item", "item-sequel-item"} - set(fit_model(measure="pathsim").model.weights) == {
        "item-sequel-item"
    }


def test_unique_attribute_is_not_proposed():
    data = datasets.build_history_dataset(
        datasets.NESTED_HISTORIES, item_attributes=[(item, "sku", item) for item in "ABCD"]
    )
    assert fit_model(data).model.weights == {"item-user-item": 1}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("item-sub-brand-item", "item-sub_brand-item"),
        ("item - goes-with - item", "item-goes_with-item"),
        ("item-~goes_with-item", "item-goes_with-item"),
        ("user-user-item", "user-follows-user-item"),
        ("user-item-user-item", "item-user-item"),
    ],
)
def test_alternative_spellings_parse_to_canonical_path(text, expected):
    assert format_path(MetaPathGraph(DATA).schema.parse(text)) == expected


@pytest.mark.parametrize(
    "path",
    ["item-director-item", "item-tag", "tag-item", "user-item", "item", "", "item--item", "item-city-item"],
)
def test_invalid_path_error_lists_valid_paths(path):
    with pytest.raises(UsageError, match=r"does not match.*Valid paths: item-user-item, .*item-tag-item"):
        fit_model(paths=[path])


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"paths": "item-sequel-item", "measure": "pathsim"}, "needs a symmetric path"),
        ({"paths": "user-follows-user-follows-user-item", "measure": "hetesim"}, "use measure=walk"),
        ({"paths": "user-~follows-user-item"}, "none of `~follows`"),
        ({"paths": "user-tag-item-user-item"}, "back to its users"),
        ({"paths": "item" + "-tag-item" * 1000}, "more than 12 steps"),
        ({"paths": "item-tag-item", "weights": "1,2"}, "for each of `paths`"),
        ({"paths": "item-tag-item", "weights": "0"}, "at least one must be nonzero"),
    ],
)
def test_unsupported_settings_raise_with_reason(settings, reason):
    with pytest.raises(UsageError, match=reason):
        fit_model(**settings)


def test_learning_favors_predictive_path_and_removes_held_out_edges():
    # Each user has one director. Colors are random, but so rare that they dominate at equal weights.
    rng, item_count = np.random.default_rng(0), 3000
    histories = {
        f"u{user}": [str(10 * user + k) for k in rng.permutation(10)[:4]] for user in range(item_count // 10)
    }
    colors = rng.permutation(item_count) // 3
    attributes = [
        row
        for item in range(item_count)
        for row in ((str(item), "director", str(item // 10)), (str(item), "colour", str(colors[item])))
    ]
    data = datasets.build_history_dataset(histories, item_attributes=attributes)
    weights = fit_model(data, paths="item-user-item,item-colour-item,item-director-item").model.weights
    assert weights.get("item-colour-item", 0) < 0.6 * weights["item-director-item"]
    assert (
        fit_model(data, paths="item-colour-item,item-director-item", learn=False).model.weights[
            "item-colour-item"
        ]
        == 1
    )

    holdout = create_path_holdout(data, seed=0)
    is_held_out = holdout.held_out_items >= 0
    assert is_held_out.sum() == 2 * len(histories) == len(data.events) - len(holdout.data.events)
    assert not holdout.data.matrix.toarray()[
        holdout.users[np.nonzero(is_held_out)[0]], holdout.held_out_items[is_held_out]
    ].any()
