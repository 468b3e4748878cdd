"""Run every recipe on synthetic files in its dataset's layout. benchmarks/recipes.py runs them on the real files."""

import gzip
import json
import lzma

import pytest
from click.testing import CliRunner

from benchmarks.recipes import parse_recipes
from graphrec.cli import main

# In each file's first row, the user is 7, the item is 5 and a link's target is 9. `|` is written as a tab.
EPOCH_SECONDS = 1_000_000_000
RATING = f"7|5|4|{EPOCH_SECONDS}\n8|6|2|{EPOCH_SECONDS}"
SESSIONS, CASES, HISTORIES = "5 6\n6 3 5", "prefix|target\n5 6|3", "7 5 6\n8 6 3 5"
CLICKS = f"SessionId|ItemId|Time\n1|5|{EPOCH_SECONDS}.000"
EDGES, LABELS = "src|dst\n5|9", "node|label\n5|9"
FILES = {
    "ml-latest-small": {
        "ratings.csv.gz": f"userId,movieId,rating,timestamp\n7,5,4.0,{EPOCH_SECONDS}",
        "movies.csv.gz": 'movieId,title,genres\n5,"Tent, The (2001)",Drama',
        "links.csv.gz": "movieId,imdbId,tmdbId\n5,0000001,2\n6,0000003,",
        "tags.csv.gz": f"userId,movieId,tag,timestamp\n7,5,9,{EPOCH_SECONDS}",
    },
    "ml-100k": {
        "ml-100k.inter.gz": f"user_id:token|item_id:token|rating:float|timestamp:float\n{RATING}",
        "ml-100k.user.gz": "user_id:token|age:token|gender:token|occupation:token|zip_code:token\n7|30|F|cook|00001",
        "ml-100k.item.gz": "item_id:token|movie_title:token_seq|release_year:token|class:token_seq\n"
        "5|The Tent|2001|Drama Comedy\n6|A|2002|Drama\n2|B|2003|Drama\n3|C|unkonwn|Drama\n4|D|V|Drama",
        "ml-100k.kg.gz": "head_id:token|relation_id:token|tail_id:token\n5|film.film.actor|9",
    },
    "ml-1m": {
        "ratings.dat.xz": RATING.replace("|", "::"),
        "movies.dat.gz": "5::Café (2001)::Drama\n6::Tent, The (2002)::Comedy",
        "users.dat.gz": "7::F::25::3::00001\n8::M::35::4::00002",
    },
    "ml-1m-ncf": {
        "ml-1m.train.rating.xz": RATING,
        "ml-1m.test.rating.gz": RATING,
        "item_map.tsv.gz": "item|movie_id\n5|50",
    },
    "online-retail": {
        "online_retail.csv.gz": "InvoiceNo,StockCode,Description,Quantity,InvoiceDate,UnitPrice,CustomerID,Country\n"
        "1,5,TENT,2,2001-09-09 01:46:40,9.5,7,Atlantis\nC2,6,PEG,-1,2001-09-10 08:00:00,0.5,,Atlantis"
    },
    "tmall-2014": {"t_alibaba_data.csv.gz": "user_id,brand_id,type,visit_datetime\n7,5,0,9-9\n7,6,3,10-13"},
    "taobao-sample": {
        "user_behavior.csv.gz": f"user_id,item_id,category_id,behavior,timestamp\n7,5,9,pv,{EPOCH_SECONDS}"
    },
    "jd-eges": {"graph.txt.gz": "5 9 2\r\n9 6 1\r", "sku_side_info.tsv.gz": "5|1|2|3\r\n0|0|2|0\r"},
    "trivago-2019": {
        "sessions.csv.xz": "user_id,session_id,timestamp,step,action_type,reference,platform,city,device,"
        f"current_filters,impressions,prices\n7,s,{EPOCH_SECONDS},1,interaction item image,5,AT,9,tablet,,,\n"
        f"7,s,{EPOCH_SECONDS},2,search for destination,Atlantis,AT,9,tablet,,,\n"
        f"7,s,{EPOCH_SECONDS},3,clickout item,6,AT,9,tablet,,5¦6,80¦90"
    },
    "yoochoose": {"clicks_train_full.tsv.gz": CLICKS, "clicks_test.tsv.gz": CLICKS},
    "diginetica": {"train_sessions.txt.gz": SESSIONS, "test_cases.tsv.gz": CASES},
    "retailrocket-sessions": {"train_sessions.txt.gz": SESSIONS, "test_cases.tsv.gz": CASES},
    "s3rec": {
        **dict.fromkeys(("Beauty.txt.gz", "LastFM.txt.gz"), HISTORIES),
        **{f"{name}_item2attributes.json.gz": '{"5": [1, 2], "6": [2, 2]}' for name in ("Beauty", "LastFM")},
    },
    "lastfm-2k": {
        "user_artists.dat.gz": "userID|artistID|weight\n7|5|120",
        "user_friends.dat.gz": "userID|friendID\n7|9",
        "artists.dat.gz": 'id|name|url|pictureURL\n5|"Tent|http://a.example/5|\n6|Peg|http://a.example/6|',
        "user_taggedartists.dat.gz": "userID|artistID|tagID|day|month|year\n7|5|9|1|2|2003",
        "tags.dat.gz": 'tagID|tagValue\n5|9\n6|"café',
    },
    "filmtrust": {"ratings.txt.gz": "7 5 3.5\n8 6 2", "trust.txt.gz": "7 9 1\n9 8 1"},
    "ciao": {
        "ratings.tsv.gz": "user|item|category|rating|helpfulness\n7|5|9|4|2",
        "trust.tsv.gz": "truster|trustee\n7|9",
    },
    "hin-yelp": {
        "user_business.dat.gz": "7|5|4",
        **dict.fromkeys(("user_user.dat.gz", "user_compliment.dat.gz"), "7|9|1"),
        **dict.fromkeys(("business_category.dat.gz", "business_city.dat.gz"), "5|9|1"),
    },
    "gowalla": {
        **dict.fromkeys(("train.txt.gz", "test.txt.gz"), HISTORIES),
        "item_list.txt.gz": "org_id remap_id\n50 5",
        "user_list.txt.gz": "org_id remap_id\n70 7",
    },
    "blogcatalog": {"edges.tsv.gz": EDGES, "labels.tsv.gz": LABELS},
    "ppi": {"edges.tsv.gz": EDGES, "labels.tsv.gz": LABELS},
    "wikipedia-pos": {"edges.tsv.gz": "src|dst|weight\n5|9|2.0", "labels.tsv.gz": LABELS},
}


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    for directory_name, files in FILES.items():
        (root / directory_name).mkdir()
        for name, text in files.items():
            content = f"{text}\n".replace("|", "\t").replace("¦", "|").encode("latin-1")
            (root / directory_name / name).write_bytes(
                (lzma if name.endswith(".xz") else gzip).compress(content)
            )
    return root


@pytest.mark.parametrize("name", parse_recipes("$DATA"))
def test_recipe_detects_every_role_and_rejects_no_rows(name, data_directory):
    for arguments, documented_counts in parse_recipes(data_directory)[name]:
        result = CliRunner().invoke(main, [*arguments[1:], "--dry-run", "--json"], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        sources = {source["holds"]: source for source in json.loads(result.stdout)["sources"]}
        assert documented_counts.keys() <= sources.keys()
        for source_type, source in sources.items():
            first_row = source["rows"][0]
            assert source["rejects"] == []
            if source_type == "events":
                assert (first_row["item"], first_row["user"]) in [
                    ("5", "7"),
                    ("5", f" guest:{first_row['session']}"),
                ]
                assert first_row["time"] in (None, "2001-09-09T01:46:40Z", "2014-09-09T00:00:00Z")
            elif source_type == "links":
                assert (first_row["from"], first_row["to"]) == (
                    "7" if source["ends"][0] == "user" else "5",
                    "9",
                )
            else:
                assert first_row["id"] == ("7" if source_type == "users" else "5")
