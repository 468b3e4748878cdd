"""Meta-paths: accuracy against ItemKNN, all items' neighbors against scipy's sparse products, and live lookups."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import harness
import logs
import numpy as np
from scipy.sparse import csr_array, hstack, vstack

from graphrec import GraphRec
from graphrec.data.dataset import Dataset
from graphrec.data.splits.holdouts import Holdout, create_holdout
from graphrec.evaluate.ranking import evaluate_ranking
from graphrec.models import registry
from graphrec.models.base import Run
from graphrec.models.fitted import FittedModel
from graphrec.readers.links import read_links
from graphrec.readers.options import SourceOptions

EDGE_COLUMN_NAMES = "from,to,weight"
# Data set -> its link files, with their source options.
LINK_FILES: dict[str, dict[str, dict[str, Any]]] = {
    "hin-yelp": {
        "user_user.dat.gz": {"names": EDGE_COLUMN_NAMES, "ends": "user,user"},
        "user_compliment.dat.gz": {"names": EDGE_COLUMN_NAMES, "ends": "user,compliment"},
        "business_category.dat.gz": {"names": EDGE_COLUMN_NAMES, "ends": "item,category"},
        "business_city.dat.gz": {"names": EDGE_COLUMN_NAMES, "ends": "item,city"},
    },
    "ml-100k": {
        "ml-100k.link.gz": {"ends": "item,entity"},
        "ml-100k.kg.gz": {"ends": "entity,entity", "directed": True},
    },
}
SPLITS = {"hin-yelp": ("random", 0.8), "ml-100k": ("last", 0.9)}
ITEM_KNN_GRID = [
    {"shrink": shrink, "neighbors": neighbors, "history": history}
    for shrink in (0, 10, 100)
    for neighbors in (100, 500)
    for history in (5, 20, None)
]
NEIGHBOR_COUNT = 100
SHARED_NODE_PATHS = ["item-user-item", "item-category-item", "item-city-item"]
SOCIAL_PATH = "item-user-follows-user-item"


def get_link_source(data_directory: Path, name: str, file: str) -> Any:
    return (
        logs.load_movie_entities(data_directory)
        if file == "ml-100k.link.gz"
        else data_directory / name / file
    )


def load_dataset(data_directory: Path, name: str) -> Dataset:
    side_data: dict[str, list[Any]] = {
        "item_attributes": [],
        "user_attributes": [],
        "follows": [],
        "links": [],
    }
    for file, options in LINK_FILES[name].items():
        with TemporaryDirectory() as temporary_directory:
            links = read_links(
                get_link_source(data_directory, name, file),
                SourceOptions.parse(**options),
                Path(temporary_directory),
            )
        source_kind, target_kind = links.ends
        rows = links.rows.select("from", "kind", "to").rows()
        if target_kind == "user":
            side_data["follows"] += [(*pair, 1.0) for a, _, b in rows for pair in ((a, b), (b, a))]
        elif source_kind in ("item", "user"):
            side_data[f"{source_kind}_attributes"] += [(a, target_kind, b) for a, _, b in rows]
        else:
            side_data["links"] += [
                ((source_kind, a), (target_kind, b), kind, 1.0, links.directed) for a, kind, b in rows
            ]
    file, options = logs.EVENT_FILES[name]
    return logs.build_dataset(logs.load_events(data_directory / file, **options), **side_data)


def fit_and_evaluate(
    model_name: str, settings: dict[str, Any], holdout: Holdout
) -> tuple[dict[str, Any], FittedModel]:
    fitted_model = FittedModel.fit(
        model_name, registry.create_model(model_name, settings), holdout.train, Run()
    )
    return evaluate_ranking(fitted_model, holdout), fitted_model


def benchmark_accuracy(name: str, data_directory: Path) -> None:
    """Evaluate `metapath` with default settings, and ItemKNN both with defaults and tuned on a validation split."""
    test = create_holdout(load_dataset(data_directory, name), *SPLITS[name])
    validation = create_holdout(test.train, *SPLITS[name], seed=1)
    tuned_settings = max(
        ITEM_KNN_GRID, key=lambda settings: fit_and_evaluate("item-cf", settings, validation)[0]["ndcg@10"]
    )
    print(f"{test.description}, {len(test.users):,} users")
    runs = [("popular", {}), ("item-cf", {}), ("item-cf", tuned_settings), ("metapath", {"learn": False})]
    for model_name, settings in [*runs, ("metapath", {})]:
        metrics, fitted_model = fit_and_evaluate(model_name, settings, test)
        margin = metrics["intervals"]["ndcg@10"]
        print(f"{model_name} {settings}: nDCG@10 {metrics['ndcg@10']:.4f} ± {margin:.4f}", flush=True)
    print(fitted_model.model.settings, fitted_model.model.weights)


def count_paths_with_scipy(data: Dataset, paths: list[str], chunk_size: int, dense: bool) -> np.ndarray:
    """Return each item's largest path counts, from one float32 product per `chunk_size` rows, on all threads.

    The top k is selected from the densified chunk if `dense` is true, and otherwise from each sparse row.
    """
    item_users = data.matrix.T.tocsr()
    incidence_by_kind = {
        "user": item_users,
        "category": data.get_label_matrix("category"),
        "city": data.get_label_matrix("city"),
    }
    half_paths = [incidence_by_kind[path.split("-")[1]] for path in paths]
    left, right = hstack(half_paths, "csr"), vstack([half_path.T.tocsr() for half_path in half_paths], "csr")
    follows = (data.follows > 0).astype(np.float32)
    top_counts = np.zeros((len(data.items), NEIGHBOR_COUNT), np.float32)
    columns = np.zeros(top_counts.shape, np.int32)

    def process_chunk(start: int) -> None:
        chunk = slice(start, start + chunk_size)
        block: csr_array = (left[chunk] @ follows if paths == [SOCIAL_PATH] else left[chunk]) @ right
        if dense:
            scores = -block.toarray()
            np.fill_diagonal(scores[:, start:], 0)
            columns[chunk] = np.argpartition(scores, NEIGHBOR_COUNT)[:, :NEIGHBOR_COUNT]
            top_counts[chunk] = -np.take_along_axis(scores, columns[chunk], 1)
            return
        block.data[block.indices == np.repeat(np.arange(block.shape[0]) + start, np.diff(block.indptr))] = 0
        for row in range(block.shape[0]):
            span = slice(*block.indptr[row : row + 2])
            scores = block.data[span]
            top_indices = (
                np.argpartition(-scores, NEIGHBOR_COUNT)[:NEIGHBOR_COUNT]
                if len(scores) > NEIGHBOR_COUNT
                else np.arange(len(scores))
            )
            columns[start + row, : len(top_indices)], top_counts[start + row, : len(top_indices)] = (
                block.indices[span][top_indices],
                scores[top_indices],
            )

    with ThreadPoolExecutor(harness.THREAD_COUNT) as pool:
        list(pool.map(process_chunk, range(0, len(data.items), chunk_size)))
    return top_counts


def benchmark_all_items(data_directory: Path) -> None:
    """Time exact path counts with no degree cap. scipy's time is the best over chunk sizes and top-k methods."""
    data = load_dataset(data_directory, "hin-yelp")
    for paths in (SHARED_NODE_PATHS, [SOCIAL_PATH]):
        settings = {"paths": paths, "weights": [1] * len(paths), "measure": "count"}
        model = registry.create_model(
            "metapath", settings | {"neighbors": NEIGHBOR_COUNT, "max_degree": None}
        )
        model.fit(data, Run())  # loads the compiled kernels
        graphrec_seconds = harness.measure_seconds(partial(model.fit, data, Run()), 3)
        variants = [
            partial(count_paths_with_scipy, data, paths, chunk_size, dense)
            for chunk_size in (64, 512)
            for dense in (True, False)
        ]
        scipy_seconds, fastest_index = min(
            (harness.measure_seconds(variant), k) for k, variant in enumerate(variants)
        )
        assert np.array_equal(variants[fastest_index]().sum(axis=1, dtype=float), model.neighbors.sum(axis=1))
        harness.report_speedup(
            " + ".join(paths), f"scipy {variants[fastest_index].args[2:]}", graphrec_seconds, scipy_seconds, 3
        )
        tracemalloc.start()
        model.fit(data, Run())
        print(f"Peak allocated by graphrec: {tracemalloc.get_traced_memory()[1] / 2**20:.0f} MB")
        tracemalloc.stop()


