"""Target attention of a candidate over a history, shared by NAIS and the click-through rate networks."""

from collections.abc import Iterator
from typing import Any, override

import torch
from torch import Tensor, nn
from torch.nn import functional

BLOCK_ELEMENT_COUNT = 2**18  # hidden activations per block, sized for the CPU cache


class TargetAttention(nn.Module):
    """Scores each history item for a candidate: one hidden layer on their element-wise product, their pair, or both."""

    def __init__(self, dim: int, hidden_dim: int, uses_product: bool = True, uses_pair: bool = True) -> None:
        super().__init__()
        self.product = nn.Linear(dim, hidden_dim) if uses_product else None
        self.pair = nn.ModuleList(nn.Linear(dim, hidden_dim) for _ in range(2)) if uses_pair else None
        self.out = nn.Parameter(torch.full((hidden_dim,), 1 / hidden_dim))

    @override
    def forward(self, candidates: Tensor, history: Tensor) -> Tensor:
        """Return logits of shape (rows, candidates, positions)."""
        if candidates.shape[1] > len(self.out):
            return self._score_many_candidates(candidates, history)
        hidden: Any = 0 if self.product is None else self.product(candidates[:, :, None] * history[:, None])
        if self.pair is not None:
            hidden = hidden + self.pair[0](candidates)[:, :, None] + self.pair[1](history)[:, None]
        return hidden.relu() @ self.out

    def _score_many_candidates(self, candidates: Tensor, history: Tensor) -> Tensor:
        """Fold each history item into the weights of a layer on the candidates, which is cheaper if there are many."""
        rows, length, dim = history.shape
        position_weights = history.new_zeros(
            rows, len(self.out), length, dim + 1
        )  # the last column is the bias
        if self.product is not None:
            position_weights[..., :-1] += history[:, None] * self.product.weight[:, None]
            position_weights[..., -1] += self.product.bias[:, None]
        if self.pair is not None:
            position_weights[..., :-1] += self.pair.get_parameter("0.weight")[:, None]
            position_weights[..., -1] += (self.pair[1](history) + self.pair.get_parameter("0.bias")).mT
        inputs = functional.pad(candidates, (0, 1), value=1).expand(rows, -1, -1)
        return BlockwiseReluLayer.apply(position_weights, inputs, self.out)


class BlockwiseReluLayer(torch.autograd.Function):
    """Applies each position's linear layer to each input, then ReLU, then a dot product with `output_weights`.

    The hidden activations dominate memory, so they are computed in blocks and recomputed for the gradient.
    """

    @staticmethod
    @override
    def forward(ctx: Any, position_weights: Tensor, inputs: Tensor, output_weights: Tensor) -> Tensor:
        ctx.save_for_backward(position_weights, inputs, output_weights)
        sums = inputs.new_empty(*inputs.shape[:2], position_weights.shape[2])
        for block, hidden in _iter_hidden_blocks(position_weights, inputs):
            sums[block] = (output_weights[None] @ hidden.relu_().flatten(2)).view_as(hidden[:, 0]).mT
        return sums

    @staticmethod
    @override
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        position_weights, inputs, output_weights = ctx.saved_tensors
        scaled_weights = (position_weights * output_weights[:, None, None]).flatten(1, 2)
        weight_gradient, input_gradient = torch.zeros_like(scaled_weights), inputs.new_empty(inputs.shape)
        for block, hidden in _iter_hidden_blocks(position_weights, inputs):
            hidden_gradient = hidden.gt_(0).mul_(gradients[0][block].mT.contiguous()[:, None]).flatten(1, 2)
            weight_gradient[block[0]].baddbmm_(hidden_gradient, inputs[block])
            input_gradient[block] = hidden_gradient.mT @ scaled_weights[block[0]]
        weight_gradient = weight_gradient.view_as(position_weights)
        return (
            weight_gradient * output_weights[:, None, None],
            input_gradient,
            (weight_gradient * position_weights).sum((0, 2, 3)),
        )


def _iter_hidden_blocks(
    position_weights: Tensor, inputs: Tensor
) -> Iterator[tuple[tuple[slice, slice], Tensor]]:
    """Yield slices of rows and inputs, and their pre-activations of shape (rows, units, positions, inputs)."""
    rows, units, length, _ = position_weights.shape
    input_count = inputs.shape[1]
    inputs_per_block = (
        max(BLOCK_ELEMENT_COUNT // (units * length), 32) if position_weights.is_cpu else rows * input_count
    )
    rows_per_block = max(inputs_per_block // input_count, 1)
    for row in range(0, rows, rows_per_block):
        for first_input in range(0, input_count, inputs_per_block):
            block = slice(row, row + rows_per_block), slice(first_input, first_input + inputs_per_block)
            yield (
                block,
                (position_weights[block[0]].flatten(1, 2) @ inputs[block].mT).unflatten(1, (units, length)),
            )
