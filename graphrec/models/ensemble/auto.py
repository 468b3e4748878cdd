"""The registry entry and settings of `auto`. The model search itself is in graphrec.automl.model_search."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field

from graphrec.data import times
from graphrec.data.splits.history_order import HistoryOrder
from graphrec.models.settings import Settings


def _parse_seconds(value: Any) -> Any:
    return times.parse_duration(value) / 1000 if isinstance(value, str) and value[-1:].isalpha() else value


def create_order_field() -> Any:
    return Field(
        None,
        description="How histories are ordered: `times`, `sequence` or `unordered`. Inferred by default.",
    )


class AutoSettings(Settings):
    budget: Annotated[float | None, BeforeValidator(_parse_seconds)] = Field(
        None,
        gt=0,
        description="Time limit for the search and final fit, as `90` seconds or `10m`. Default: by log size.",
    )
    order: HistoryOrder | None = create_order_field()


class ModelSearch:
    """The request to select a model. It is not a `Model`: the one that the search selects is fitted and served."""

    settings_class: ClassVar[type[AutoSettings]] = AutoSettings
    engines: ClassVar[tuple[str, ...]] = ("native",)
    ranges: ClassVar[Mapping[str, Any]] = {}

    def __init__(self, settings: AutoSettings) -> None:
        self.settings = settings
