"""Fit EASE in a separate process, so that its peak memory can be measured. Arguments: directory, settings."""

import json
import pickle
import sys
import time
from pathlib import Path

from graphrec.data.dataset import Dataset
from graphrec.models import registry
from graphrec.models.base import Run
from graphrec.models.fitted import FittedModel

directory, settings = Path(sys.argv[1]), json.loads(sys.argv[2])
data = pickle.loads((directory / "data.pickle").read_bytes())
registry.create_model("ease").fit(Dataset.from_columns(["a", "a"], ["A", "B"]), Run())  # loads the kernels
start = time.perf_counter()
fitted_model = FittedModel.fit("ease", registry.create_model("ease", settings), data, Run())
seconds = time.perf_counter() - start
(directory / "ease").write_bytes(fitted_model.to_bytes())
print(json.dumps({"seconds": seconds}))
