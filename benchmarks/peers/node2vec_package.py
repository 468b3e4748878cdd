"""Time the node2vec package. Arguments: edge list, vectors file, threads, settings as JSON."""

import json
import sys
import time

import networkx as nx
import numpy as np
from node2vec import Node2Vec

graph, threads, settings = nx.read_edgelist(sys.argv[1]), int(sys.argv[3]), json.loads(sys.argv[4])
start = time.perf_counter()
walker = Node2Vec(
    graph,
    dimensions=settings["dim"],
    walk_length=settings["length"],
    num_walks=settings["walks"],
    p=settings["p"],
    q=settings["q"],
    workers=threads,
    quiet=True,
)
model = walker.fit(window=settings["window"], negative=settings["negatives"], min_count=1, epochs=1, sample=0)
seconds = time.perf_counter() - start
np.savez(sys.argv[2], nodes=np.array(model.wv.index_to_key, int), inputs=model.wv.vectors)
print(json.dumps({"seconds": seconds}))
