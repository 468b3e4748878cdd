"""Run every command, Python example and query in the manual, on small simulated files with the documented names."""

import gzip
import lzma
from pathlib import Path

import polars as pl
import pytest

from graphrec import GraphRec
from graphrec.data.synthetic.shop import SyntheticShop
from graphrec.data.travel import Travel
from graphrec.evaluate import regression_check
from graphrec.jobs.views.embedding_map import build_map_view
from tests.datasets import REPOSITORY_ROOT
from tests.manual import PageRunner, find_inline_commands, iter_page_steps

# These pages are tested by test_contributing.py, test_mapping.py, test_recipes.py and the Spark tests.
SEPARATELY_TESTED_PAGES = ("contributing", "existing-graph", "recipes", "spark")
PAGES = [REPOSITORY_ROOT / "README.md", *sorted(set((REPOSITORY_ROOT / "docs").glob("*.md")))]
PAGES = [
    page
    for page in PAGES
    if page.stem not in SEPARATELY_TESTED_PAGES and (any(iter_page_steps(page)) or find_inline_commands(page))
]
PAGES.sort(key=lambda page: page.stem in ("ranking", "travel"))  # these load a second log
# The CLI and backup tests cover the demo and the commands that stop the server.
SKIPPED_STEP_PREFIXES = (
    "graphrec demo",
    *(f"graphrec db {verb}" for verb in ("stop", "reset", "backup", "restore")),
)
SKIPPED_STEP_PREFIXES += ("ranges = ",)
SPEEDUP_SUBSTITUTIONS = {"--budget 120": "--budget 1", "--trials 40": "--trials 3", "trials=40": "trials=3"}
SPEEDUP_SUBSTITUTIONS |= {
    f"train {name}": f"train {name} --set epochs=2" for name in ("sasrec", "narm", "nais", "din")
}
SPEEDUP_SUBSTITUTIONS["--budget 10m"] = "--budget 8"

# Concrete values for the placeholders in inline commands.
PLACEHOLDER_SUBSTITUTIONS = {
    "prune --before 365d": "prune --before 365d --dry-run",
    "db browser": "db browser --no-open",
    "--quiet COMMAND": "--quiet status",
    "explain --json": "explain u1 C --json",
    "tune --save": "tune swing --trials 1 --save",
    "tune MODEL": "tune swing --trials 1",
    "--set ...": "--set alpha=2",
    "--shown TYPE": "--shown book",
    "--booked TYPE": "--booked book",
    "hide ITEM...": "hide i41 i42",
    "forget USER": "forget leaver",
    "--guest SESSION": "--guest visit",
    " [--model M] [--json]": " --model bias-svd --json",
    "vectors FILE": "vectors vectors.txt",
    "--model node2vec": "--model of-users",  # another page trains that name on a graph with no users
    "graph FILE": "graph graph.graphml",
    "FILE.html": "map.html -n 60",
    "FILE": "table.csv",
    "A B C": "A C 1 --model eges",
    "weights ITEM": "weights A --model eges",
    "audience ITEM": "audience A --model eges",
    "KIND": "brand --model eges",
    "ITEM...": "A C",
    "ITEM": "A",
    "USER": "u1",
    "MODEL...": "swing",
    "MODEL": "swing",
    "NAME": "swing",
}
CODE_BLOCK_COMMANDS = [
    step.split()
    for page in (*PAGES, *(REPOSITORY_ROOT / "docs/tutorials").iterdir())
    for language, step in iter_page_steps(page)
    if language == "sh"
]

SHOP = SyntheticShop(1500)
ID_REPLACEMENTS = {"i20": "A", "i21": "C", "i22": "1", "i23": "007", "u20": "1"}
EVENTS = SHOP.generate_events().with_columns(
    pl.col("user", "item").replace(ID_REPLACEMENTS),
    pl.col("time").dt.offset_by("-1y"),
    stars=pl.int_range(1500) % 5 + 1,
)
ITEMS = SHOP.build_catalog().with_columns(
    pl.col("item").replace(ID_REPLACEMENTS),
    director="brand",
    genres=pl.col("category").replace("Tent", "Comedy"),
)


def iter_runnable_steps(page):
    """Yield the steps of `page`, and then its inline commands that are not a prefix of a code block's command."""
    yield from iter_page_steps(page)
    for command in find_inline_commands(page):
        if all(command.split() != block_words[: len(command.split())] for block_words in CODE_BLOCK_COMMANDS):
            yield "sh", apply_substitutions(command, PLACEHOLDER_SUBSTITUTIONS)


def apply_substitutions(step, substitutions):
    for old, new in substitutions.items():
        step = step.replace(old, new)
    return step


def run_page(page, substitutions):
    with PageRunner() as runner:
        for language, step in iter_runnable_steps(page):
            if not step.startswith(SKIPPED_STEP_PREFIXES):
                runner.run_step(language, apply_substitutions(step, substitutions))
        return runner.g.status()


