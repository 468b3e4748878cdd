"""RecBole's GRU4Rec, LightGCN or NAIS; see accuracy_curve.py. NAIS is timed and not scored."""

import contextlib
import itertools
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch
from accuracy_curve import (
    DEVICE,
    EVENT_ITEMS,
    EVENT_USERS,
    MODEL,
    SETTINGS,
    SHAPE,
    LearningCurve,
    get_histories,
    select_top_k,
)
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.trainer import Trainer
from recbole.utils import get_model
from scipy.sparse import dok_matrix

warnings.simplefilter("ignore")
del sys.argv[1:]  # RecBole reads these as settings
# RecBole predates NumPy 2 and SciPy 1.13, and its compatibility code fails on both.
Config.compatibility_settings = lambda self: None
dok_matrix._update = lambda self, entries: self._dict.update(entries)


def rank_items():
    model.eval()
    items = dataset.id2token("item_id", np.arange(1, dataset.item_num)).astype(int)
    users = np.unique(EVENT_USERS)
    if MODEL == "LightGCN":
        user_vectors, item_vectors = model.forward()
        scores = user_vectors[dataset.token2id("user_id", users.astype(str).tolist())] @ item_vectors.T
    else:
        recbole_indices = np.zeros(SHAPE[1], np.int64)
        max_length = config["MAX_ITEM_LIST_LENGTH"]
        recbole_indices[items] = np.arange(1, dataset.item_num)
        recent_histories = [
            torch.tensor(recbole_indices[history[-max_length:]])
            for history in get_histories()
            if len(history)
        ]
        padded = torch.nn.utils.rnn.pad_sequence(recent_histories, batch_first=True).to(DEVICE)
        scores = model.full_sort_predict({"item_id_list": padded, "item_length": (padded > 0).sum(1)})
    return select_top_k(scores[:, 1:], users, items)


with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
    Path("log").mkdir()
    header = "user_id:token\titem_id:token\ttimestamp:float"
    np.savetxt(
        "log/log.inter",
        np.c_[EVENT_USERS, EVENT_ITEMS, np.arange(len(EVENT_USERS))],
        "%d",
        "\t",
        header=header,
        comments="",
    )
    base_config = {
        "data_path": ".",
        "load_col": {"inter": ["user_id", "item_id", "timestamp"]},
        # RecBole's loaders need non-empty evaluation sets, so only the last 0.01% of events is held out.
        "eval_args": {"split": {"RS": [0.9999, 0.00005, 0.00005]}, "group_by": "none", "order": "TO"},
        "reproducibility": False,
    }
    config = Config(MODEL, "log", config_dict=base_config | SETTINGS)
    dataset = create_dataset(config)
    loader = data_preparation(config, dataset)[0]
    model = get_model(MODEL)(config, loader._dataset).to(config["device"])
    trainer, curve = Trainer(config, model), LearningCurve(None if MODEL == "NAIS" else rank_items)
    for epoch in itertools.count():
        trainer._train_epoch(loader, epoch)
        if curve.record_epoch():
            break
