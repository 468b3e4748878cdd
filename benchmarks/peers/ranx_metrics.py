"""Evaluate ranked lists with ranx. Arguments: a JSON file with "lists" and "truth", and k."""

import json
import os
import sys
from pathlib import Path

os.environ["NUMBA_DISABLE_JIT"] = "1"  # compiling takes longer than the job

from ranx import Qrels, Run, evaluate

payload, k = json.loads(Path(sys.argv[1]).read_text()), sys.argv[2]
qrels = Qrels(
    {str(query_index): {str(item): 1 for item in items} for query_index, items in enumerate(payload["truth"])}
)
run = Run(
    {
        str(query_index): {str(item): float(-rank) for rank, item in enumerate(items)}
        for query_index, items in enumerate(payload["lists"])
    }
)
scores = evaluate(qrels, run, [f"{name}@{k}" for name in ("ndcg", "recall", "hit_rate", "mrr")])
print(json.dumps({name.replace("hit_rate", "hit"): float(value) for name, value in scores.items()}))
