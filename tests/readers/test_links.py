import networkx as nx
import pytest

from graphrec.errors import GraphRecError, UsageError


def test_valid_links_are_read_and_invalid_rows_rejected(parse_links):
    table = parse_links("src,dst,relation,weight\n007,B,part,2\nB,B,,\nC,,x,1\nC,D,x,0\nC,D,x,heavy\n")
    assert table.rows.rows() == [("007", "B", "part", 2.0), ("B", "B", "link", 1.0)]
    assert (table.ends, table.directed, table.read_summary.row_count) == (("item", "item"), False, 5)
    assert table.read_summary.rejects.collect()["line"].to_list() == [4, 5, 6]


@pytest.mark.parametrize(
    ("header", "options", "ends", "directed", "expected_pair"),
    [
        ("userID,friendID", {}, ("user", "user"), False, ("1", "2")),
        ("trustee,truster", {}, ("user", "user"), True, ("2", "1")),
        ("truster,trustee", {"directed": False}, ("user", "user"), False, ("1", "2")),
        ("tag_id,movieId", {"ends": "item,tag"}, ("item", "tag"), False, ("2", "1")),
        ("from,to", {"ends": "city,user"}, ("user", "city"), False, ("2", "1")),
        ("head,tail", {"ends": "entity,entity", "directed": True}, ("entity", "entity"), True, ("1", "2")),
    ],
)
def test_ends_and_direction_are_inferred_from_header_and_options(
    parse_links, header, options, ends, directed, expected_pair
):
    table = parse_links(f"{header}\n1,2\n", **options)
    assert (table.ends, table.directed, table.rows.row(0)[:2]) == (ends, directed, expected_pair)


def test_event_file_is_not_accepted_as_links(parse_links):
    with pytest.raises(GraphRecError, match="no to column"):
        parse_links("user,item\n1,2\n")
    with pytest.raises(UsageError, match="Load it as events"):
        parse_links("user,item\n1,2\n", column={"to": "item"})


def test_adjacency_list_is_expanded_to_links(parse_links):
    assert parse_links("A B C\n", names="from,to*").rows.select("from", "to").rows() == [
        ("A", "B"),
        ("A", "C"),
    ]


@pytest.mark.parametrize("graph_class", [nx.Graph, nx.DiGraph, nx.MultiDiGraph])
def test_networkx_graph_is_read_as_links(parse_links, graph_class):
    graph = graph_class([(1, "b", {"weight": 0.5, "kind": "near"}), ("b", 3, {})])
    table = parse_links(graph)
    assert table.rows.rows() == [("1", "b", "near", 0.5), ("b", "3", "link", 1.0)]
    assert table.directed == graph.is_directed()
