"""Load the public data sets into Neo4j, or into a `Dataset` through graphrec's readers with no database."""

import gzip
import lzma
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl

from graphrec import GraphRec
from graphrec.data.dataset import Dataset
from graphrec.readers import datasets
from graphrec.readers.catalog import read_catalog
from graphrec.readers.events import read_events
from graphrec.readers.options import SourceOptions

RATING_COLUMN_NAMES = "user,item,value,time"
RETAIL_COLUMNS = {"user": "CustomerID", "item": "StockCode", "time": "InvoiceDate", "session": "InvoiceNo"}
TMALL_COLUMNS = {
    "item": "brand_id",
    "time": "'2014-' || visit_datetime",
    "type": "CASE type WHEN '0' THEN 'click' WHEN '1' THEN 'buy' WHEN '2' THEN 'favourite' ELSE 'cart' END",
}

# Name -> the event file and its source options.
EVENT_FILES: dict[str, tuple[str, dict[str, Any]]] = {
    "ml-100k": ("ml-100k/ml-100k.inter.gz", {}),
    "ml-latest-small": ("ml-latest-small/ratings.csv.gz", {}),
    "ml-1m": ("ml-1m/ratings.dat.xz", {"names": RATING_COLUMN_NAMES, "sep": "::"}),
    "online-retail": (
        "online-retail/online_retail.csv.gz",
        {"column": RETAIL_COLUMNS | {"value": "Quantity"}},
    ),
    "yoochoose": ("yoochoose/clicks_train_full.tsv.gz", {}),
    "gowalla": ("gowalla/train.txt.gz", {"names": "user,item*"}),
    "beauty": ("s3rec/Beauty.txt.gz", {"names": "user,item*"}),
    "lastfm": ("s3rec/LastFM.txt.gz", {"names": "user,item*"}),
    "lastfm-2k": ("lastfm-2k/user_artists.dat.gz", {"column": {"item": "artistID", "value": "weight"}}),
    "hin-yelp": ("hin-yelp/user_business.dat.gz", {"names": "user,item,value"}),
    "tmall-2014": ("tmall-2014/t_alibaba_data.csv.gz", {"column": TMALL_COLUMNS}),
    "filmtrust": ("filmtrust/ratings.txt.gz", {"names": "user,item,value"}),
    "ciao": ("ciao/ratings.tsv.gz", {}),
    "taobao-sample": ("taobao-sample/user_behavior.csv.gz", {}),
    "retailrocket-sessions": ("retailrocket-sessions/train_sessions.txt.gz", {"names": "item*"}),
}
# Each has a file of earlier baskets and a file of every user's last basket. `order_number` counts a user's baskets.
BASKET_LOGS = ("tafeng", "instacart")
ITEM_FILES: dict[str, tuple[str, dict[str, Any]]] = {
    "ml-latest-small": ("ml-latest-small/movies.csv.gz", {}),
    "ml-1m": ("ml-1m/movies.dat.gz", {"names": "item,title,genres", "sep": "::", "encoding": "latin-1"}),
}
# Side data of some logs: item files, (item, value) tables by attribute kind, and friendships.
EXTRA_ITEM_FILES = {
    "beauty": "s3rec/Beauty_item2attributes.json.gz",
    "lastfm": "s3rec/LastFM_item2attributes.json.gz",
}
TAG_FILES = {
    "lastfm-2k": {"tag": ("lastfm-2k/user_taggedartists.dat.gz", [1, 2])},
    "hin-yelp": {kind: (f"hin-yelp/business_{kind}.dat.gz", [0, 1]) for kind in ("category", "city")},
}
FRIEND_FILES = {"lastfm-2k": "lastfm-2k/user_friends.dat.gz", "hin-yelp": "hin-yelp/user_user.dat.gz"}
SESSION_LOGS = ("retailrocket-sessions",)  # each session is ingested as a user
LINK_FILES: dict[str, list[tuple[str, dict[str, Any]]]] = {
    "filmtrust": [
        ("filmtrust/trust.txt.gz", {"names": "from,to,weight", "ends": "user,user", "directed": True})
    ],
    "ciao": [("ciao/trust.tsv.gz", {}), ("ciao/ratings.tsv.gz", {"ends": "item,category"})],
    "taobao-sample": [("taobao-sample/user_behavior.csv.gz", {"ends": "item,category"})],
}


def ingest_log(g: GraphRec, data_directory: Path, name: str) -> None:
    """Ingest log `name` with its items and links."""
    file, options = EVENT_FILES[name]
    if name in SESSION_LOGS:
        g.ingest(load_events(data_directory / file, **options).select("user", "item"))
    else:
        g.ingest(data_directory / file, **options)
    if name in ITEM_FILES:
        g.ingest(items=data_directory / ITEM_FILES[name][0], **ITEM_FILES[name][1])
    for file, options in LINK_FILES.get(name, ()):
        g.ingest(links=data_directory / file, **options)


