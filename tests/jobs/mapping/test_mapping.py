"""Syncing a user's own graph, and writing results back to it."""

import json
import random
import shlex

import pytest
from click.testing import CliRunner

from graphrec.cli import main
from graphrec.errors import GraphRecError, NotFoundError, UsageError
from graphrec.jobs.pipeline.project import read_project
from graphrec.store.mapping import source_reader
from graphrec.store.mapping.pattern import Hop, NodePattern, PathPattern, parse_patterns
from tests.datasets import REPOSITORY_ROOT
from tests.graphs import read_ordered_events
from tests.manual import PageRunner, iter_page_steps

BOUGHT = "(:Customer)-[:BOUGHT]->(:Product)"
RESOLVED_BOUGHT = "(:Customer {id})-[:BOUGHT]->(:Product {sku})"

CREATE_SHOP = """
    CREATE (:Category {name: 'Tea'}), (:Category {name: 'Coffee'})
    WITH 1 AS done UNWIND range(0, 7) AS n
    MATCH (category:Category {name: ['Tea', 'Coffee'][n % 2]})
    CREATE (:Product {sku: 'p' + n, name: 'Product ' + n, stock: 5})-[:IN_CATEGORY]->(category)
    CREATE (:Customer {id: n, email: n + '@example.com'})
    WITH count(*) AS done MATCH (c:Customer), (p:Product) WHERE (c.id + toInteger(right(p.sku, 1))) % 8 < 3
    CREATE (c)-[:BOUGHT {at: localdatetime('2024-01-01') + duration({days: c.id}), quantity: 2}]->(p)"""
ADD_PURCHASE = """
    MATCH (c:Customer {id: 0}), (p:Product {sku: 'p5'})
    CREATE (c)-[:BOUGHT {at: localdatetime($time), quantity: 1}]->(p)"""


@pytest.fixture
def shop(connection):
    """A database that holds only the user's graph: 8 customers, 8 products and 24 purchases."""
    connection.store.write(CREATE_SHOP)
    return connection.store


def read_source_graph(store):
    query = """
        MATCH (n:Customer|Product|Category) WITH n ORDER BY elementId(n)
        RETURN labels(n), properties(n), COLLECT {
            MATCH (n)-[r]->(m) WHERE NOT type(r) STARTS WITH 'GRAPHREC_'
            RETURN [type(r), properties(r), elementId(m)] ORDER BY elementId(r)
        }"""
    return store.read(query)


def run_command(*arguments):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_formatted_patterns_parse_to_themselves():
    generator = random.Random(0)

    def create_name():
        return "".join(generator.choices("ab `)]|:{}$'é", k=generator.randint(1, 5)))

    for _ in range(300):
        hops = tuple(Hop(create_name(), generator.random() < 0.5) for _ in range(generator.randint(1, 3)))
        nodes = tuple(NodePattern(create_name(), generator.choice([None, create_name()])) for _ in [0, *hops])
        pattern = PathPattern(nodes, hops)
        assert parse_patterns(pattern.format()) == [pattern]


@pytest.mark.parametrize("text", ["", "(:A)", "(:A)-[:R]-(:B)", "(:A)-[:R]->", "(:A)-[:R]->(:B) DELETE n0"])
def test_invalid_pattern_is_rejected(text):
    with pytest.raises(UsageError, match="Cannot parse the pattern"):
        parse_patterns(text)


def test_status_and_train_print_a_command_that_maps_the_graph(shop, g):
    command = g.status()["sync_command"]
    assert shlex.split(command) == ["graphrec", "sync", BOUGHT]
    assert command in run_command("status")
    with pytest.raises(GraphRecError) as error:
        g.train("swing")
    assert command in str(error.value)
    assert "time=at" in run_command(*shlex.split(command)[1:])
    status = g.status()
    assert (status["events"], status["mappings"], status["sync_command"]) == (24, [RESOLVED_BOUGHT], None)
    assert {event[4:6] for event in read_ordered_events(shop)} == {("bought", 2.0)}
    teas = g.recommend("new user", model="popular", where=["in_category=Tea"], fields=["title"])
    assert {row.item for row in teas} == {"p0", "p2", "p4", "p6"}
    assert shop.read("MATCH (u:User) WHERE u.email IS NOT NULL RETURN u") == []


def test_graph_with_reserved_labels_is_mapped_from_outside(connection, g):
    connection.store.write("CREATE (:User {userId: 1})-[:RATED {rating: 4}]->(:Movie {movieId: 1})")
    command = g.status()["sync_command"]
    assert command.endswith(
        """NEO4J_URI= && graphrec sync '(:User)-[:RATED]->(:Movie)' --from "$SOURCE_URI\""""
    )
    with pytest.raises(GraphRecError, match="User"):
        g.sync("(:User)-[:RATED]->(:Movie)")
    assert connection.store.read("MATCH (n) RETURN count(n)")[0][0] == 2


def test_sync_reads_from_the_watermark_and_finds_backdated_events(shop, g, monkeypatch):
    monkeypatch.setattr(source_reader, "OVERLAP_EVENT_COUNT", 2)

    def sync_counts():
        report = g.sync().events[RESOLVED_BOUGHT]
        return report.read, report.stored

    g.sync(BOUGHT)
    assert sync_counts() == (3, 0)
    shop.write(ADD_PURCHASE, time="2024-02-01")
    assert sync_counts() == (4, 1)
    shop.write(ADD_PURCHASE, time="2023-01-01")
    assert sync_counts() == (26, 1)
    g.forget(0)
    assert g.sync(full=True).events[RESOLVED_BOUGHT].stored == 0


