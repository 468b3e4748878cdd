"""The gensim worker. `.ci/run` runs this file on Python 3.13, with gensim installed, and on the project's Python."""

import sys

import numpy as np
import psutil
import pytest

from graphrec.errors import GraphRecError
from graphrec.jobs.export.data_export import _write_vectors
from graphrec.jobs.export.vectors import Embedding
from graphrec.models.base import Run
from graphrec.models.embedding import gensim_worker
from graphrec.models.embedding.gensim_process import get_python_command, start_worker
from tests.jobs.export.test_export import load_with_gensim
from tests.models.embedding.test_embeddings import (
    assert_clusters_are_separated,
    create_clustered_dataset,
    fit_model,
)

HAS_GENSIM = sys.version_info < (3, 14)
MATRIX = np.float32([[1, 0], [0.9, 0.1], [1e-7, 1], [-1, 0]])
EMBEDDING = Embedding("item2vec", 1, "item", ["A", "é", "007", "D"], MATRIX)


def list_workers():
    children = [child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE]
    return [child for child in children if gensim_worker.__file__ in child.cmdline()]


def test_worker_uses_this_interpreter_only_where_gensim_is_installed():
    assert (get_python_command()[0] == sys.executable) == HAS_GENSIM


def test_to_gensim_returns_keyed_vectors_or_a_coded_error():
    if HAS_GENSIM:
        assert [key for key, _ in EMBEDDING.to_gensim().most_similar("A")] == ["é", "007", "D"]
    else:
        with pytest.raises(GraphRecError, match=r"Python 3\.13") as raised:
            EMBEDDING.to_gensim()
        assert raised.value.code == "gensim_unavailable"


def test_gensim_loads_every_exported_format(tmp_path):
    paths = [tmp_path / name for name in ("vectors.kv", "vectors.txt", "vectors.bin")]
    assert [_write_vectors(EMBEDDING, path) for path in paths] == [4] * 3
    for loaded in load_with_gensim(*paths):
        assert loaded == {"ids": EMBEDDING.ids, "matrix": MATRIX.tolist(), "nearest": ["é", "007", "D"]}


def test_worker_trains_and_exits():
    assert_clusters_are_separated(
        fit_model("item2vec", create_clustered_dataset(), Run(engine="gensim"), cbow=True, hierarchical=True)
    )
    assert list_workers() == []


def test_divergence_stops_the_worker():
    with pytest.raises(GraphRecError) as raised:
        fit_model("item2vec", create_clustered_dataset(), Run(engine="gensim"), learning_rate=1e6)
    assert raised.value.code == "training_diverged"
    assert list_workers() == []


def test_worker_exception_is_reported_with_its_cause(tmp_path):
    path = str(tmp_path / "missing" / "vectors.kv")
    with (
        pytest.raises(GraphRecError, match="FileNotFoundError") as raised,
        start_worker("save_keyed_vectors", ids=EMBEDDING.ids, matrix=MATRIX, path=path) as worker,
    ):
        worker.receive_reply()
    assert raised.value.code == "gensim_worker_failed"


def test_worker_exits_when_its_input_closes_during_an_epoch():
    vectors = {"input_vectors": MATRIX, "output_vectors": MATRIX}
    options = {"vector_size": 2, "min_count": 1}
    with start_worker(
        "train_word2vec", options=options, counts=np.ones(4), learning_rates=[0.1, 0.01], **vectors
    ) as worker:
        worker.send_message((np.array([0, 2]), np.array([0, 1])))
        worker.stdin.close()  # as when the parent is killed
        assert worker.stdout.read() == b""
