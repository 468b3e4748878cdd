"""The settings of `metapath`, and their resolution to paths and weights on a graph's schema."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from graphrec.data.metapaths import ITEM, ITEM_USER_ITEM_PATH, USER, MetaPathSchema, PathSteps
from graphrec.errors import GraphRecError, UsageError
from graphrec.models.graph.base import NeighborSettings, create_history_field, create_neighbors_field
from graphrec.models.graph.metapath.measures import PathMeasure
from graphrec.models.graph.metapath.user_paths import get_unsupported_reason
from graphrec.models.settings import ListSetting

MAX_PATH_COUNT = 32
SECONDARY_PATH_WEIGHT = 0.01  # the initial weight of a proposed path other than item-user-item

PathWeight = Annotated[float, Field(ge=0, le=1e6)]


class MetaPathSettings(NeighborSettings):
    paths: ListSetting[str] = Field(
        (),
        max_length=MAX_PATH_COUNT,
        description="Such as `item-user-item,item-brand-item`; by default proposed from the schema.",
    )
    measure: PathMeasure = Field("walk", description="`count`, `walk`, `pathsim` or `hetesim`.")
    weights: ListSetting[PathWeight] = Field(
        (), description="One weight per path, such as `1,0.2`; by default learned."
    )
    learn: bool = Field(True, description="Learn weights and, with no `paths`, `measure` and `history`.")
    neighbors: int = create_neighbors_field(200)
    history: int | None = create_history_field(20)
    max_degree: int | None = Field(
        2000, gt=0, lt=2**31, description="The maximum edges followed per node; `none` for all."
    )

    @model_validator(mode="after")
    def _validate_weights(self) -> Self:
        if self.weights and (len(self.weights) != len(self.paths) or not any(self.weights)):
            raise ValueError(
                "`weights` needs one value for each of `paths`, and at least one must be nonzero"
            )
        return self

    def resolve_path_weights(self, schema: MetaPathSchema) -> dict[PathSteps, float]:
        """Return the validated `paths`, or else those proposed from `schema`, with their initial weights."""
        path_weights: dict[PathSteps, float] = {}
        for text, weight in zip(self.paths, self.weights or [1.0] * len(self.paths), strict=True):
            path = schema.parse(text)
            if reason := self._get_unsupported_reason(schema, path):
                raise UsageError(f"Path {text!r} cannot be scored: {reason}.")
            path_weights[path] = path_weights.get(path, 0) + weight
        if path_weights:
            return path_weights
        paths = [path for path in schema.propose_paths() if not self._get_unsupported_reason(schema, path)]
        if not paths:
            raise GraphRecError(
                "No path connects two items in this graph.", hint="Load events, attributes or links."
            )
        secondary_weight = SECONDARY_PATH_WEIGHT if ITEM_USER_ITEM_PATH in paths else 1.0
        return {
            path: 1.0 if path == ITEM_USER_ITEM_PATH else secondary_weight * (path[0].source == ITEM)
            for path in paths
        }

    def get_variants(self, has_timestamps: bool) -> list[Self]:
        """Return these settings, then copies with other values of `measure` and `history` where those are unset."""
        explicit_fields = self.model_fields_set
        measures = [self.measure] + ["hetesim"] * ("measure" not in explicit_fields)
        histories = [self.history] + [5, 80] * (has_timestamps and "history" not in explicit_fields)
        return [self.model_copy(update={"measure": m, "history": h}) for m in measures for h in histories]

    def _get_unsupported_reason(self, schema: MetaPathSchema, path: PathSteps) -> str | None:
        if self.measure == "pathsim" and not schema.is_symmetric(path):
            return "PathSim needs a symmetric path, such as item-user-item; use measure=hetesim"
        return get_unsupported_reason(path, self.measure) if path[0].source == USER else None
