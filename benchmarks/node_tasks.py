"""The papers' tasks: node classification, link prediction, and node2vec from database to database against GDS."""

from dataclasses import replace
from pathlib import Path

import gds
import harness
import numpy as np
from embeddings import EGES_SETTINGS, NODE2VEC_SETTINGS, load_jd_graph, load_labeled_graph, report_f1

from graphrec.data.dataset import Dataset
from graphrec.evaluate.embeddings import compute_pair_cosines, hold_out_links
from graphrec.jobs.ingest.bulk_load import ingest_sources
from graphrec.jobs.training.train import train_model
from graphrec.models import registry
from graphrec.models.base import Run
from graphrec.readers.options import SourceOptions
from graphrec.store.driver import Store
from graphrec.store.model_registry import versions
from graphrec.store.read import lookups

# Grover and Leskovec (2016), table 2: macro-F1 of DeepWalk and of node2vec, and the latter's p and q.
PUBLISHED_RESULTS = {
    "blogcatalog": (0.2110, 0.2581, 0.25, 0.25),
    "ppi": (0.1768, 0.1791, 4, 1),
    "wikipedia-pos": (0.1274, 0.1552, 4, 0.5),
}
# Chosen with another seed, on other splits of the same nodes.
TUNED_SETTINGS = {
    "blogcatalog": {"learning_rate": 0.05},
    "ppi": {"learning_rate": 0.015},
    "wikipedia-pos": {"learning_rate": 0.015, "context": 6, "reuse": 1},
}
PROJECT_QUERY = (
    "CALL gds.graph.project('g', 'Item', {LINKED: {orientation: 'UNDIRECTED'}}, {readConcurrency: $threads})"
)
GDS_NODE2VEC_QUERY = """
CALL gds.node2vec.write('g', {
  returnFactor: 0.25, inOutFactor: 0.25, walksPerNode: 10, walkLength: 80, embeddingDimension: 128,
  windowSize: 21, negativeSamplingRate: 5, iterations: 1, concurrency: $threads, writeProperty: 'gds'
})
"""  # GDS's windowSize includes both sides and the center


def fit_model(name: str, settings: dict, data: Dataset):
    model = registry.create_model(name, settings)
    model.fit(data, Run())
    return model


def benchmark_node_classification(data_directory: Path) -> None:
    for name, (deepwalk_f1, node2vec_f1, p, q) in PUBLISHED_RESULTS.items():
        data, labels = load_labeled_graph(data_directory / name)
        for method, published_f1, bias in (
            ("DeepWalk", deepwalk_f1, (1, 1)),
            ("node2vec", node2vec_f1, (p, q)),
        ):
            model = fit_model(
                "node2vec",
                NODE2VEC_SETTINGS | TUNED_SETTINGS[name] | dict(zip("pq", bias, strict=True)),
                data,
            )
            relative_gain = (
                report_f1(f"{name}, {method}", model.get_item_vectors(), labels) / published_f1 - 1
            )
            print(
                f"  the paper's {published_f1}: {relative_gain:+.1%} ({'met' if relative_gain >= -0.02 else 'MISSED'})"
            )


def benchmark_link_prediction(data_directory: Path) -> None:
    """Print link AUC by the lower training degree of each pair, and how far EGES's weights are from uniform.

    The second run adds three random attributes, to which EGES should learn to give low weights.
    """
    data = load_jd_graph(data_directory)
    rng = np.random.default_rng(0)
    real_attributes = [
        (data.items[i], *data.attributes[a]) for i, a in zip(*data.item_attributes.nonzero(), strict=True)
    ]
    noise_attributes = [(item, f"noise{k}", str(rng.integers(1000))) for item in data.items for k in range(3)]
    noisy_data = Dataset.from_columns(items=data.items, item_attributes=real_attributes + noise_attributes)
    noisy_data = replace(noisy_data, links=replace(data.links, n_nodes=noisy_data.links.n_nodes))
    for title, graph, names in (
        ("as it is", data, ("bge", "ges", "eges")),
        ("with noise", noisy_data, ("ges", "eges")),
    ):
        holdout = hold_out_links(graph)
        min_degrees = holdout.train.links.compute_degrees()[holdout.pairs].min(axis=1)
        groups = {
            "all": min_degrees >= 0,
            "cold": min_degrees == 0,
            "1 to 4": (min_degrees > 0) & (min_degrees < 5),
            "5+": min_degrees >= 5,
        }
        print(f"jd-eges {title}:", ", ".join(f"{group} {mask.mean():.0%}" for group, mask in groups.items()))
        for name in names:
            model = fit_model(name, EGES_SETTINGS, holdout.train)
            scores = compute_pair_cosines(model.get_item_vectors(), holdout.pairs)
            print(
                f"  {name}:",
                ", ".join(
                    f"{group} {holdout.compute_auc(scores, mask):.4f}" for group, mask in groups.items()
                ),
            )
        weights = model.weights[~model.get_cold_mask()]
        row_sizes = np.diff(weights.indptr)
        deviations = np.abs(weights.data - np.repeat(1 / np.maximum(row_sizes, 1), row_sizes))
        print(
            f"  eges's weights differ from equal ones by a median of {np.median(deviations):.3f}", flush=True
        )


def _read_stored_vectors(store: Store, property_name: str, data: Dataset) -> np.ndarray:
    vectors = dict(lookups.read_vectors(store, "Item", property_name))
    return np.array([vectors[item] for item in data.items])


def benchmark_in_database(data_directory: Path) -> None:
    gds.download_jars()
    data, labels = load_labeled_graph(data_directory / "blogcatalog")
    fit_model("node2vec", NODE2VEC_SETTINGS | {"walks": 1, "length": 2}, data)  # loads the kernels
    options = SourceOptions.parse(column={"from": "src", "to": "dst"})
    edges_path = data_directory / "blogcatalog/edges.tsv.gz"
    with harness.open_temporary_connection() as connection:
        ingest_sources(connection, None, links=edges_path, options=options)
        phase_seconds = train_model(connection, "node2vec", NODE2VEC_SETTINGS).seconds
        print(
            "graphrec:",
            ", ".join(f"{phase} {seconds:.1f} s" for phase, seconds in phase_seconds.items()),
            flush=True,
        )
        graphrec_vectors = _read_stored_vectors(
            connection.store, versions.list_models(connection.store)[0]["vector"], data
        )
    with gds.connect_server() as connection:
        ingest_sources(connection, None, links=edges_path, options=options)
        store = connection.store
        gds_seconds = harness.measure_seconds(
            lambda: [
                store.run(query, threads=harness.THREAD_COUNT)
                for query in (PROJECT_QUERY, GDS_NODE2VEC_QUERY)
            ]
        )
        gds_vectors = _read_stored_vectors(store, "gds", data)
    harness.report_speedup(
        "Database to database, blogcatalog", "GDS", sum(phase_seconds.values()), gds_seconds, 10
    )
    report_f1("graphrec", graphrec_vectors, labels)
    report_f1("GDS", gds_vectors, labels)


if __name__ == "__main__":
    harness.main(
        __doc__,
        {
            "labels": benchmark_node_classification,
            "links": benchmark_link_prediction,
            "gds": benchmark_in_database,
        },
    )
