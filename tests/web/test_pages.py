"""The pages and the report, in Chromium."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from graphrec import GraphRec
from tests import datasets
from tests.cli.test_commands import run_command, run_json_command
from tests.test_browser import CHROMIUM_EXECUTABLES, CHROMIUM_FLAGS, TIMEOUT_MILLISECONDS

MARKUP_ID = """<img src=x onerror="alert(1)"> </script></template> {{7*7}} a/b?c&d#e 'é'"""
USER, CITY = f"user {MARKUP_ID}", "<i>city</i>"
PAGES = ("", "find", "map", "evaluation", "versions", "docs")

expect.set_options(timeout=TIMEOUT_MILLISECONDS)


@pytest.fixture(scope="module")
def browser():
    executable = next(filter(None, map(shutil.which, CHROMIUM_EXECUTABLES)))
    with (
        sync_playwright() as driver,
        driver.chromium.launch(executable_path=executable, args=CHROMIUM_FLAGS) as browser,
    ):
        yield browser


@pytest.fixture
def page(browser, http):
    """A page on which any script error, blocked resource or external request fails the test."""
    problems, base_url = [], str(http.base_url)
    with browser.new_context(base_url=base_url, viewport={"width": 1280, "height": 900}) as context:
        page = context.new_page()
        page.set_default_timeout(TIMEOUT_MILLISECONDS)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: problems.append(dialog.message))
        page.on(
            "console", lambda message: "Content Security" in message.text and problems.append(message.text)
        )
        page.on(
            "request",
            lambda request: request.url.startswith((base_url, "file:")) or problems.append(request.url),
        )
        yield page
    assert problems == []


def test_empty_pages_suggest_a_command(clear_graph, page):
    clear_graph()
    for name, command in zip(PAGES, ("ingest", "ingest", "train eges", "evaluate", "train"), strict=False):
        assert page.goto(f"/{name}").ok
        expect(page.locator(".empty pre")).to_contain_text(f"graphrec {command}")
    assert page.goto("/user?id=nobody").status == 404
    expect(page.locator(".empty")).to_contain_text("no user 'nobody'")


def test_untimed_events_without_models_have_lists_and_report(g, page, tmp_path):
    g.ingest(
        [
            [
                {"user": user, "item": item}
                for user, items in datasets.NESTED_HISTORIES.items()
                for item in items
            ]
        ]
    )
    page.goto("/")
    expect(page.locator("main")).to_contain_text("The events have no times")
    page.goto("/user?id=u1")
    expect(page.locator("[data-model=swing] .score")).to_have_text(["0.144", "fallback"])
    assert g.report(tmp_path / "bare.html")["map"] is None


@pytest.fixture(scope="module")
def trained_client(workspace, clear_graph):
    """A client with trained models on planted clusters. One user, one item and one city have markup in their names."""
    clear_graph()
    clubs, markup_ids = datasets.PlantedClusters(), {"u0-0": USER, "i0-0": MARKUP_ID}
    items = [row | {"title": f"Thing {row['item']}"} for row in clubs.items.to_dicts()]
    items[0] |= {"item": MARKUP_ID, "title": f"Odd {MARKUP_ID}", "city": CITY}
    events = clubs.events.drop("passed")
    events = events.with_columns(events["user"].replace(markup_ids), events["item"].replace(markup_ids))
    with GraphRec(home=workspace.home) as g:
        g.ingest(events, items=items)
        g.train("swing", "item2vec", seed=1)
        g.train("swing", neighbors=5)
        g.track(USER, "i0-1")
        yield g


