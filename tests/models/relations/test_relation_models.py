"""Substitutes and complements on a simulated grocer's log, in which the true relations are known."""

from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.sparse import csr_array, random_array

from graphrec.data.dataset import Dataset, build_attribute_matrix
from graphrec.data.events import Events
from graphrec.data.item_content import ItemContent, ItemText, NewItems, build_vector_columns
from graphrec.data.vocabulary import Vocabulary
from graphrec.kernels.pair_products import compute_pair_products
from graphrec.models import registry
from graphrec.models.base import Queries, Run
from graphrec.models.fitted import FittedModel
from graphrec.models.relations import contexts
from graphrec.models.relations.joint_fit import MAX_SHARED_ITEM_COUNT, separate_lists
from graphrec.models.relations.training import fit_relation_models
from graphrec.models.settings import EventSettings
from tests import datasets

CATEGORY_PAIRS = (
    ("pasta", "sauce"),
    ("buns", "sausage"),
    ("diapers", "wipes"),
    ("chips", "salsa"),
    ("coffee", "filters"),
    ("shampoo", "conditioner"),
    ("paint", "brush"),
    ("candle", "matches"),
)
COMPLEMENT_BY_CATEGORY = dict(CATEGORY_PAIRS) | {second: first for first, second in CATEGORY_PAIRS}
ITEMS_PER_CATEGORY = 8
CATALOG = [
    f"{category}-{index}" for category in COMPLEMENT_BY_CATEGORY for index in range(ITEMS_PER_CATEGORY)
]
STAPLES = ("milk-0", "bread-0")  # each is in half of all baskets, whatever else they hold
DAY_MS = 86_400_000


def get_category(item):
    return item.partition("-")[0]


@cache
def simulate_rows(with_views=False):
    """Return (user, item, time, session, type) rows. A purchase follows views of its category if `with_views`."""
    generator, rows = np.random.default_rng(0), []
    for basket in range(2000):
        pair_indices = generator.choice(len(CATEGORY_PAIRS), 2, replace=False)
        categories = [category for index in pair_indices for category in CATEGORY_PAIRS[index]]
        events = [(item, "buy") for item in STAPLES if generator.random() < 0.5]
        for category in generator.permutation(categories)[:3]:
            items = [f"{category}-{index}" for index in generator.permutation(ITEMS_PER_CATEGORY)[:4]]
            events += [(item, "view") for item in items if with_views] + [(items[0], "buy")]
        start_time = datasets.START_TIME + basket * DAY_MS // 4
        rows += [
            (f"u{basket % 500}", item, start_time + 1000 * step, f"b{basket}", event_type)
            for step, (item, event_type) in enumerate(events)
        ]
    return rows


def build_grocer_dataset(columns=("time", "session"), content="attributes", with_views=False):
    user, item, *values = zip(*simulate_rows(with_views), strict=True)
    event_columns = dict(zip(("time", "session", "type"), values, strict=True))
    data = Dataset.from_columns(
        user,
        item,
        item_attributes=get_attribute_rows(CATALOG) if content == "attributes" else (),
        **{name: event_columns[name] for name in columns},
    )
    if content == "text":
        return data.with_text(get_text_rows(CATALOG))
    return data.with_vector_columns(get_vector_rows(CATALOG)) if content == "vectors" else data


def get_attribute_rows(items):
    return [
        row
        for item in items
        for row in ((item, "category", get_category(item)), (item, "brand", f"brand{item[-1]}"))
    ]


def get_text_rows(items):
    return [(item, f"Brand{item[-1]} {get_category(item)}", "") for item in items]


def get_vector_rows(items):
    return [
        (item, "image", [float(get_category(item) == name) for name in COMPLEMENT_BY_CATEGORY])
        for item in items
    ]


@cache
def fit_grocer_models(**options):
    return fit_relation_models(build_grocer_dataset(**options), Run(threads=1))


def get_ranked_items(model, items, seed_items, count):
    scores = model.score(Queries(Events.from_items(items.get_indices(seed_items), len(items))))
    return [items[index] for index in scores.indices[np.argsort(-scores.data, kind="stable")]][:count]


def get_top_items(fitted, item, count=5):
    return get_ranked_items(fitted.model, fitted.items, [item], count)


