"""Time PecanPy in its mode for sparse graphs. Arguments: edge list, vectors file, threads, settings as JSON."""

import json
import sys
import time

import numpy as np
from pecanpy import pecanpy

threads, settings = int(sys.argv[3]), json.loads(sys.argv[4])
graph = pecanpy.SparseOTF(p=settings["p"], q=settings["q"], workers=threads)
graph.read_edg(sys.argv[1], weighted=False, directed=False, delimiter=" ")
start = time.perf_counter()
vectors = graph.embed(
    dim=settings["dim"],
    num_walks=settings["walks"],
    walk_length=settings["length"] - 1,  # it counts steps
    window_size=settings["window"],
    epochs=1,
)
seconds = time.perf_counter() - start
np.savez(sys.argv[2], nodes=np.array(graph.nodes, int), inputs=vectors)
print(json.dumps({"seconds": seconds}))