def benchmark_live_lookups(name: str, data_directory: Path) -> None:
    """Time untrained lookups with the proposed paths, for items and users at evenly spaced degree quantiles."""
    data = load_dataset(data_directory, name)
    degrees = {"similar": data.item_degrees, "recommend": np.diff(data.matrix.indptr)}
    with harness.open_temporary_connection() as connection, GraphRec(home=connection.workspace.home) as g:
        g.ingest(data_directory / logs.EVENT_FILES[name][0], **logs.EVENT_FILES[name][1])
        for file, options in LINK_FILES[name].items():
            g.ingest(links=get_link_source(data_directory, name, file), **options)
        g.similar(data.items[0], model="metapath")  # reads the schema and plans the query
        for (method_name, degree), ids in zip(degrees.items(), (data.items, data.users), strict=True):
            sample_indices = np.argsort(degree)[np.linspace(0, len(degree) - 1, 5).astype(int)]
            durations = [
                harness.measure_seconds(partial(getattr(g, method_name), ids[k], model="metapath"))
                for k in sample_indices
            ]
            print(
                f"{name}, {method_name}: median {median(durations):.2g} s, worst {max(durations):.2g} s",
                flush=True,
            )


if __name__ == "__main__":
    parts = {name: partial(benchmark_accuracy, name) for name in LINK_FILES}
    parts |= {f"live-{name}": partial(benchmark_live_lookups, name) for name in LINK_FILES}
    harness.main(__doc__, parts | {"all-items": benchmark_all_items})