def compute_precision(fitted, get_expected_category):
    """Return the fraction of the catalog's top 5 lists that has the category expected for the seed's category."""
    hit_count = sum(
        get_category(other) == get_expected_category(get_category(item))
        for item in CATALOG
        for other in get_top_items(fitted, item)
    )
    return hit_count / (5 * len(CATALOG))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"columns": ("time",), "content": "text"},
        {"columns": ("session",), "content": "vectors"},
        {"columns": ("time", "type"), "content": None, "with_views": True},
    ],
    ids=["attributes", "text-without-sessions", "vectors-without-times", "views-without-content"],
)
def test_substitutes_have_same_category_and_complements_have_paired_category(options):
    models = fit_grocer_models(**options)
    assert compute_precision(models["substitutes"], lambda category: category) > 0.95
    assert compute_precision(models["complements"], COMPLEMENT_BY_CATEGORY.get) > 0.95


def test_complements_rank_staples_below_items_that_cooccur_less():
    pasta_baskets = {row[3] for row in simulate_rows() if row[1] == "pasta-0"}
    counts = Counter(row[1] for row in simulate_rows() if row[3] in pasta_baskets and row[1] != "pasta-0")
    assert {item for item, _ in counts.most_common(2)} == set(STAPLES)
    assert set(map(get_category, get_top_items(fit_grocer_models()["complements"], "pasta-0"))) == {"sauce"}


def test_histories_give_complements_when_every_session_has_one_item():
    rows = simulate_rows()
    data = Dataset.from_columns(
        [row[3] for row in rows],
        [row[1] for row in rows],
        time=datasets.START_TIME + DAY_MS * np.arange(len(rows)),
        item_attributes=get_attribute_rows(CATALOG),
    )
    assert (
        compute_precision(fit_relation_models(data, Run())["complements"], COMPLEMENT_BY_CATEGORY.get) > 0.9
    )


def test_basket_gets_complements_of_each_item():
    fitted = fit_grocer_models()["complements"]
    items = get_ranked_items(fitted.model, fitted.items, ["pasta-0", "diapers-0"], 12)
    assert set(map(get_category, items)) == {"sauce", "wipes"}


@pytest.mark.parametrize("content", ["attributes", "text", "vectors"])
def test_item_added_after_training_gets_relations_from_content(content):
    new_ids = Vocabulary(["buns-new1", "unknown-x"])
    described_ids = ["buns-new1"]
    extended_models = {}
    for relation, fitted in fit_grocer_models(content=content).items():
        fitted = FittedModel.from_bytes(fitted.to_bytes())
        items = Vocabulary([*fitted.items, *new_ids])
        new_content = ItemContent(
            build_attribute_matrix(new_ids, fitted.attributes, get_attribute_rows(described_ids)),
            ItemText.from_rows(new_ids, get_text_rows(described_ids) if content == "text" else ()),
            build_vector_columns(new_ids, get_vector_rows(described_ids) if content == "vectors" else ()),
        )
        model = extended_models[relation] = fitted.model.with_new_items(NewItems(items, new_content))
        expected_category = "buns" if relation == "substitutes" else "sausage"
        assert set(map(get_category, get_ranked_items(model, items, ["buns-new1"], 5))) == {expected_category}
        assert get_ranked_items(model, items, ["unknown-x"], 5) == []
        assert fitted.model.neighbors.shape == (len(fitted.items),) * 2
    assert "buns-new1" in get_ranked_items(extended_models["substitutes"], items, ["buns-1"], 8)


def test_equal_substitutes_are_ordered_and_truncated_by_recent_demand():
    items = [f"i{index:03}" for index in range(300)]
    # Every item has one user. The highest ids have the latest events.
    data = Dataset.from_columns(
        items,
        items,
        time=datasets.START_TIME + DAY_MS * np.arange(len(items)),
        item_attributes=[(item, "category", str(index % 2)) for index, item in enumerate(items)],
    )
    fitted = fit_relation_models(data, Run())["substitutes"]
    assert get_top_items(fitted, "i001") == ["i299", "i297", "i295", "i293", "i291"]