def fits_viewport(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_keyboard_navigation_from_search_to_explanation(trained_client, page):
    page.goto("/")
    expect(page.locator(".tiles b")).to_have_text(["721", "120", "48", "7"])
    page.keyboard.press("/")
    page.keyboard.type("USER <img")
    page.keyboard.press("Enter")
    page.wait_for_url("**/find?*")
    for key in ("Tab", "Enter", "Tab", "Enter"):  # to the skip link, past the header, to the first result
        page.keyboard.press(key)
    expect(page.locator("h1")).to_have_text(USER)
    page.wait_for_load_state()
    expect(page.locator(".history .name a").first).to_have_text("Thing i0-1")
    for model in ("swing", "item2vec", "popular"):
        rows = trained_client.recommend(USER, model=model, fields="title")
        displayed_names = page.locator(f"[data-model={model}] .name")
        expect(displayed_names).to_contain_text([row.fields["title"] for row in rows])

    first_row = page.locator("[data-model=swing] .row").first
    first_row.focus()
    page.keyboard.press("Enter")
    explanation = trained_client.explain(
        USER, trained_client.recommend(USER, model="swing")[0].item, model="swing"
    )
    expect(page.locator("dialog")).to_contain_text(explanation["message"])
    assert sorted(page.locator("dialog .node span").all_inner_texts()) == sorted(
        node["label"] for node in explanation["graph"]["nodes"]
    )
    assert page.locator("dialog .paths path").count() == len(explanation["graph"]["edges"]) > 0
    *contributions, total = map(float, page.locator("dialog .sum .number").all_inner_texts())
    assert (
        sum(contributions) == pytest.approx(total, rel=0.01) == pytest.approx(explanation["score"], rel=0.01)
    )
    page.keyboard.press("Escape")
    expect(first_row).to_be_focused()


def test_rules_apply_to_lists_and_why_not_dialog(trained_client, page):
    page.goto("/user?id=u1-1&model=item2vec&model=eges")
    expect(page.locator("[data-model=eges] .error")).to_contain_text("not trained")
    page.get_by_label("Where").fill(f"city={CITY}")
    page.get_by_role("button", name="Apply").click()
    expect(page.locator("[data-model] .name")).to_have_count(1)
    page.wait_for_load_state()
    page.get_by_label("Missing an item?").fill("thing i3-11")
    page.get_by_role("button", name="Why not?").click()
    expect(page.locator("dialog .badge")).to_have_text("filtered")
    page.keyboard.press("Escape")
    page.locator("[data-model] .row").click()
    page.locator("dialog h2").get_by_text("Odd <img").click()
    expect(page.locator("h1")).to_have_text(f"Odd {MARKUP_ID}")
    expect(page.locator(".facts")).to_contain_text(CITY)


def test_map_supports_coloring_search_and_panning(trained_client, page):
    page.goto("/map")
    expect(page.locator("#map-points circle")).to_have_count(48)
    expect(page.locator("#map-legend button")).to_have_text([CITY, "city0", "city1", "city2", "city3"])
    page.get_by_label("Colour by").select_option("size")
    page.get_by_role("button", name="small").click()
    expect(page.locator("#map-points .faded")).to_have_count(24)
    point = page.locator("#map-points circle[cx]").first
    initial_x = point.get_attribute("cx")
    page.locator("#map-points").press("ArrowLeft")
    assert float(point.get_attribute("cx")) > float(initial_x)
    page.get_by_label("Find on the map").fill("ODD onerror")
    expect(page.locator("#map-points .found")).to_have_count(1)
    page.locator("#map-found a").focus()
    expect(page.locator("#map-tip b")).to_have_text(f"Odd {MARKUP_ID}")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text(f"Odd {MARKUP_ID}")


def test_evaluations_and_versions_are_charted(trained_client, page):
    results = trained_client.evaluate("swing", split="last")
    page.goto("/evaluation")
    chart = page.locator("figure", has_text="ndcg@10")
    expect(chart.locator("th")).to_have_text(["popular", "swing"])
    displayed_values = [float(text) for text in chart.locator(".number").all_inner_texts()]
    assert displayed_values == pytest.approx([row["ndcg@10"] for row in results], rel=0.01)
    page.goto("/versions")
    swing = page.locator(".version", has_text="swing")
    expect(swing.locator(".badge")).to_have_text(["live", "previous"])
    expect(swing.locator(".bars .number")).to_have_text("50%")  # five of the ten nearest are left
    expect(swing).to_contain_text(re.compile(r"1 event came after.*neighbors went from \d+ to 5", re.S))


def test_pages_fit_phone_viewport(trained_client, page):
    page.set_viewport_size({"width": 360, "height": 700})
    for name in (*PAGES, "find?q=img", "user?id=u0-1", "item?id=i0-1", "why?user=u0-1&item=Odd"):
        assert page.goto(f"/{name}").ok
        assert fits_viewport(page), name


def test_cross_origin_page_cannot_read_or_write(trained_client, http, browser, server_factory):
    fetch_script = """async site => {
        const body = '[{"user": "intruder", "item": "i0-1"}]';
        const json = {"content-type": "application/json"};
        const outcomes = await Promise.allSettled([
            fetch(`${site}/recommend?user=u0-1`).then(answer => answer.text()),
            fetch(`${site}/events`, {method: "POST", body, headers: json}),
            fetch(`${site}/events`, {method: "POST", body, mode: "no-cors"}),
            fetch(`${site}/events`, {method: "POST", body: new Blob([body]), mode: "no-cors"}),
        ]);
        return outcomes.map(outcome => outcome.status);
    }"""
    # Another port is another origin.
    with server_factory() as other_http, browser.new_context(bypass_csp=True) as context:
        page = context.new_page()
        page.goto(f"{other_http.base_url}/docs", timeout=TIMEOUT_MILLISECONDS)
        assert page.evaluate(fetch_script, str(http.base_url)) == ["rejected"] * 4
    assert trained_client.cypher("MATCH (u:User {id: 'intruder'}) RETURN u") == []
    assert 'method="POST",route="other",status="403"} 2' in http.get("/metrics").text


def test_report_is_self_contained_and_omits_user_ids(trained_client, page, tmp_path):
    path = tmp_path / "report.html"
    assert run_json_command(f"report {path} --examples --model swing --model item2vec")["user_ids"] is False
    assert not re.search(r"\bu\d-\d|user &lt;img|user \\u003cimg", path.read_text("utf-8"))
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(path.as_uri())
    expect(page.locator("h1")).to_have_text(["Overview", "Lists", "Map", "Evaluation", "Versions"])
    expect(page.locator("#map-points circle")).to_have_count(48)
    assert fits_viewport(page)
    assert page.locator("a:not([href^='#'])").count() == 0
    page.locator("[data-model=item2vec] .row").first.click()
    expect(page.locator("dialog .node.item")).to_be_visible()
    expect(page.locator("dialog figcaption")).to_contain_text("context")
    assert requested_urls == [path.as_uri()]

    trained_client.report(path, users=[USER], models="swing")
    page.reload()
    expect(page.locator(".example > .heading h2")).to_have_text(USER)


@pytest.mark.parametrize(
    ("arguments", "exit_code", "message"),
    [("r.pdf", 2, "must end in .html"), ("--model swung", 2, "'swing'"), ("--user nobody", 1, "no user")],
)
def test_invalid_report_arguments_print_error_and_write_no_file(
    trained_client, tmp_path, monkeypatch, arguments, exit_code, message
):
    monkeypatch.chdir(tmp_path)
    assert message in run_command(f"report {arguments}", exit_code).stderr.splitlines()[-1]
    assert list(tmp_path.iterdir()) == []
