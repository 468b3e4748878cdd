from statistics import multimode

import numpy as np
import pytest

from graphrec.data.dataset import Dataset, build_attribute_matrix
from graphrec.data.events import Events
from graphrec.data.vocabulary import Vocabulary
from graphrec.errors import GraphRecError
from graphrec.models.airbnb.settings import TypeEmbeddingSettings
from graphrec.models.airbnb.type_embedding import booking_corpus
from graphrec.models.airbnb.type_embedding.buckets import TypeRules
from graphrec.models.airbnb.type_embedding.model import TypeEmbedding
from graphrec.models.base import ABSENT, Queries, Run
from tests import datasets

ROOMS = ("flat", "hut", "villa")
ITEMS = [f"{room}{n}" for room in ROOMS for n in range(4)]


def create_booking_dataset(rejected_groups=()):
    """Students book huts, families book villas, and both book flats. `rejected_groups` also get rejections for
    flats.
    """
    rng, rows, users = np.random.default_rng(0), [], []
    for n in range(200):
        user, group = f"u{n}", ("student", "family")[n % 2]
        users += [(user, "group", group), (user, "device", f"d{n % 3}")]
        for _ in range(3):
            room = "flat" if rng.random() < 0.4 else ("hut", "villa")[n % 2]
            rows += [(user, f"flat{rng.integers(4)}", "reject")] * (group in rejected_groups)
            rows.append((user, f"{room}{rng.integers(4)}", "book"))
    user, item, kind = zip(*rows, strict=True)
    return Dataset.from_columns(
        user,
        item,
        type=kind,
        passed=[name == "reject" for name in kind],
        item_attributes=[(item, "room", item[:-1]) for item in [*ITEMS, "villa9"]],
        user_attributes=users,
    )


def fit_model(data, **settings):
    model = TypeEmbedding(TypeEmbeddingSettings.parse(settings))
    model.fit(data, Run())
    return model


def score_query(model, data, events=None, **attributes):
    rows = build_attribute_matrix(
        Vocabulary(["q"]), data.attributes, [("q", *pair) for pair in attributes.items()]
    )
    events = events or Events.from_columns([], [], (1, len(data.items)))
    return dict(zip(data.items, model.score(Queries(events, attributes=rows))[0], strict=True))


def test_user_without_bookings_is_scored_from_attributes_of_unseen_type():
    data = create_booking_dataset()
    model = fit_model(data)
    for device in ({"device": "d0"}, {}):  # every training user has a device
        student, family = (score_query(model, data, group=group, **device) for group in ("student", "family"))
        assert student["hut0"] > student["villa0"]
        assert family["villa0"] > family["hut0"]
    assert set(score_query(model, data).values()) == {ABSENT}


def test_clicks_are_used_only_without_bookings_and_attributes():
    data = create_booking_dataset()
    model = fit_model(data)
    clicks = Events.from_columns(
        [0], data.items.get_indices(["villa0"]), (1, len(data.items)), type=["click"]
    )
    assert score_query(model, data, clicks, group="student") == score_query(model, data, group="student")
    assert score_query(model, data, clicks)["villa1"] > score_query(model, data, clicks)["hut1"]


def test_items_of_same_type_share_vector_even_without_events():
    data = create_booking_dataset()
    model = fit_model(data)
    trained_item, cold_item = data.items.get_indices(["villa0", "villa9"])
    np.testing.assert_array_equal(model.vectors[trained_item], model.vectors[cold_item])
    assert np.flatnonzero(model.get_cold_mask()).tolist() == [cold_item]


def test_rejections_lower_score_for_rejected_user_type():
    data = create_booking_dataset(rejected_groups=["student"])

    def compute_score_gap(weight):
        model = fit_model(data, rejections=weight)
        student, family = (
            score_query(model, data, group=group, device="d0") for group in ("student", "family")
        )
        return family["flat0"] - student["flat0"]

    assert compute_score_gap(3) > compute_score_gap(0) + 0.05


