"""Time similaripy and implicit on the top 100 of each item. Arguments: a saved CSR matrix, and threads."""

import json
import sys
import timeit
import warnings

import similaripy
from implicit.nearest_neighbours import CosineRecommender
from scipy.sparse import csr_matrix, load_npz

warnings.simplefilter("ignore")
user_items, threads = csr_matrix(load_npz(sys.argv[1])), int(sys.argv[2])
user_items_float64 = user_items.astype(float)
options = {"k": 100, "num_threads": threads, "verbose": False, "format_output": "coo"}
jobs = {
    "similaripy cosine": lambda: similaripy.cosine(user_items.T, user_items, **options),
    "similaripy rp3beta": lambda: similaripy.rp3beta(
        user_items.T, user_items, alpha=0.8, beta=0.4, **options
    ),
    "implicit cosine": lambda: CosineRecommender(100, threads).fit(user_items_float64, show_progress=False),
}
print(json.dumps({name: min(timeit.repeat(job, number=1, repeat=5)) for name, job in jobs.items()}))
