"""Boosts, caps and pagination compared with a reference implementation."""

from collections import Counter

import numpy as np
import pytest
from scipy.sparse import csr_array

from graphrec.data.events import Events
from graphrec.data.ids import NO_TIME
from graphrec.data.vocabulary import Vocabulary
from graphrec.errors import UsageError
from graphrec.models.base import ABSENT, Model, Queries
from graphrec.models.fitted import FittedModel
from graphrec.models.settings import Settings
from graphrec.recommend.catalog import Catalog
from graphrec.recommend.catalog_source import InMemoryCatalogSource, Popularity
from graphrec.recommend.explain.item_status import get_item_status
from graphrec.recommend.recommender import Recommender
from graphrec.recommend.request import RecommendationRequest, RequestSubject

ITEM_COUNT = 300
ITEMS = Vocabulary.from_keys(f"{index:03}" for index in range(ITEM_COUNT))


class FixedScoreModel(Model[Settings]):
    """Scores a query with the row of `score_matrix` at the index of its only history item."""

    def fit(self, data, run):
        pass

    def score(self, queries, candidates=None):
        scores = self.score_matrix[queries.events.item]
        row, item = np.nonzero(scores > ABSENT)
        return csr_array((scores[row, item], (row, item)), shape=scores.shape) if self.sparse else scores


class BoostScenario:
    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        model = FixedScoreModel(Settings())
        model.sparse = seed % 2
        model.score_matrix = np.where(
            rng.random((3, ITEM_COUNT)) < 0.3, rng.integers(-8, 9, (3, ITEM_COUNT)), ABSENT
        )
        self.score_matrix, self.event_counts = model.score_matrix, rng.integers(0, 9, ITEM_COUNT)
        self.fields = {
            "brand": [
                [f"b{min(brand, 12)}"] if brand else [] for brand in rng.geometric(0.5, ITEM_COUNT) * 1
            ],
            "tags": [list(rng.choice(list("abcdefgh"), rng.integers(3), replace=False)) for _ in ITEMS],
            "margin": [[int(margin)] for margin in rng.integers(0, 10, ITEM_COUNT)],
        }
        field_rows = {name: self.read_field(name) for name in self.fields}
        source = InMemoryCatalogSource(Popularity(self.event_counts), field_rows)
        catalog = Catalog(ITEMS, np.zeros(ITEM_COUNT, bool), source)
        self.recommender = Recommender(FittedModel("given", model, ITEMS, Vocabulary([]), NO_TIME), catalog)

    def read_field(self, name):
        return [
            (item, value) for item, values in zip(ITEMS, self.fields[name], strict=True) for value in values
        ]

    def recommend(self, n, rules):
        catalog, queries = (
            self.recommender.catalog,
            Queries(Events.from_items(np.arange(3), ITEM_COUNT, one_row_per_item=True)),
        )
        return self.recommender.recommend(
            queries, n, rules, rules.get_allowed_mask(catalog), rules.resolve_boosts_and_caps(catalog)
        )

    def compute_reference_list(self, row, caps):
        ranked = []
        for item, score in enumerate(self.score_matrix[row]):
            factor = (2 if self.fields["margin"][item][0] > 5 else 1) * (
                0.25 if "a" in self.fields["tags"][item] else 1
            )
            if score == ABSENT:
                ranked.append((1, -(self.event_counts[item] + 1) * factor, item))
            else:
                ranked.append((0, -(score * factor if score > 0 else score / factor), item))
        value_counts, selected = Counter(), []
        for is_fallback, score, item in sorted(ranked):
            values = [(name, value) for name in caps for value in self.fields[name][item]]
            if item != row and all(value_counts[value] < caps[value[0]] for value in values):
                value_counts.update(values)
                selected.append((item, 0 if is_fallback else -score, not is_fallback))
        return selected


BOOSTS = ["margin>5:2", "tags=a:0.25"]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("caps", [{}, {"brand": 2}, {"tags": 1}, {"brand": 3, "tags": 4}], ids=str)
def test_list_of_any_length_is_prefix_of_reference(seed, caps):
    scenario = BoostScenario(seed)
    expected = [scenario.compute_reference_list(row, caps) for row in range(3)]
    for n in (1, 7, 20, 150, 1000):
        ranked_lists = scenario.recommend(n, RecommendationRequest.parse(boost=BOOSTS, max_per=caps).rules)
        for items, scores, scored_count, reference in zip(
            ranked_lists.items, ranked_lists.scores, ranked_lists.scored_counts, expected, strict=True
        ):
            assert [
                (item, scores[index], index < scored_count) for index, item in enumerate(items) if item >= 0
            ] == reference[:n]


def test_item_status_matches_reference_rank():
    scenario, caps = BoostScenario(0), {"brand": 9, "tags": 30}
    request = RecommendationRequest.parse(n=5, boost=BOOSTS, max_per=caps)
    reference, query = (
        scenario.compute_reference_list(0, caps),
        Queries(Events.from_items(np.array([0]), ITEM_COUNT)),
    )
    statuses = [get_item_status(scenario.recommender, query, item, request) for item in range(ITEM_COUNT)]
    for index, (item, score, is_scored) in enumerate(reference):
        reason = "recommended" if index < 5 else "rank" if is_scored else "no evidence"
        gap = reference[4][1] - score if reason == "rank" else None
        assert (statuses[item].reason, statuses[item].rank, statuses[item].gap) == (reason, index + 1, gap)
    excluded_statuses = [statuses[item] for item in set(range(ITEM_COUNT)) - {row[0] for row in reference}]
    assert Counter((status.reason, status.rule) for status in excluded_statuses) == {
        ("seen", None): 1,
        ("filtered", "max-per brand=9"): len(excluded_statuses) - 1,
    }


@pytest.mark.parametrize(
    ("option", "value"),
    [
        *(("n", value) for value in (0, 100_001, 2.5, "3", True, None)),
        *(("offset", value) for value in (-1, 99_991)),
        *(("where", value) for value in ("brand", [5], ["a=b"] * 101)),
        *(("boost", value) for value in ("a=b", "a=b:0", "a=b:-1", "a=b:nan", "a=b:1e9", "a:2")),
        *(("max_per", value) for value in ("brand", "brand=0", "=2", "brand=1.5", {"brand": -1})),
        *(("exclude_events", value) for value in (":28d", "emailed:28", "emailed:soon")),
        *(("exclude", value) for value in ([1.5], range(10**12))),
        ("fields", "a," * 101),
        ("repeats", 1),
        ("model", 7),
    ],
    ids=lambda value: str(value)[:20],
)
def test_invalid_option_is_named_in_error(option, value):
    with pytest.raises(UsageError, match=rf"^{option}\b") as raised:
        RecommendationRequest.parse(**{option: value})
    assert raised.value.field == option


def test_rule_value_may_contain_separator_characters():
    rules = RecommendationRequest.parse(
        boost="opens=10:30:1.5", exclude_events="Emailed:2024-05-01T10:30"
    ).rules
    assert (rules.boost[0].condition.values, rules.boost[0].factor) == (("10:30",), 1.5)
    assert (rules.exclude_events[0].type, rules.exclude_events[0].get_start_time(0)) == (
        "emailed",
        1_714_559_400_000,
    )
    assert RecommendationRequest.parse(fields=["title, price", "because", "title"]).fields == (
        "title",
        "price",
        "because",
    )
    with pytest.raises(UsageError, match=r"^items: Expected at most 100,000"):
        RequestSubject.from_arguments(items=range(100_001))
