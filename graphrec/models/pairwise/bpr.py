"""Bayesian personalized ranking (Rendle et al., 2009), with a hard negative chosen from several samples."""

from typing import override

from graphrec.data.dataset import Dataset
from graphrec.models.base import Run
from graphrec.models.checks import require_events
from graphrec.models.pairwise.base import PairwiseModel, PairwiseSettings


class BPR(PairwiseModel[PairwiseSettings]):
    """With `negatives=1` the negative is uniform, as in the paper."""

    @override
    def fit(self, data: Dataset, run: Run) -> None:
        from graphrec.models.pairwise.trainer import PairwiseTrainer

        require_events(data, "bpr")
        trainer, dim = PairwiseTrainer(data, self.settings, run), self.settings.dim
        items, users = trainer.create_table(len(data.items), dim), trainer.create_table(len(data.users), dim)
        trainer.fit(data.events.distinct, items, users, excluded_negatives=data.matrix)
        self.finalize_fit(data, items.vectors[:, :dim], users.vectors[:, :dim], items.bias)
