"""Time gensim's skip-gram on precomputed walks. Arguments: walks file, vectors file, threads, settings as JSON."""

import json
import sys
import time

import numpy as np
from gensim.models import Word2Vec

walks_path, vectors_path, threads, settings = (
    sys.argv[1],
    sys.argv[2],
    int(sys.argv[3]),
    json.loads(sys.argv[4]),
)
model = Word2Vec(
    sg=1,
    vector_size=settings["dim"],
    window=settings["window"],
    negative=settings["negatives"],
    sample=0,
    min_count=1,
    workers=threads,
    **settings.get("gensim", {}),
)
model.build_vocab(corpus_file=walks_path)  # not timed
start = time.perf_counter()
model.train(corpus_file=walks_path, total_words=model.corpus_total_words, epochs=settings.get("epochs", 1))
seconds = time.perf_counter() - start
np.savez(
    vectors_path, nodes=np.array(model.wv.index_to_key, int), inputs=model.wv.vectors, outputs=model.syn1neg
)
print(json.dumps({"seconds": seconds}))