def test_sentences_interleave_types_and_rejections_are_symmetric():
    requests = Events.from_columns([0, 0, 0, 2], [0] * 4, (3, 1), passed=[False, True, False, False])
    corpus = booking_corpus.build_booking_corpus(requests, np.arange(4), np.arange(4, 8), 2, 0)
    sentences = corpus.generate_sentences(0, 0, len(corpus))
    tokens, extras = (
        np.split(sentences.tokens, sentences.indptr[1:-1]),
        np.split(sentences.extra_tokens, sentences.extra_indptr[1:-1]),
    )
    actual = sorted(
        (sentence.tolist(), extra.tolist()) for sentence, extra in zip(tokens, extras, strict=True)
    )
    assert actual == [([0, 4, 2, 6], []), ([1], [5]), ([3, 7], []), ([5], [1])]
    assert sentences.extra_weights.tolist() == [-2, -2]


def test_training_uses_user_type_before_each_event(monkeypatch):
    booking_counts = []
    assign_user_types = TypeRules.assign_user_types

    def record_booking_counts(*args):
        booking_counts.append(args[-1].tolist())
        return assign_user_types(*args)

    monkeypatch.setattr(TypeRules, "assign_user_types", record_booking_counts)
    kinds = ["book", "click", "reject", "book", "reject", "book"]
    rooms = [(item, "room", "hut") for item in "AB"]
    fit_model(
        Dataset.from_columns(
            "uuuuvv", "ABABAB", type=kinds, passed=[k == "reject" for k in kinds], item_attributes=rooms
        )
    )
    assert booking_counts == [[0, 1, 1, 0, 0]]


@pytest.mark.parametrize("seed", range(3))
def test_user_types_match_reference_mean_and_mode(seed):
    rng = np.random.default_rng(seed)
    listings = rng.integers(4, size=(20, 2))
    bookings = Events.from_columns(rng.integers(12, size=60), rng.integers(20, size=60), (13, 20))
    rules = TypeRules({"price": [1, 2]}, {"room": [0, 3]}, {}, [1, 2, 8], [0, 1])
    cases = [
        (row, booking_count)
        for row, size in enumerate(np.diff(bookings.indptr))
        for booking_count in range(size + 1)
    ]
    user_types = rules.assign_user_types(
        Dataset.from_columns(list("abcdefghijklm"), "A" * 13).user_attributes,
        bookings,
        listings,
        *np.array(cases).T,
    )
    for (row, booking_count), (count, price, room) in zip(cases, user_types, strict=True):
        past = listings[bookings.item[bookings.indptr[row] :][:booking_count]]
        prices, rooms = (column[column > 0].tolist() for column in past.T)
        assert count == (booking_count >= 1) + (booking_count >= 2) + (booking_count >= 8)
        assert price == (int(np.mean(prices) + 0.5) if prices else 0)
        assert room == (multimode(rooms[::-1])[0] if rooms else 0)


def test_numeric_columns_are_bucketed_by_edges_or_quantiles():
    data = datasets.build_history_dataset({"u": "ABCDEF"}).with_numeric_columns(
        zip("ABCDE", ["price"] * 5, (10, 40, 41, 70, 900), strict=True)
    )
    assert fit_model(data, **{"edges.price": "70,40"}).item_types.ravel().tolist() == [1, 2, 2, 3, 3, 0]
    model = fit_model(data, item_type="price", buckets=2)
    assert model.item_types.ravel().tolist() == [1, 1, 2, 2, 2, 0]
    assert model.get_embedded_mask().all()  # F has no price, but it has an event


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"item_type": "none"}, "Types need attributes"),
        ({"item_type": "group"}, "Unknown attribute 'group'"),
        ({"user_type": "room"}, "Unknown user attribute 'room'"),
        ({"tastes": "rom"}, "Did you mean 'room'"),
        ({"edges.room": "1,2"}, "Unknown number column 'room'"),
        ({"rejection": "reject"}, "Unknown event type 'reject'"),
    ],
)
def test_unknown_role_names_are_rejected(settings, message):
    with pytest.raises(GraphRecError, match=message):
        fit_model(create_booking_dataset(), **settings)
