"""The interface between a network and the training loop, and its base implementations."""

from typing import Any, ClassVar, override

import torch
from torch import Tensor, nn
from torch.nn import functional

from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.models.base import Run
from graphrec.models.neural.histories import PaddedHistories
from graphrec.models.neural.layers.common import ItemEncoder, create_embedding
from graphrec.models.neural.settings import NeuralSettings
from graphrec.models.neural.training import svd_init
from graphrec.models.neural.training.examples import ExampleLayout, TrainingBatch
from graphrec.models.neural.training.losses import LOSSES, MASKED_LOGIT, LogPartition

MAX_SCORED_PAIRS = 2**18  # (history item, candidate) pairs per scoring call
MAX_BATCH_SIZE = 8192


class Network[S: NeuralSettings](nn.Module):
    """Encodes a history with `encode`, and scores candidates against the encoding with `score_items`.

    The constructor creates the parameters that are saved. It also runs, without data, when a version is loaded.
    """

    is_sequential: ClassVar[bool] = True  # False if a history is an unordered set
    shares_negatives: ClassVar[bool] = False
    validation_candidate_count: ClassVar[int] = 200  # sampled items that validation ranks a target against
    max_batch_positions: ClassVar[int] = 4096  # history positions per inference batch
    # A lower limit for ranking all items, if cost grows with positions times items.
    max_full_ranking_positions: ClassVar[int | None] = None
    layout = ExampleLayout(is_windowed=False)

    def __init__(self, settings: S, n_items: int) -> None:
        super().__init__()
        self.settings = settings
        self.n_items = n_items
        self.items: nn.Module = create_embedding(n_items, settings.dim)
        self.bias = create_embedding(n_items, 1, 0)

    def preprocess_events(self, events: Events) -> Events:
        """Return the network's input events. Consecutive events on the same item are collapsed into the last one."""
        if not self.is_sequential:
            return events.distinct
        events = events.positive
        is_run_end = events.recency_rank == 0
        is_run_end[:-1] |= events.item[:-1] != events.item[1:]
        return events.filter_by_mask(is_run_end)

    def get_default_batch_size(self, event_count: int) -> int:
        """Return the default number of events per batch, for a training set of `event_count` events."""
        return min(int(5 * event_count**0.5) + 1, MAX_BATCH_SIZE)

    def initialize_from_data(self, data: Dataset, run: Run) -> None:
        """Build the data-dependent modules and initial weights. `data` excludes the validation events."""

    def finalize_training(self) -> None:
        """Discard training-only modules: replace an item encoder with a table of its output vectors."""
        if isinstance(self.items, ItemEncoder):
            self.items = self.items.to_embedding()

    def embed_items(self, items: Tensor) -> Tensor:
        """Return the embeddings of `items` scaled by sqrt(dim), the magnitude that suits the input of a deep
        network.
        """
        return self.items(items) * self.settings.dim**0.5

    def encode(self, histories: PaddedHistories) -> Any:
        raise NotImplementedError

    def score_items(self, state: Any, items: Tensor) -> Tensor:
        """Return logits for `items`, of shape (1, candidates) if shared by all histories or else (rows, candidates)."""
        raise NotImplementedError

    def encode_positions(self, batch: TrainingBatch) -> Any:
        """Return an encoding for each prediction position of `batch`. It differs from `encode` only for windowed
        rows.
        """
        return self.encode(batch)

    def compute_loss(self, batch: TrainingBatch) -> Tensor:
        return self.compute_ranking_loss(self.encode_positions(batch), batch)

    def compute_ranking_loss(self, state: Any, batch: TrainingBatch) -> Tensor:
        items = torch.cat((batch.targets, batch.negatives), 1)
        return self.compute_sampled_loss(self.score_items(state, items), items, batch)

    def compute_sampled_loss(self, scores: Tensor, items: Tensor, batch: TrainingBatch) -> Tensor:
        """Return the mean loss. Each row of `scores` and `items` has a position's target, then its negatives."""
        assert batch.log_odds is not None
        assert batch.ignored_negatives is not None
        scores = scores - batch.log_odds[items]
        return LOSSES[self.settings.loss](
            scores[:, :1], scores[:, 1:].masked_fill(batch.ignored_negatives, MASKED_LOGIT)
        ).mean()

    def predict_scores(self, histories: PaddedHistories, items: Tensor) -> Tensor:
        """Return the served scores, which are log probabilities."""
        return functional.logsigmoid(self.compute_logits(histories, items))

    def compute_logits(self, histories: PaddedHistories, items: Tensor) -> Tensor:
        state = self.encode(histories)
        chunk_size = max(MAX_SCORED_PAIRS // histories.items.numel(), 1)
        return torch.cat([self.score_items(state, chunk) for chunk in items.split(chunk_size, 1)], 1)


class DotProductNetwork[S: NeuralSettings](Network[S]):
    """Encodes a history as one vector, and scores items by dot product. The rows of a batch share their negatives."""

    shares_negatives = True
    validation_candidate_count = 4096
    max_batch_positions = 16384

    def get_output_embeddings(self, items: Tensor) -> tuple[Tensor, Tensor]:
        """Return the output vectors and biases of `items`."""
        return self.items(items), self.bias(items)[..., 0]

    @override
    def score_items(self, state: Tensor, items: Tensor) -> Tensor:
        vectors, bias = self.get_output_embeddings(items)
        if len(items) == 1:
            return torch.addmm(bias, state, vectors[0].T)
        return (state[:, None] * vectors).sum(2) + bias

    @override
    def compute_ranking_loss(self, state: Tensor, batch: TrainingBatch) -> Tensor:
        return self.compute_shared_negative_loss(state, batch.targets, batch.target_mask, batch)

    def compute_shared_negative_loss(
        self, states: Tensor, targets: Tensor, target_weights: Tensor, batch: TrainingBatch
    ) -> Tensor:
        """Return the loss of each state's `targets` against the batch's negatives, averaged by `target_weights`."""
        items = torch.cat((targets.flatten(), batch.negatives[0]))
        vectors, bias = self.get_output_embeddings(items)
        if batch.log_odds is not None:
            bias = bias - batch.log_odds[items]
        sizes = [targets.numel(), batch.negatives.numel()]
        target_vectors, vectors = vectors.split(sizes)
        target_bias, bias = bias.split(sizes)
        positive_scores = (states[:, None] * target_vectors.view(*targets.shape, -1)).sum(
            2
        ) + target_bias.view_as(targets)
        if self.settings.loss == "softmax":
            losses = LogPartition.apply(states, vectors, bias, batch.ignored_negatives) - positive_scores
            losses = losses if batch.log_odds is None else functional.softplus(losses)
        else:
            negative_scores = torch.addmm(bias, states, vectors.T)
            negative_scores = (
                negative_scores
                if batch.ignored_negatives is None
                else negative_scores.masked_fill(batch.ignored_negatives, MASKED_LOGIT)
            )
            losses = LOSSES[self.settings.loss](positive_scores, negative_scores)
        return (losses * target_weights).sum() / target_weights.sum()

    @override
    def predict_scores(self, histories: PaddedHistories, items: Tensor) -> Tensor:
        all_items = torch.arange(self.n_items)[None]
        scores = self.score_items(self.encode(histories), all_items).log_softmax(1)
        return scores if torch.equal(items, all_items) else scores.gather(1, items.expand(len(scores), -1))


class SequenceNetwork[S: NeuralSettings](DotProductNetwork[S]):
    """Trains on windows of a history, with tied input and output item embeddings."""

    layout = ExampleLayout(is_windowed=True, masks_past_items=True)

    @override
    def initialize_from_data(self, data: Dataset, run: Run) -> None:
        self.items.get_parameter("weight").data += svd_init.embed_sequences(data.events, self.settings.dim)


class CausalNetwork[S: NeuralSettings](SequenceNetwork[S]):
    """Encodes every prefix of a window in one pass. Implement `forward`, in which no position may use a later one."""

    @override
    def forward(self, histories: PaddedHistories) -> Tensor:
        raise NotImplementedError

    @override
    def encode(self, histories: PaddedHistories) -> Tensor:
        return histories.select_last(self(histories))

    @override
    def encode_positions(self, batch: TrainingBatch) -> Tensor:
        return batch.select_positions(self(batch))


def pool_items(histories: PaddedHistories, vectors: Tensor) -> Tensor:
    """Return the weighted sum of each row's `vectors`, divided by sqrt(length) so that its norm does not grow."""
    return (vectors * histories.weights[..., None]).sum(1) * histories.lengths[:, None] ** -0.5


def pool_leave_one_out(batch: TrainingBatch, vectors: Tensor) -> Tensor:
    """Return `pool_items` for each prediction position, excluding that position's item, which is its target."""
    weighted_vectors = vectors * batch.weights[..., None]
    other_item_counts = (batch.lengths - 1).clamp(min=1)
    return batch.select_positions(
        (weighted_vectors.sum(1, keepdim=True) - weighted_vectors) * other_item_counts[:, None, None] ** -0.5
    )