def test_untimed_relationships_count_once_each(shop, g):
    shop.write("MATCH ()-[r:BOUGHT]->() SET r = {}")
    g.sync(BOUGHT)
    shop.write("MATCH (c)-[:BOUGHT]->(p) CREATE (c)-[:BOUGHT]->(p), (c)-[:BOUGHT]->(p)")
    assert [g.sync().events[RESOLVED_BOUGHT].stored for _ in range(2)] == [48, 0]


def test_sync_applies_catalog_changes(shop, g):
    def list_items(*conditions):
        return {row.item for row in g.recommend("new user", model="popular", where=conditions)}

    g.sync(BOUGHT)
    assert g.sync().items is None
    shop.write("MATCH (p:Product {sku: 'p0'}) SET p.stock = 0")
    shop.write("MATCH (p:Product {sku: 'p2'})-[r:IN_CATEGORY]->() DELETE r")
    shop.write("MATCH (p:Product {sku: 'p4'}) DETACH DELETE p")
    report = g.sync()
    assert (report.items.read, report.hidden) == (2, 1)
    assert list_items("stock>0", "in_category=Tea") == {"p6"}
    shop.write("CREATE (:Product {sku: 'p4', stock: 9})")
    g.sync()
    assert list_items("stock>5") == {"p4"}


def test_orders_become_sessions(connection, g):
    connection.store.write("""
        CREATE (c:Customer {customerID: 'ana'}), (a:Product {productID: 1}), (b:Product {productID: 2}),
            (c)-[:PLACED]->(o:Order {orderID: 7, customerID: 'ana', orderDate: date('2024-03-05')}),
            (o)-[:CONTAINS {quantity: 3}]->(a), (o)-[:CONTAINS {quantity: 1}]->(b)""")
    run_command(*shlex.split(g.status()["sync_command"])[1:])
    assert sorted(event[:7] for event in read_ordered_events(connection.store)) == [
        ("ana", "1", False, 1_709_596_800_000, "placed", 3.0, "7"),
        ("ana", "2", False, 1_709_596_800_000, "placed", 1.0, "7"),
    ]


def test_invalid_mappings_name_their_cause(shop, g):
    with pytest.raises(NotFoundError, match="Did you mean 'Product'"):
        g.sync("(:Customer)-[:BOUGHT]->(:Prodct)")
    with pytest.raises(NotFoundError, match="No path matches"):
        g.sync("(:Customer)<-[:BOUGHT]-(:Product)")
    shop.write("MATCH (p:Product) SET p.asin = 'B' + p.sku")
    with pytest.raises(UsageError, match="asin, sku are all unique"):
        g.sync(BOUGHT)
    g.sync(RESOLVED_BOUGHT)
    with pytest.raises(UsageError, match="other users or items"):
        g.sync("(:Customer)-[:BOUGHT]->(:Product {asin})")
    assert g.unmap(BOUGHT) == [RESOLVED_BOUGHT]
    with pytest.raises(NotFoundError, match="No graph is mapped"):
        g.sync()


def test_results_are_written_between_their_nodes_and_nothing_else_changes(shop, g, tmp_path):
    def read_list(match):
        return [row[0] for row in shop.read(f"MATCH {match}->(p:Product) RETURN p.sku ORDER BY r.rank")]

    recommended = "(:Customer {id: 1})-[r:GRAPHREC_RECOMMENDED]"
    initial_graph = read_source_graph(shop)
    project = tmp_path / "graphrec.toml"
    project.write_text(f'[[sources]]\ngraph = "{BOUGHT}"\n[models.item-cf]\n[write_back]\nn = 3\n')
    g.run_project(project)
    assert read_list(recommended) == [row.item for row in g.recommend(1, n=3)]
    assert read_list("(:Product {sku: 'p1'})-[r:GRAPHREC_SIMILAR]") == [
        row.item for row in g.similar("p1", n=3)
    ]
    assert json.loads(run_command("write-back", "-n", "2", "--json"))["recommended"] == 16
    assert len(read_list(recommended)) == 2
    g.forget(1)
    assert (read_list(recommended), len(read_list("()-[r:GRAPHREC_RECOMMENDED]"))) == ([], 14)
    g.remove_written_results()
    assert read_list("()-[r:GRAPHREC_RECOMMENDED|GRAPHREC_SIMILAR]") == []
    assert read_source_graph(shop) == initial_graph


def test_manual_page_runs(shop, g, tmp_path):
    shop.write("MATCH (c:Customer {id: 0}), (p:Product {sku: 'p5'}) CREATE (c)-[:VIEWED]->(p)")
    page = REPOSITORY_ROOT / "docs/existing-graph.md"
    with PageRunner() as runner:
        for language, step in iter_page_steps(page):
            runner.run_step(language, step.replace("graphrec train", "graphrec train swing"))
    assert shop.read("RETURN COUNT { (:Customer)-[:GRAPHREC_RECOMMENDED]->() }")[0][0] == 39
    project = tmp_path / "graphrec.toml"
    project.write_text(page.read_text("utf-8").partition("```toml")[2].partition("```")[0])
    assert read_project(project).write_back.n == 20
