"""Fit one model in a separate process, so that its peak memory can be measured.

Arguments: dataset file, vectors file, model name, settings as JSON.
"""

import json
import pickle
import sys
import time
from pathlib import Path

import numpy as np

from graphrec.models import registry
from graphrec.models.base import Run

data, name, settings = pickle.loads(Path(sys.argv[1]).read_bytes()), sys.argv[3], json.loads(sys.argv[4])
start = time.perf_counter()
# One short walk from each node loads the kernels, or compiles them.
registry.create_model(name, settings | {"walks": 1, "length": 2}).fit(data, Run())
warmup_end = time.perf_counter()
model = registry.create_model(name, settings)
model.fit(data, Run())
seconds = time.perf_counter() - warmup_end
np.save(sys.argv[2], model.get_item_vectors())
print(json.dumps({"seconds": seconds, "startup": warmup_end - start}))
