"""Time LibRecommender's Rust core on Swing for all items. Arguments: a saved CSR matrix, threads, cache size."""

import json
import sys
import time
from types import SimpleNamespace

import recfarm
from scipy.sparse import load_npz


def convert_to_lists(matrix):
    return SimpleNamespace(
        sparse_indices=matrix.indices.tolist(),
        sparse_indptr=matrix.indptr.tolist(),
        sparse_data=matrix.data.tolist(),
    )


matrix, threads = load_npz(sys.argv[1]), int(sys.argv[2])
cache_size = int(sys.argv[3])
model = recfarm.Swing(
    100, 1.0, cache_size, *matrix.shape, convert_to_lists(matrix), convert_to_lists(matrix.T.tocsr()), {}, 0.0
)
start = time.perf_counter()
model.compute_swing(threads)
print(json.dumps({"seconds": time.perf_counter() - start, "scores": model.num_swing_elements()}))
