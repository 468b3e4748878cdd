"""The live and the file encoder of a pair's lists give the same properties."""

import polars as pl
import pytest
from numpy.testing import assert_equal

from graphrec.store.pair_encoding import STORED_LIST_PROPERTIES, build_lists, split_lists
from graphrec.store.write.event_log import group_into_pairs

COMPLETE_EVENT = {
    "time": 5,
    "type": "buy",
    "value": 2.0,
    "session": "s",
    "dwell": 1.5,
    "event_id": "e",
    "file": 3,
}


@pytest.mark.parametrize(
    "events",
    [[{}], [COMPLETE_EVENT], [COMPLETE_EVENT, {}], [{"time": 9}, {"time": 7, "type": "view"}]],
    ids=["empty", "complete", "padded", "partial"],
)
def test_live_and_file_encoders_agree(events):
    numbered_events = [event | {"order": order} for order, event in enumerate(events)]
    schema = {field: type(COMPLETE_EVENT[field]) for field in STORED_LIST_PROPERTIES} | {"order": int}
    frame = pl.DataFrame(numbered_events, schema).with_columns(
        user=pl.lit("u"), item=pl.lit("i"), passed=False
    )
    [properties] = group_into_pairs(frame).drop("user", "item", "passed").to_dicts()
    assert_equal(properties, build_lists(events) | {"order": list(range(len(events))), "count": len(events)})
    assert split_lists(properties) == numbered_events
