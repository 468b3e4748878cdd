"""Time implicit's ALS per sweep, or its top 20 from given vectors. Arguments: directory, job, threads, settings."""

import json
import sys
import time
import timeit

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix, load_npz
from threadpoolctl import threadpool_limits

directory, job, threads, settings = sys.argv[1], sys.argv[2], int(sys.argv[3]), json.loads(sys.argv[4])
train, users = csr_matrix(load_npz(f"{directory}/train.npz")), np.load(f"{directory}/users.npy")
threadpool_limits(1, "blas")  # as implicit recommends
model = AlternatingLeastSquares(num_threads=threads, random_state=0, **settings)

if job == "top":
    model.user_factors, model.item_factors = (np.load(f"{directory}/{n}.npy") for n in ("tastes", "factors"))
    seen = train[users]
    np.save(f"{directory}/lists.npy", model.recommend(users, seen, N=20)[0])
    durations = []
    for blas_threads in (1, threads):  # `recommend` uses BLAS, so take the faster of the two thread counts.
        threadpool_limits(blas_threads, "blas")
        durations += timeit.repeat(lambda: model.recommend(users, seen, N=20), number=1, repeat=2)
    print(json.dumps({"seconds": min(durations)}))
else:
    seconds, ranked_lists = [0.0], []

    def record_sweep(*_):
        global start
        seconds.append(seconds[-1] + time.perf_counter() - start)
        ranked_lists.append(model.recommend(users, train[users], N=20)[0])
        start = time.perf_counter()

    start = time.perf_counter()
    model.fit(train, show_progress=False, callback=record_sweep)
    np.save(f"{directory}/lists.npy", ranked_lists)
    print(json.dumps({"seconds": seconds[1:]}))
