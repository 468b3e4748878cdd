"""The request model that the client, the command line and HTTP share."""

import pickle

import numpy as np
import pytest

from graphrec.errors import UsageError
from graphrec.recommend.request import ListOptions, RecommendationRequest
from graphrec.web import schemas

RULE_OPTIONS = {
    "where": ["price<20"],
    "exclude": [" A"],
    "boost": ["brand=x:2"],
    "max_per": ["brand=1"],
    "fields": ["title, price"],
    "exclude_events": ["Emailed:28d"],
}


def test_keyword_options_match_model_fields():
    assert ListOptions.__optional_keys__ == {*RecommendationRequest.model_fields, "request"}


@pytest.mark.parametrize(
    ("http_model", "repeats_key"),
    [(schemas.RecommendQuery, "repeat_type"), (schemas.RecommendBody, "repeats")],
)
def test_http_request_is_parsed_like_client_options_and_not_validated_again(http_model, repeats_key):
    expected = RecommendationRequest.parse(model=" swing", repeats="View", **RULE_OPTIONS)
    request = http_model.model_validate({"model": " swing", repeats_key: ["View"], **RULE_OPTIONS})
    assert (request.model, request.fields, request.rules) == ("swing", ("title", "price"), expected.rules)
    assert RecommendationRequest.parse(request=request) is request


def test_validated_request_cannot_be_combined_with_options():
    with pytest.raises(UsageError) as raised:
        RecommendationRequest.parse(request=RecommendationRequest(), n=3)
    assert raised.value.field == "request"


def test_options_accept_numpy_integers_iterators_and_none():
    request = RecommendationRequest.parse(n=np.int64(3), exclude=iter([7, 8.0]), where=None, strict=None)
    assert (request.n, request.rules.exclude, request.rules.where, request.strict) == (
        3,
        ("7", "8"),
        (),
        False,
    )
    assert type(request.n) is int


def test_request_can_be_pickled_for_spark_executors():
    request = RecommendationRequest.parse(**RULE_OPTIONS)
    assert pickle.loads(pickle.dumps(request)).rules == request.rules