def write_text_file(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    compress = {".gz": gzip.compress, ".xz": lzma.compress}.get(Path(path).suffix, bytes)
    Path(path).write_bytes(compress(text.encode()))


def build_invoice_csv(id_replacements):
    lines = EVENTS.join(ITEMS, "item").with_columns(pl.col("item", "user").replace(id_replacements))
    main_columns = {"InvoiceNo": "session", "StockCode": "item", "Description": "title", "Quantity": "stars"}
    extra_columns = {
        "InvoiceDate": "time",
        "UnitPrice": "price",
        "CustomerID": "user",
        "Country": pl.lit("Atlantis"),
    }
    return lines.select(**main_columns, **extra_columns).write_csv()


class TestPages:
    @pytest.fixture(scope="class")
    @classmethod
    def uri_substitutions(cls, workspace, clear_graph, tmp_path_factory):
        clear_graph()
        with pytest.MonkeyPatch.context() as patch, GraphRec() as g:
            patch.chdir(tmp_path_factory.mktemp("manual"))
            patch.setattr(Travel.__init__, "__defaults__", (200, 0))
            patch.setattr(build_map_view, "__defaults__", (60, None))  # t-SNE is most of a report's time
            patch.setattr(
                regression_check, "compare_versions", lambda *_: None
            )  # pages give one model different settings
            patch.setenv("OTHER_NEO4J_PASSWORD", workspace.auth[1])
            EVENTS.drop("stars").write_csv("events.csv")
            EVENTS.select("user", "item", "time", "stars").drop_nulls().write_csv("ratings.csv")
            ITEMS.write_csv("items.csv")
            write_text_file("sales.csv", build_invoice_csv({}))
            write_text_file("trust.csv", "from,to\nu1,u2\n")
            write_text_file("tags.csv", "item,tag\ni1,warm\n")
            g.ingest("events.csv", items="items.csv")
            g.ingest(links=[{"from": "i1", "to": "i2"}, {"from": "i2", "to": "i3"}])
            g.cypher(
                "CREATE (:Customer {id: 'u1'})-[:BOUGHT {at: 1714521600}]->(:Product {sku: 'i1'})", write=True
            )
            g.track("leaver", "A")
            g.track(None, "A", session="visit")
            g.train("swing", "eges")
            g.train("node2vec", name="of-users", walks=2)
            yield dict.fromkeys(("neo4j://shop:7687", "neo4j://localhost:7687"), workspace.start().uri)

    @pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
    def test_page_steps_succeed(self, page, uri_substitutions):
        assert run_page(page, SPEEDUP_SUBSTITUTIONS | uri_substitutions)["models"]


def write_shop_files():
    id_replacements = dict(
        zip(
            EVENTS["item"].unique(maintain_order=True),
            ["22423", "22697", "POST", "DOT", "M", "C2"],
            strict=False,
        )
    )
    write_text_file(
        "data/online-retail/online_retail.csv.gz", build_invoice_csv(id_replacements | {"u1": "17850"})
    )
    write_text_file("exports/monday.csv", build_invoice_csv({}))
    page = (REPOSITORY_ROOT / "docs/tutorials/shop.md").read_text("utf-8")
    write_text_file("graphrec.toml", page.partition("```toml")[2].partition("```")[0])


def write_film_files():
    id_replacements = {EVENTS["item"][0]: "479"}
    films = ITEMS.with_columns(
        pl.col("item").replace(id_replacements), year=1990 + pl.int_range(len(ITEMS)) % 9
    )
    films = films.with_row_index("number").with_columns(entity=pl.format("m.{}", "number"))
    tables = {
        "inter": EVENTS.drop_nulls("user").select(
            user_id="user", item_id=pl.col("item").replace(id_replacements), time="time"
        ),
        "item": films.select("item", "title", release_year="year", **{"class": "genres"}),
        "link": films.select("number", "entity"),
        "kg": films.select(head_id="entity", relation_id=pl.lit("film.film.directed_by"), tail_id="director"),
    }
    for name, table in tables.items():
        write_text_file(f"data/ml-100k/ml-100k.{name}.gz", table.write_csv(separator="\t"))
    lines = films.select(pl.format("{}::{} ({})::Drama", "number", "title", "year")).to_series()
    write_text_file("data/ml-1m/movies.dat.gz", "\n".join(lines))


def write_travel_files():
    category_items = pl.col("item").str.join("|").over("category")
    visits = EVENTS.drop_nulls("user").join(ITEMS.with_columns(impressions=category_items), "item")
    action = pl.when(type="view").then(pl.lit("interaction item image")).otherwise(pl.lit("clickout item"))
    impressions = pl.when(pl.col("type") != "view").then("impressions")
    columns = {"reference": "item", "action_type": action, "city": "category", "impressions": impressions}
    write_text_file(
        "data/trivago-2019/sessions.csv.xz", visits.select("user", "session", "time", **columns).write_csv()
    )


@pytest.mark.parametrize(
    ("name", "write_files", "expected_models"),
    [
        ("shop", write_shop_files, {"auto", "together"}),
        ("films", write_film_files, {"metapath", "eges"}),
        ("travel", write_travel_files, {"search-ranker"}),
    ],
)
def test_tutorial_steps_succeed(name, write_files, expected_models, connection, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DATA", str(tmp_path / "data"))
    write_files()
    assert {
        model["model"] for model in run_page(REPOSITORY_ROOT / f"docs/tutorials/{name}.md", {})["models"]
    } == expected_models
