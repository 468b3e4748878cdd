"""Time implicit's `ranking_metrics_at_k` on a given neighbor matrix. Arguments: directory, k, threads."""

import json
import sys
import time

import numpy as np
from implicit.evaluation import ranking_metrics_at_k
from implicit.nearest_neighbours import ItemItemRecommender, NearestNeighboursScorer
from scipy.sparse import csr_matrix, load_npz

directory, k, threads = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
train, test, neighbors = (
    csr_matrix(load_npz(f"{directory}/{n}.npz"), dtype=np.float64) for n in ("train", "test", "model")
)
model = ItemItemRecommender(num_threads=threads)
model.similarity, model.scorer = neighbors, NearestNeighboursScorer(neighbors)
durations = []
for _ in range(3):
    start = time.perf_counter()
    result = ranking_metrics_at_k(model, train, test, K=k, show_progress=False, num_threads=threads)
    durations.append(time.perf_counter() - start)
print(json.dumps({"seconds": min(durations), "ndcg": result["ndcg"]}))
