"""Run printed Cypher queries in the real Neo4j Browser, driven by Chromium."""

import json
import shutil
from urllib.parse import urlsplit

import polars as pl
import pytest
from click.testing import CliRunner
from playwright.sync_api import expect, sync_playwright

from graphrec import GraphRec
from graphrec.cli import main
from tests import datasets

CHROMIUM_EXECUTABLES = ("chromium", "chromium-browser", "google-chrome")
TITLES = ["Alpha", "Beta", "Gamma", "Delta"]
TIMEOUT_MILLISECONDS = 120_000
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def run_cli(*arguments):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture(scope="module")
def network_requests():
    """Every HTTP request and WebSocket that the page has attempted."""
    return []


@pytest.fixture(scope="module")
def page(workspace, clear_graph, network_requests):
    """A Neo4j Browser page at the URL from `graphrec db browser`, logged in to a small graph."""
    executable = next(filter(None, map(shutil.which, CHROMIUM_EXECUTABLES)), None)
    assert executable, (
        f"This test needs one of {', '.join(CHROMIUM_EXECUTABLES)} on PATH. On Debian: apt-get install chromium."
    )
    clear_graph()
    with GraphRec(home=workspace.home) as g:
        g.ingest(
            pl.DataFrame(datasets.build_event_rows(datasets.NESTED_HISTORIES)),
            items=pl.DataFrame({"item": [*"ABCD"], "title": TITLES}),
        )
    browser_url = json.loads(run_cli("db", "browser", "--no-open", "--json"))["browser"]
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=executable, args=CHROMIUM_FLAGS) as browser,
    ):
        page = browser.new_page(viewport={"width": 1300, "height": 1100})
        page.set_default_timeout(TIMEOUT_MILLISECONDS)
        page.on("request", lambda request: network_requests.append(request))
        page.on("websocket", lambda socket: network_requests.append(socket))
        page.goto(browser_url)
        for field, text in zip(("username", "password"), workspace.auth, strict=True):
            page.get_by_test_id(field).fill(text)
        page.get_by_test_id("connect").click()
        page.get_by_text("You are connected").wait_for()
        yield page


def run_printed_query(page, *arguments):
    """Paste the output of `graphrec cypher --print` into the editor, run it, and return the result frame."""
    frames = page.get_by_test_id("frame")
    frame_count = frames.count()
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.evaluate("text => navigator.clipboard.writeText(text)", run_cli("cypher", *arguments, "--print"))
    page.get_by_test_id("activeEditor").locator(".view-lines").click()
    page.keyboard.press("ControlOrMeta+V")
    expect(page.get_by_test_id("activeEditor")).to_contain_text("RETURN", timeout=TIMEOUT_MILLISECONDS)
    page.get_by_test_id("editor-Run").click()
    expect(frames).not_to_have_count(frame_count, timeout=TIMEOUT_MILLISECONDS)
    return frames.first


def read_result_rows(frame):
    frame.locator("tbody tr").first.wait_for()
    return [row.locator("td").all_inner_texts() for row in frame.locator("tbody tr").all()]


def test_printed_swing_query_returns_expected_rows(page):
    rows = read_result_rows(run_printed_query(page, "swing", "--param", "item=A"))
    assert [(json.loads(row[-4]), json.loads(row[-3]), float(row[-2])) for row in rows] == [
        ("B", "Beta", pytest.approx(0.326103, abs=1e-6)),
        ("C", "Gamma", pytest.approx(0.072169, abs=1e-6)),
    ]


def test_printed_metapath_query_returns_expected_rows(page):
    rows = read_result_rows(
        run_printed_query(page, "metapath", "--param", "item=A", "--param", "measure=count")
    )
    assert [(json.loads(row[-4]), float(row[-2])) for row in rows] == [("B", 3), ("C", 2), ("D", 1)]


def test_neighborhood_query_renders_as_graph(page):
    frame = run_printed_query(page, "neighborhood", "--param", "item=A")
    expect(frame.locator("g.node")).to_have_count(
        7, timeout=TIMEOUT_MILLISECONDS
    )  # three users and four items
    expect(frame.locator("g.relationship")).to_have_count(9, timeout=TIMEOUT_MILLISECONDS)


def test_all_requests_go_to_loopback(page, network_requests):
    # Chromium also reports what the page's security policy stopped before it was sent.
    sent_urls = [
        urlsplit(request.url) for request in network_requests if getattr(request, "failure", None) != "csp"
    ]
    assert {(url.scheme, url.hostname) for url in sent_urls if url.hostname} == {
        ("http", "127.0.0.1"),
        ("ws", "127.0.0.1"),
    }
