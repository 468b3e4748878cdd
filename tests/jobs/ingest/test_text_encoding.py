"""`graphrec encode`, with a real pretrained encoder from the model hub."""

import json
import sys

import pytest
from click.testing import CliRunner

from graphrec.cli import main
from graphrec.errors import GraphRecError, UsageError
from graphrec.jobs.new_items.text_encoding import load_encoder
from graphrec.store.read.dataset import read_dataset
from tests.datasets import get_item_ids

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
TITLES = {"a": "leather sofa", "b": "orange juice", "c": "running shoes", "d": "laptop computer"}


@pytest.fixture
def shop(g):
    items = [{"item": item, "title": title} for item, title in TITLES.items()]
    g.ingest([{"user": "u1", "item": item} for item in (*TITLES, "untitled")], items=items)
    return g


def run_encode(*arguments):
    result = CliRunner().invoke(main, ["encode", *arguments, "--json"], catch_exceptions=False)
    return json.loads(result.stdout)


def read_vector_columns(g):
    return read_dataset(g.connection.store).item_vector_columns


def test_encoder_relates_a_new_item_with_no_shared_word(shop):
    assert run_encode(ENCODER) == {"encoder": ENCODER, "encoded": 4, "cached": 0}
    shop.train("content")
    shop.upsert_items([{"item": "new", "title": "couch"}])
    assert get_item_ids(shop.similar("new", model="content", n=1)) == ["a"]
    shop.ingest(items=[{"item": "new", "title": "sneakers"}])
    assert get_item_ids(shop.similar("new", model="content", n=1)) == ["c"]
    assert run_encode() == {"encoder": ENCODER, "encoded": 0, "cached": 5}

    shop.upsert_items([{"item": "new", "title": None}])
    assert run_encode("--remove") == {"removed": 4}
    shop.upsert_items([{"item": "new", "title": "couch"}])
    assert read_vector_columns(shop) == {}


def test_directory_replaces_the_encoder_only_if_it_loads(shop, tmp_path):
    shop.encode_text(ENCODER)
    [(hub_name, hub_vectors)] = read_vector_columns(shop).items()
    load_encoder(ENCODER).save(str(tmp_path / "model"), create_model_card=False)
    with pytest.raises(GraphRecError) as error:
        shop.encode_text(tmp_path)
    assert error.value.code == "invalid_encoder"
    assert shop.encode_text().cached == 4

    assert shop.encode_text(tmp_path / "model").encoded == 4
    [(directory_name, directory_vectors)] = read_vector_columns(shop).items()
    assert directory_name != hub_name
    assert directory_vectors == pytest.approx(hub_vectors)


def test_without_the_extra_items_are_stored_and_encoded_later(shop, monkeypatch, caplog):
    shop.encode_text(ENCODER)
    shop.train("content")
    load_encoder.cache_clear()
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "sentence_transformers", None)
        shop.upsert_items([{"item": "new", "title": "apple juice"}])
        assert "--extra text" in caplog.text
        assert get_item_ids(shop.similar("new", model="content", n=1)) == ["b"]
    assert shop.encode_text().encoded == 1


def test_encoder_must_be_named_once(shop):
    with pytest.raises(UsageError) as error:
        shop.encode_text()
    assert error.value.code == "missing_encoder"
