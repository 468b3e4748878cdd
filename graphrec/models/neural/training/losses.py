"""Ranking losses.

Each maps (positions, targets) positive scores and (positions, negatives) negative scores to a loss per target.
"""

import math
from collections.abc import Callable
from typing import Any, override

import torch
from torch import Tensor
from torch.nn.functional import softplus

MASKED_LOGIT = -1e4  # Contributes nothing to a softmax or a loss. Unlike -inf, it never produces NaN.
NEGATIVE_WEIGHT = 4  # the total weight of the negatives in the log loss, for any sample size
HINGE_MARGIN = 1
LOG2_E = 1 / math.log(2)
BPR_MAX_PENALTY = 0.5


def compute_softmax_loss(positive_scores: Tensor, negative_scores: Tensor) -> Tensor:
    return softplus(negative_scores.logsumexp(1, keepdim=True) - positive_scores)


def compute_log_loss(positive_scores: Tensor, negative_scores: Tensor) -> Tensor:
    return softplus(-positive_scores) + NEGATIVE_WEIGHT * softplus(negative_scores).mean(1, keepdim=True)


def compute_bpr_loss(positive_scores: Tensor, negative_scores: Tensor) -> Tensor:
    return softplus(negative_scores[:, None] - positive_scores[..., None]).mean(2)


def compute_bpr_max_loss(positive_scores: Tensor, negative_scores: Tensor) -> Tensor:
    negative_weights = negative_scores.softmax(1)[:, None]
    win_probability = (
        negative_weights * torch.sigmoid(positive_scores[..., None] - negative_scores[:, None])
    ).sum(2)
    return BPR_MAX_PENALTY * (negative_weights * negative_scores[:, None] ** 2).sum(2) - torch.log(
        win_probability + 1e-12
    )


def compute_hinge_loss(positive_scores: Tensor, negative_scores: Tensor) -> Tensor:
    return torch.relu(HINGE_MARGIN + negative_scores[:, None] - positive_scores[..., None]).mean(2)


LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "softmax": compute_softmax_loss,
    "log": compute_log_loss,
    "bpr": compute_bpr_loss,
    "bpr-max": compute_bpr_max_loss,
    "hinge": compute_hinge_loss,
}


class LogPartition(torch.autograd.Function):
    """The row-wise `logsumexp(states @ vectors.T + bias)` as a column, excluding the entries in `mask`.

    The score matrix is the largest array in training. It is allocated once, and the gradient is three matrix
    products.
    """

    @staticmethod
    @override
    def forward(ctx: Any, states: Tensor, vectors: Tensor, bias: Tensor, mask: Tensor | None) -> Tensor:
        # exp2 takes half the time of exp.
        scores = torch.addmm(bias * LOG2_E, states, vectors.T * LOG2_E)
        if mask is not None:
            scores.masked_fill_(mask, MASKED_LOGIT)
        row_maxima = scores.amax(1, keepdim=True)
        row_sums = scores.sub_(row_maxima).exp2_().sum(1, keepdim=True)
        ctx.save_for_backward(states, vectors, scores, row_sums)
        return row_maxima / LOG2_E + row_sums.log()

    @staticmethod
    @override
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        states, vectors, exponentials, row_sums = ctx.saved_tensors
        scale = gradients[0] / row_sums
        return (
            (exponentials @ vectors) * scale,
            exponentials.T @ (states * scale),
            scale[:, 0] @ exponentials,
            None,
        )
