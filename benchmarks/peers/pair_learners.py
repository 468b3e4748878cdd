"""Train implicit's BPR, LightFM or Cornac's SBPR, saving the vectors and cumulative seconds at checkpoint epochs.

Arguments: a directory of CSR matrices, the peer, its settings as JSON, the checkpoint epochs as JSON, and threads.
"""

import json
import sys
import time
import warnings
from functools import cache
from pathlib import Path

import numpy as np
from scipy.sparse import csr_matrix, hstack, identity, load_npz

warnings.simplefilter("ignore")
directory, peer, threads = Path(sys.argv[1]), sys.argv[2], int(sys.argv[5])
settings, checkpoints = json.loads(sys.argv[3]), json.loads(sys.argv[4])
interactions, follows, user_attributes, item_attributes = (
    csr_matrix(load_npz(directory / f"{name}.npz")) for name in ("log", "follows", "users", "items")
)


def create_implicit_bpr():
    """Return a function that trains additional epochs, and one that returns the vectors with any bias as a column."""
    from implicit.cpu.bpr import BayesianPersonalizedRanking

    model = BayesianPersonalizedRanking(64, num_threads=threads, **settings)

    def train_epochs(epochs):
        model.iterations = epochs
        model.fit(interactions, show_progress=False)

    return train_epochs, lambda: (model.user_factors, model.item_factors)


def create_lightfm():
    from lightfm import LightFM

    attribute_weight = settings.pop("attributes")
    model = LightFM(64)
    pairs = interactions.tocoo()
    model.set_params(**settings)
    user_features, item_features = (
        hstack((identity(attributes.shape[0]), attribute_weight * attributes), "csr", np.float32)
        if attribute_weight
        else None
        for attributes in (user_attributes, item_attributes)
    )

    def get_vectors():
        bias, factors = model.get_item_representations(item_features)
        return append_bias(model.get_user_representations(user_features)[1], factors, bias)

    return lambda epochs: model.fit_partial(
        pairs, user_features, item_features, epochs=epochs, num_threads=threads
    ), get_vectors


def create_cornac_sbpr():
    from cornac.data import Dataset, GraphModality
    from cornac.models import SBPR

    id_maps = [{n: n for n in range(size)} for size in interactions.shape]
    entries = interactions.tocoo()
    data = Dataset(*interactions.shape, *id_maps, (entries.row, entries.col, entries.data))
    graph = GraphModality(data=[(*pair, 1.0) for pair in zip(*follows.nonzero(), strict=True)])
    data.add_modalities(user_graph=graph.build(id_maps[0]))
    model = SBPR(k=64, num_threads=threads, **settings)
    # Cornac 3.0.1's SBPR calls these two methods without their argument, and uses `np.in1d`, which numpy removed.
    model._prepare_data = cache(lambda: SBPR._prepare_data(model, data))
    model._prepare_social_data = cache(lambda: SBPR._prepare_social_data(model, data))
    np.in1d = np.isin  # noqa: NPY201

    def train_epochs(epochs):
        model.max_iter = epochs
        model.fit(data)

    return train_epochs, lambda: append_bias(model.u_factors, model.i_factors, model.i_biases)


def append_bias(user_vectors, item_vectors, bias):
    return np.column_stack((user_vectors, np.ones(len(user_vectors), user_vectors.dtype))), np.column_stack(
        (item_vectors, bias)
    )


train_epochs, get_vectors = {
    "implicit": create_implicit_bpr,
    "LightFM": create_lightfm,
    "Cornac": create_cornac_sbpr,
}[peer]()
seconds = [0.0]
for completed_epochs, checkpoint in zip([0, *checkpoints], checkpoints, strict=False):
    start = time.perf_counter()
    train_epochs(checkpoint - completed_epochs)
    seconds.append(seconds[-1] + time.perf_counter() - start)
    np.savez(directory / f"{checkpoint}.npz", *get_vectors())
print(json.dumps({"seconds": seconds[1:]}))