def test_links_between_items_give_substitutes_without_events():
    links = [
        (first, second, "viewed", 1.0, False) for first in CATALOG for second in CATALOG if first < second
    ]
    data = Dataset.from_columns(
        links=[link for link in links if get_category(link[0]) == get_category(link[1])]
    )
    models = fit_relation_models(data, Run())
    assert compute_precision(models["substitutes"], lambda category: category) == 1
    assert models["complements"].model.neighbors.nnz == 0
    assert not models["substitutes"].model.accepts_new_items()


@pytest.mark.parametrize(
    "data",
    [
        Dataset.from_columns(["u"], ["a"]),
        Dataset.from_columns(["u", "u"], ["a", "b"], passed=[True, True]),
        Dataset.from_columns(items=["a", "b"]),
        Dataset.from_columns(items=["a", "b"]).with_vector_columns([("a", "image", [1.0, 0.0])]),
    ],
    ids=["one-event", "only-passed-events", "no-events", "one-vector"],
)
def test_log_without_pairs_gives_empty_lists(data):
    assert [fitted.model.neighbors.nnz for fitted in fit_relation_models(data, Run()).values()] == [0, 0]


@pytest.mark.parametrize("kind", ["substitutes", "complements"])
def test_model_trained_alone_equals_auxiliary_model(kind):
    expected = fit_grocer_models()[kind].model.neighbors
    fitted = FittedModel.fit(kind, registry.create_model(kind), build_grocer_dataset(), Run(threads=1))
    assert (fitted.model.neighbors != expected).nnz == 0
    assert 0 < expected.data.min() <= expected.data.max() <= 1
    assert not expected.diagonal().any()


@pytest.mark.parametrize(
    ("types", "target", "expected_types"),
    [
        (("view", "view_cart", "add_to_cart", "purchase"), None, {"add_to_cart", "purchase"}),
        (("view", "subscribe"), ("subscribe",), {"subscribe"}),
        (("play", "like"), None, {"play", "like"}),
    ],
)
def test_purchase_types_are_inferred(types, target, expected_types):
    events = Dataset.from_columns(
        ["u"] * 2 * len(types), list(map(str, range(2 * len(types)))), type=2 * types
    ).events
    purchases, _ = contexts.split_purchases(events, EventSettings(target=target))
    assert {purchases.types[index] for index in purchases.type} == expected_types


def test_returned_item_is_not_a_purchase():
    events = Dataset.from_columns(
        "uuuu", "abca", type=["buy"] * 3 + ["return"], passed=[False] * 3 + [True]
    ).events
    assert contexts.split_purchases(events, EventSettings())[0].item.tolist() == [1, 2]


def test_pair_count_of_long_session_is_linear():
    item_count = 5000
    events = replace(Events.from_items(np.arange(item_count), item_count), order=np.arange(item_count))
    baskets = contexts.build_baskets(events, EventSettings()).items
    assert np.diff(baskets.indptr).max() <= contexts.MAX_BASKET_SIZE
    assert baskets.sum(axis=0).tolist() == [2] * item_count  # once in the session, and once in the history


@pytest.mark.parametrize("seed", range(3))
def test_separated_lists_share_few_items_and_lose_none(seed):
    generator = np.random.default_rng(seed)
    inputs = [
        random_array((40, 40), density=0.6, format="csr", dtype=np.float32, rng=generator) for _ in range(2)
    ]
    outputs = [lists.toarray() for lists in separate_lists(*inputs)]
    inputs = [lists.toarray() for lists in inputs]
    expected_counts = np.minimum((inputs[0] * inputs[1] > 0).sum(axis=1), MAX_SHARED_ITEM_COUNT)
    np.testing.assert_array_equal((outputs[0] * outputs[1] > 0).sum(axis=1), expected_counts)
    np.testing.assert_array_equal(sum(outputs) > 0, sum(inputs) > 0)
    for before, after in zip(inputs, outputs, strict=True):
        np.testing.assert_array_equal(after[after > 0], before[after > 0])


@pytest.mark.parametrize("is_sparse", [False, True])
def test_pair_products_match_dense_product(is_sparse):
    generator = np.random.default_rng(0)
    rows = random_array((30, 17), density=0.3, dtype=np.float32, rng=generator).toarray()
    pairs = random_array((30, 30), density=0.2, format="csr", rng=generator)
    products = compute_pair_products(pairs, csr_array(rows) if is_sparse else rows, 2)
    np.testing.assert_allclose(products, (rows @ rows.T)[pairs.tocoo().coords], rtol=1e-5)
