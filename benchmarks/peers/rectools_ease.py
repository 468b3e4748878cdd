"""Time RecTools' EASE, and save the test users' top 20 items. Arguments: directory, L2 penalty."""

import json
import sys
import time

import numpy as np
import pandas as pd
from rectools.dataset import Dataset
from rectools.models import EASEModel
from scipy.sparse import load_npz

directory, penalty = sys.argv[1], float(sys.argv[2])
train, users = load_npz(f"{directory}/train.npz").tocoo(), np.load(f"{directory}/users.npy")
events = {"user_id": train.row, "item_id": train.col, "weight": train.data, "datetime": pd.Timestamp(0)}
data = Dataset.construct(pd.DataFrame(events))
start = time.perf_counter()
model = EASEModel(regularization=penalty).fit(data)
seconds = time.perf_counter() - start
# Rank here, because RecTools' own ranking would raise the peak memory, which must reflect only fitting.
model.weight = np.ascontiguousarray(model.weight)
items, ranked_lists = data.item_id_map.external_ids, []
for user_batch in np.array_split(users, 20):
    seen = train.tocsr()[user_batch][:, items]
    ranked_lists.append(items[np.argsort(np.where(seen.toarray(), np.inf, -(seen @ model.weight)))[:, :20]])
np.save(f"{directory}/lists.npy", np.vstack(ranked_lists))
print(json.dumps({"seconds": seconds}))
