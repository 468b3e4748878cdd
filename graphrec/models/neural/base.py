"""The base class of models that store a network's weights as arrays and run the network to score."""

from functools import cached_property
from typing import Annotated, ClassVar, override

import numpy as np
import torch
from scipy.sparse import csr_array

from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.models.base import ABSENT, Model, Queries, Run, Scores
from graphrec.models.neural.histories import iter_history_batches
from graphrec.models.neural.network import Network
from graphrec.models.neural.settings import NEURAL_RANGES, NeuralSettings
from graphrec.models.neural.training.trainer import train_network, use_torch_threads
from graphrec.models.sequence.repeats import SequenceModel
from graphrec.models.storage.schema import StoredAs


class NeuralModel[S: NeuralSettings](Model[S], SequenceModel):
    """Subclasses set `network_class`. No network has per-user parameters, so it can score any history."""

    network_class: ClassVar[type[Network]]
    ranges = NEURAL_RANGES

    weights: dict[str, np.ndarray]
    is_trained: Annotated[np.ndarray, StoredAs("known")]  # a mask of the items that had training events

    @override
    def fit(self, data: Dataset, run: Run) -> None:
        network = train_network(self.network_class, type(self).__name__, self.settings, data, run)
        self.weights = {name: weight.numpy() for name, weight in network.state_dict().items()}
        self.is_trained = data.item_degrees > 0
        if network.is_sequential:
            self.fit_repeats(data.events)
        vars(self).pop("network", None)

    @cached_property
    def network(self) -> Network:
        with torch.device("meta"):
            network = self.network_class(self.settings, len(self.is_trained))
        network.load_state_dict(
            {name: torch.tensor(weight) for name, weight in self.weights.items()}, assign=True
        )
        return network.eval().requires_grad_(False)

    def get_input_events(self, queries: Queries) -> Events:
        """Return the network's input: the latest `length` events of each query, on trained items only."""
        events = queries.events.filter_by_mask(self.is_trained[queries.events.item])
        return self.network.preprocess_events(events).take_latest(self.settings.length)

    @override
    def score(self, queries: Queries, candidates: csr_array | None = None) -> Scores:
        events = self.get_input_events(queries)
        network = self.network
        if candidates is not None:
            events = events.filter_by_mask(np.diff(candidates.indptr)[events.row] > 0)
        scores = np.full((len(queries), len(self.is_trained)), ABSENT, np.float32)
        max_positions = (
            candidates is None and network.max_full_ranking_positions
        ) or network.max_batch_positions
        # Intra-op threads would synchronize at every small operation. Callers run batches in parallel instead.
        with use_torch_threads(1):
            for rows, histories in iter_history_batches(events, max_positions):
                if candidates is None:
                    scores[rows] = network.predict_scores(
                        histories, torch.arange(len(self.is_trained))[None]
                    ).numpy()
                else:
                    items = _pad_candidates(candidates[rows])
                    scores[rows[:, None], items] = network.predict_scores(
                        histories, torch.from_numpy(items)
                    ).numpy()
        scores[:, ~self.is_trained] = ABSENT
        return scores


def _pad_candidates(candidates: csr_array) -> np.ndarray:
    """Return the column indices of each row, padded to equal length by repeating the row's last column."""
    entry_indices = candidates.indptr[:-1, None] + np.arange(np.diff(candidates.indptr).max())
    return candidates.indices[np.minimum(entry_indices, candidates.indptr[1:, None] - 1)].astype(np.int64)