def load_events(path: Path, **options: Any) -> pl.DataFrame:
    with TemporaryDirectory() as temporary_directory:
        return read_events([path], SourceOptions.parse(**options), Path(temporary_directory))[
            0
        ].rows.collect()


def build_dataset(events: pl.DataFrame, *, keep_ratings: bool = False, **graph_arguments: Any) -> Dataset:
    """Build a dataset in which, as for the peers and in the papers, every rating is a positive event.

    With `keep_ratings`, untyped events keep their values, so that models treat low ratings as negative signals.
    """
    if not keep_ratings:
        events = events.with_columns(value=pl.when(pl.col("type").is_not_null()).then("value"))
    return datasets.build_dataset(events, **graph_arguments)


def load_item_attributes(path: Path, **options: Any) -> list[tuple[str, str, str]]:
    with TemporaryDirectory() as temporary_directory:
        nodes = read_catalog(path, "item", SourceOptions.parse(**options), Path(temporary_directory))
    return nodes.attributes.select("id", "kind", "value").rows()


def load_baskets(data_directory: Path, name: str) -> Dataset:
    """Return all baskets of log `name` in order, each as a session."""
    rows = pl.concat(
        pl.read_csv(lzma.decompress((data_directory / name / f"{period}.csv.xz").read_bytes()))
        for period in ("history", "future")
    ).sort("user_id", "order_number", maintain_order=True)
    users, sessions, items = (
        rows[column].cast(pl.String).to_list() for column in ("user_id", "order_number", "product_id")
    )
    return Dataset.from_columns(users, items, session=sessions)


def load_dataset(data_directory: Path, name: str, *, keep_ratings: bool = False) -> Dataset:
    if name in BASKET_LOGS:
        return load_baskets(data_directory, name)
    file, options = EVENT_FILES[name]
    side_data = {}
    if name in ITEM_FILES:
        side_data["item_attributes"] = load_item_attributes(
            data_directory / ITEM_FILES[name][0], **ITEM_FILES[name][1]
        )
    return build_dataset(
        load_events(data_directory / file, **options), keep_ratings=keep_ratings, **side_data
    )


def load_with_side_data(data_directory: Path, name: str, *, keep_ratings: bool = False) -> Dataset:
    """Return log `name` with its attributes, tags and friendships."""
    if name not in EXTRA_ITEM_FILES.keys() | TAG_FILES.keys():
        return load_dataset(data_directory, name, keep_ratings=keep_ratings)
    file, options = EVENT_FILES[name]
    item_attributes = (
        load_item_attributes(data_directory / EXTRA_ITEM_FILES[name]) if name in EXTRA_ITEM_FILES else []
    )
    for kind, (tag_file, columns) in TAG_FILES.get(name, {}).items():
        item_attributes += [
            (item, kind, value) for item, value in _read_id_pairs(data_directory / tag_file, columns)
        ]
    follows = (
        [(*pair, 1.0) for pair in _read_id_pairs(data_directory / FRIEND_FILES[name], [0, 1])]
        if name in FRIEND_FILES
        else []
    )
    return build_dataset(
        load_events(data_directory / file, **options),
        keep_ratings=keep_ratings,
        item_attributes=item_attributes,
        follows=follows,
    )


def load_movie_entities(data_directory: Path) -> pl.DataFrame:
    """Return ml-100k's movies with their Freebase entities.

    The link file uses MovieLens 1M ids, so they are mapped to 100K ids by title and year.
    """
    read_tsv = partial(pl.read_csv, separator="\t", quote_char=None, infer_schema=False)
    movies = read_tsv(
        data_directory / "ml-100k/ml-100k.item.gz", new_columns=["item", "title", "year", "genres"]
    )
    entities = read_tsv(data_directory / "ml-100k/ml-100k.link.gz", new_columns=["number", "entity"])
    lines = (
        gzip.decompress((data_directory / ITEM_FILES["ml-1m"][0]).read_bytes()).decode("latin-1").splitlines()
    )
    ml_1m_ids = pl.DataFrame([line.split("::")[:2] for line in lines], ["number", "name"], orient="row")
    named_movies = movies.with_columns(name=pl.format("{} ({})", "title", "year"))
    return named_movies.join(ml_1m_ids, "name").join(entities, "number").select("item", "entity").sort("item")


def _read_id_pairs(path: Path, columns: list[int]) -> list[tuple[str, str]]:
    """Read two `columns` of numeric ids, skipping any header row."""
    frame = pl.read_csv(path, separator="\t", has_header=False, columns=columns, infer_schema=False)
    return [row for row in frame.unique(maintain_order=True).rows() if row[0].isdecimal()]
