"""The result of a fit or of a model search."""

from dataclasses import dataclass, field
from typing import Any

from graphrec.models.fitted import FittedModel


@dataclass(frozen=True)
class FitResult:
    fitted_model: FittedModel
    selection_reason: str = ""  # set only by a model search, as is `search_results`
    search_results: list[dict[str, Any]] = field(default_factory=list)  # one row per model and window
