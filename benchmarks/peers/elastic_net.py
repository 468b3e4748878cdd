"""Time SLIM in LensKit, or in scikit-learn on a sample of items. Arguments: directory, peer, threads, settings."""

import json
import os
import sys
import time
import warnings

import numpy as np
from scipy.sparse import csr_array, load_npz, save_npz

SAMPLE_ITEM_COUNT = 300
directory, peer, threads, settings = sys.argv[1], sys.argv[2], int(sys.argv[3]), json.loads(sys.argv[4])
train = load_npz(f"{directory}/train.npz").tocoo()
warnings.simplefilter("ignore")


def time_lenskit():
    """Return the training seconds for each pass count in `settings["passes"]`, and save each weight matrix."""
    os.environ["LK_NUM_THREADS"] = str(threads)
    import pandas as pd
    from lenskit.data import from_interactions_df
    from lenskit.knn.slim import SLIMScorer

    events = pd.DataFrame({"user_id": train.row, "item_id": train.col})
    data = from_interactions_df(events, items=np.arange(train.shape[1]))
    seconds = []
    for passes in settings["passes"]:
        model = SLIMScorer(
            l1_reg=settings["l1"], l2_reg=settings["l2"], max_nbrs=settings["neighbors"], max_iters=passes
        )
        start = time.perf_counter()
        model.train(data)
        seconds.append(time.perf_counter() - start)
        save_npz(f"{directory}/weights-{passes}.npz", csr_array(model.weights), compressed=False)
    return seconds


def time_scikit_learn():
    """Return the seconds extrapolated to all items, assuming linear speedup with `threads`. Includes neighbor
    selection.
    """
    from sklearn.linear_model import enet_path

    user_items, item_columns = train.tocsr(), train.tocsc()
    norms = np.sqrt(np.maximum(item_columns.sum(axis=0), 1))
    penalty = settings["l1"] + settings["l2"]
    solver_options = {
        "l1_ratio": settings["l1"] / penalty,
        "alphas": [penalty / train.shape[0]],
        "max_iter": settings["passes"],
    }
    start = time.perf_counter()
    sample = np.random.default_rng(0).choice(train.shape[1], SAMPLE_ITEM_COUNT, replace=False)
    for item, cooccurrences in zip(sample, (item_columns[:, sample].T @ user_items).toarray(), strict=True):
        cooccurrences[item] = 0
        candidates = np.flatnonzero(cooccurrences)
        neighbors = candidates[
            np.argsort(-cooccurrences[candidates] / norms[candidates])[: settings["neighbors"]]
        ]
        if len(neighbors):
            target = item_columns[:, [item]].toarray().ravel()
            enet_path(
                item_columns[:, neighbors],
                target,
                positive=True,
                precompute=False,
                check_input=False,
                **solver_options,
            )
    return (time.perf_counter() - start) * train.shape[1] / SAMPLE_ITEM_COUNT / threads


print(json.dumps({"seconds": time_lenskit() if peer == "lenskit" else time_scikit_learn()}))
