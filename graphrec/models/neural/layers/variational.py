"""The settings and the latent layer of the variational autoencoders, Mult-VAE and SVAE."""

from typing import Literal, override

import torch
from pydantic import Field
from torch import Tensor, nn

from graphrec.models.neural.settings import NeuralSettings

KL_ANNEALING_EPOCHS = 10  # the KL weight rises linearly to `beta` over these epochs


class VariationalSettings(NeuralSettings):
    loss: Literal["softmax"] = Field("softmax", description="The likelihood is always a softmax.")
    beta: float = Field(0.2, ge=0, description="The weight of the KL divergence from a standard Gaussian.")


class GaussianBottleneck(nn.Module):
    """Encodes a hidden layer as a Gaussian. It decodes a sample in training, and the mean otherwise."""

    def __init__(self, hidden_dim: int, latent_dim: int, beta: float) -> None:
        super().__init__()
        self.encoder = nn.Linear(hidden_dim, 2 * latent_dim)
        self.decoder = nn.Linear(latent_dim, hidden_dim)
        self.beta = beta
        # Start with a low variance. Unit noise would dominate the small initial means, and the decoder would learn
        # to ignore them.
        nn.init.constant_(self.encoder.bias[latent_dim:], -4)

    @override
    def forward(self, hidden: Tensor, epoch: int = KL_ANNEALING_EPOCHS) -> tuple[Tensor, Tensor]:
        """Return the decoded layer, and each row's weighted Kullback-Leibler divergence from the prior."""
        mean, log_variance = self.encoder(hidden).chunk(2, -1)
        latent = mean + torch.randn_like(mean) * (log_variance / 2).exp() if self.training else mean
        divergence = (mean**2 + log_variance.exp() - log_variance - 1).sum(-1) / 2
        return self.decoder(latent).tanh(), self.beta * min(epoch / KL_ANNEALING_EPOCHS, 1) * divergence
