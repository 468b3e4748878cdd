"""The gensim engine: streams a corpus to gensim's Word2Vec in a worker process."""

import logging

import numpy as np

from graphrec.kernels.skipgram.sgns import SkipGramTables
from graphrec.models.base import Run
from graphrec.models.checks import check_not_diverged
from graphrec.models.embedding.corpus import Corpus, split_epoch
from graphrec.models.embedding.gensim_process import start_worker
from graphrec.models.embedding.settings import GensimSettings, SkipGramSettings
from graphrec.parallel import LOCK_FREE_MESSAGE
from graphrec.progress import track_progress

logger = logging.getLogger(__name__)


def train_tables(tables: SkipGramTables, corpus: Corpus, settings: SkipGramSettings, run: Run) -> None:
    """Train `tables` in place."""
    workers = 1 if run.is_deterministic else run.threads
    if workers > 1:
        logger.info(LOCK_FREE_MESSAGE)
    cbow = isinstance(settings, GensimSettings) and settings.cbow
    hierarchical = isinstance(settings, GensimSettings) and settings.hierarchical
    options = {
        "sg": int(not cbow),
        "hs": int(hierarchical),
        "vector_size": settings.dim,
        "window": settings.window,
        "negative": 0 if hierarchical else settings.negatives,
        "ns_exponent": settings.negative_exponent,
        "sample": settings.subsample,
        "min_count": 1,
        "workers": workers,
        "seed": run.seed % 2**32,
    }
    input_vectors, output_vectors = tables.inputs[:, : settings.dim], tables.outputs[:, : settings.dim]
    with (
        start_worker(
            "train_word2vec",
            options=options,
            counts=corpus.counts,
            input_vectors=input_vectors,
            output_vectors=output_vectors,
            learning_rates=(settings.learning_rate * np.linspace(1, 0.004, settings.epochs + 1)).tolist(),
        ) as worker,
        track_progress("Training", settings.epochs * len(corpus), "sentences") as update_progress,
    ):
        for epoch in range(settings.epochs):
            for start, stop in split_epoch(corpus):
                sentences = corpus.generate_sentences(epoch, start, stop)
                worker.send_message((sentences.indptr, sentences.tokens))
                update_progress(stop - start)
            worker.send_message(None)
            check_not_diverged(epoch, worker.receive_reply())
        input_vectors[:], output_vectors[:] = worker.receive_reply()
