"""The model analysis commands, against a real Neo4j."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from graphrec import GraphRec
from graphrec.models.embedding.vectors import normalize_rows
from tests import datasets
from tests.cli.test_commands import run_command, run_json_command
from tests.test_browser import CHROMIUM_EXECUTABLES, CHROMIUM_FLAGS

HTML_TITLE = '<b>Bold</b> </script> <a href="x">& more</a>'


@pytest.fixture(scope="module")
def g(workspace, clear_graph):
    """The planted clusters, with a wrong city on item i0-0, and one item that has no events."""
    clear_graph()
    planted_clusters = datasets.PlantedClusters()
    items = [row | {"title": HTML_TITLE} for row in planted_clusters.items.to_dicts()]
    items[0]["city"] = "<i>city9</i>"
    with GraphRec(home=workspace.home) as g:
        g.ingest(planted_clusters.events.drop("passed"), items=items)
        g.train("item2vec", "eges", seed=1)
        g.ingest(items=[{"item": "new", "city": "city2", "size": "small"}])
        yield g


def test_analogy_ranks_by_cosine_to_a_minus_b_plus_c(g):
    vectors = g.vectors("item2vec")
    a, b, c = normalize_rows(np.array([vectors[item] for item in ("i0-1", "i0-2", "i3-1")]))
    cosines = dict(
        zip(vectors.ids, normalize_rows(vectors.matrix) @ normalize_rows((a - b + c)[None])[0], strict=True)
    )
    rows = run_json_command("analogy i0-1 i0-2 i3-1 --model item2vec -n 100 --exclude i3-2")["items"]
    expected = sorted(cosines.keys() - {"i0-1", "i0-2", "i3-1", "i3-2"}, key=lambda item: -cosines[item])
    assert [row["item"] for row in rows] == expected
    assert rows[0]["score"] == pytest.approx(cosines[expected[0]], abs=1e-6)
    assert {row.item[:2] for row in g.analogy("i0-1", "i0-2", "i3-1", "item2vec", where="city=@")} == {"i3"}


def test_audience_scores_signed_in_users_by_similarity_times_event_count(g):
    nearest = g.similar("i1-1", model="item2vec", n=1)[0]
    for user in ("fan", "fan", "owner", "critic", "viewer"):
        g.track(user, nearest.item)
    g.track(None, nearest.item, session="a guest")
    g.track("owner", "i1-1")
    g.track("critic", "i1-1", type="dislike")
    g.track("viewer", "i1-1", type="impression")
    users = run_json_command("audience i1-1 --model item2vec --neighbors 1")["users"]
    assert users[0] == {"user": "fan", "score": pytest.approx(2 * nearest.score), "items": 1}
    assert {row["user"] for row in users if not row["user"].startswith("u1-")} == {"fan", "viewer"}
    assert "owner" in {
        row["user"] for row in g.audience("i1-1", "item2vec", neighbors=1, repeats=True)["users"]
    }
    assert {row["user"][:2] for row in g.audience("i2-1", "swing", n=5)["users"]} == {"u2"}


def test_weights_sum_to_one_and_cold_item_has_only_attribute_weights(g):
    parts = run_json_command("weights i2-1 --model eges")["parts"]
    assert {(p["kind"], p["value"]) for p in parts} == {
        ("item", "i2-1"),
        ("city", "city2"),
        ("size", "small"),
    }
    assert sum(part["weight"] for part in parts) == pytest.approx(1)
    assert [(p["kind"], p["weight"]) for p in g.weights("new", "eges")["parts"]] == [
        ("city", 0.5),
        ("size", 0.5),
    ]


def test_mislabeled_item_is_detected_and_lowers_consistency(g):
    [row] = run_json_command("mislabels city --model item2vec")["items"]
    assert (row["item"], row["labels"], row["voted"], row["votes"]) == ("i0-0", ["<i>city9</i>"], "city0", 8)
    assert "1 of the 48 labeled items" in run_command("mislabels city --model item2vec").stderr
    groups = run_json_command("consistency city --model item2vec")["groups"]
    assert groups[0] == {"group": "all", "items": 48, "consistency": pytest.approx(47 / 48)}
    assert "may have learned from city" in run_command("consistency city --model eges").stderr


def test_map_is_self_contained_and_escapes_html(g, tmp_path):
    path = tmp_path / "map.html"
    assert run_json_command(f"map {path} --color city --model item2vec -n 41")["items"] == 41
    with sync_playwright() as playwright:
        executable = next(filter(None, map(shutil.which, CHROMIUM_EXECUTABLES)))
        page, requests = (
            playwright.chromium.launch(executable_path=executable, args=CHROMIUM_FLAGS).new_page(),
            [],
        )
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        legend = page.locator("#map-legend button")
        assert legend.all_text_contents() == ["<i>city9</i>", "city0", "city1", "city2", "city3"]
        assert page.locator("#map-points circle").count() == 41
        page.locator("#map-search").fill("i0-0")
        page.locator("#map-found button").click()
        assert page.locator("#map-tip b").text_content() == HTML_TITLE
    assert requests == [path.as_uri()]
    assert g.map(path, model="item2vec")["items"] == 48


@pytest.mark.parametrize(
    ("command_line", "expected_exit_code", "message"),
    [
        ("analogy i0-1 i0-2 i0-3", 2, "Choose from: eges, item2vec"),
        ("analogy i0-1 i0-2 new --model item2vec", 1, "has no item2vec vector"),
        ("audience nothing", 1, "Unknown item"),
        ("audience new --model item2vec", 1, "has no item similar to"),
        ("audience i0-1 -n 0", 2, "n must be an integer from 1"),
        ("weights i0-1 --model item2vec", 2, "has no attribute weights"),
        ("mislabels cty --model item2vec", 2, "Did you mean 'city'"),
        ("map map.png --model item2vec", 2, "must end in .html"),
    ],
)
def test_invalid_arguments_print_one_line_error(g, command_line, expected_exit_code, message):
    [error] = run_command(command_line, expected_exit_code).stderr.splitlines()
    assert message in error
