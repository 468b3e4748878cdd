import numpy as np
import pytest

from graphrec.data import walk_graphs
from graphrec.data.dataset import Dataset
from graphrec.errors import GraphRecError

HOUR = 3_600_000
# One user: A, A, B and a passed D in one session, then C and A on the next day.
TWO_SESSION_DATA = Dataset.from_columns(
    ["u"] * 6,
    list("AABDCA"),
    time=[0, 1, 2, 3, 24 * HOUR, 24 * HOUR + 1],
    passed=[False, False, False, True, False, False],
)


def get_edge_weights(data, kind, directed=True):
    matrix = walk_graphs.build_graph(data, kind, HOUR, directed).edges.tocoo()
    return {(int(a), int(b)): float(w) for a, b, w in zip(*matrix.coords, matrix.data, strict=True)}


def test_session_graph_connects_consecutive_items_within_session():
    assert get_edge_weights(TWO_SESSION_DATA, "sessions") == {(0, 1): 1, (2, 0): 1}
    assert get_edge_weights(TWO_SESSION_DATA, "sessions", directed=False) == {
        (0, 1): 1,
        (1, 0): 1,
        (2, 0): 1,
        (0, 2): 1,
    }


def test_history_graph_connects_items_across_sessions():
    assert get_edge_weights(TWO_SESSION_DATA, "histories") == {(0, 1): 1, (1, 2): 1, (2, 0): 1}


def test_transitions_sum_over_users_and_keep_input_order_for_equal_times():
    data = Dataset.from_columns(list("uuuvv"), list("CABCA"), time=[5] * 5)
    assert get_edge_weights(data, "sessions") == {(2, 0): 2, (0, 1): 1}


def test_user_item_graph_separates_equal_ids_and_deduplicates_edges():
    data = Dataset.from_columns(["1", "1", "1"], ["1", "1", "2"])
    assert get_edge_weights(data, "user-item") == {(0, 2): 1, (1, 2): 1, (2, 0): 1, (2, 1): 1}
    assert walk_graphs.build_graph(data, "user-item", HOUR, False).first_user_node == 2


def test_link_graph_keeps_direction_and_drops_zero_weights():
    links = [("A", "B", "", 2, True), ("B", ("genre", "x"), "", 1, False), ("A", "C", "", 0, False)]
    data = Dataset.from_columns(links=links, follows=[("u", "v", 3)])
    assert get_edge_weights(data, "links") == {(0, 1): 2, (1, 3): 1, (3, 1): 1, (4, 5): 3}


@pytest.mark.parametrize("weight", [-1, np.nan, np.inf])
def test_negative_or_non_finite_weight_is_rejected(weight):
    with pytest.raises(GraphRecError, match="weights"):
        get_edge_weights(Dataset.from_columns(links=[("A", "B", "", weight, True)]), "links")
