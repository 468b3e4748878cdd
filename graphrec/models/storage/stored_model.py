"""A model as stored names and plain values. Listing versions imports this, so it imports no array library."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from graphrec.errors import GraphRecError

FIRST_SCHEMA_VERSION = 1  # also the version of a model that was saved without one
MEMBERS_FIELD = "members"  # the stored name of a composite's `dict[str, FittedModel]`
UNSET: Any = object()  # the value of a declared field that `fit` did not assign


class IncompatibleModelError(GraphRecError):
    """A saved model that this release cannot load with the scores that it had."""

    code = "incompatible_model"


@dataclass(eq=False)
class StoredModel:
    kind: str  # the name in the registry
    schema_version: int
    settings: dict[str, Any]
    fields: dict[str, Any]  # by stored name; MEMBERS_FIELD maps member names to StoredModel
    end_time: int
    outlier_times: tuple[int, ...]
    rating_scale: Any = None  # an array or None, as is `ann_index`
    ann_index: Any = None
    auxiliary_models: dict[str, "StoredModel"] = field(default_factory=dict)  # by kind
    low_ratings: tuple[float, tuple[str, ...], bool] | None = None  # the fields of a `LowRatingRule`

    def iter_models(self) -> Iterator["StoredModel"]:
        """Yield this model and, recursively, its members and auxiliary models."""
        yield self
        for member in (*self.fields.get(MEMBERS_FIELD, {}).values(), *self.auxiliary_models.values()):
            yield from member.iter_models()
