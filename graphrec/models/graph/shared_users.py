"""Handling of popular items in Adamic/Adar and Swing: user sampling bounds the cost, and damping lowers scores."""

import logging
from typing import Any

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from graphrec.data.dataset import Dataset
from graphrec.models.graph.base import ROUNDING_SCALE, NeighborSettings, create_history_field

logger = logging.getLogger(__name__)


def create_max_users_field(default: int) -> Any:
    description = "An item with more users is scored from a fixed sample of this many; `none` for no cap."
    return Field(default, ge=2, lt=2**31, description=description)


def create_damping_field(default: float) -> Any:
    description = "Divide a score by (the related item's users / damp_from) ^ this; 0 is the published form."
    return Field(default, ge=0, le=2, description=description)


class SharedUserSettings(NeighborSettings):
    history: int | None = create_history_field(10)
    max_users: int | None = create_max_users_field(2000)
    damping: float = create_damping_field(0)
    damp_from: int = Field(
        50, gt=0, lt=2**31, description="Items with no more users than this are not damped."
    )

    def get_top_k_options(self, data: Dataset) -> dict[str, Any]:
        """Return `NeighborSearch.top_k_options`, which divide each candidate's scores by its damping factor."""
        damping_factors = np.maximum(data.item_degrees / self.damp_from, 1) ** self.damping
        return {
            "neighbor_count": self.neighbors,
            "column_scale": damping_factors,
            "rounding_scale": ROUNDING_SCALE,
        }


def get_users_in_sample_order(
    data: Dataset, min_items: int = 2, max_items: int | None = None
) -> tuple[csr_array, np.ndarray]:
    """Return the (users, items) matrix and sample keys of the users with `min_items` to `max_items` items."""
    degrees = np.diff(data.matrix.indptr)[data.sample_order]
    users = data.sample_order[(degrees >= min_items) & (degrees <= (max_items or np.inf))]
    return data.matrix[users], data.sample_keys[users]


def log_max_users_cap(item_count: int, max_users: int) -> None:
    subject = "1 item was" if item_count == 1 else f"{item_count:,} items were"
    logger.info(f"{subject} scored from a sample of {max_users:,} users. Set max_users to change this limit.")
