"""Give a model the times at which the current catalog's items were added."""

from typing import cast

import numpy as np

from graphrec.data.ids import NO_TIME
from graphrec.data.vocabulary import Vocabulary
from graphrec.models.base import Model
from graphrec.models.capabilities import UsesAddedTimes
from graphrec.models.fitted import FittedModel
from graphrec.recommend.catalog import Catalog


def apply_added_times(fitted: FittedModel, catalog: Catalog) -> tuple[Model, Vocabulary[str]]:
    """Return the `UsesAddedTimes` model of `fitted` with the catalog's item indices, and the catalog's vocabulary."""
    times_by_item = catalog.source.read_added_times()
    added_times = np.full(
        len(catalog.items) + 1, NO_TIME
    )  # an item that is newer than `catalog` has the index -1
    added_times[catalog.items.get_indices(times_by_item)] = list(times_by_item.values())
    model = cast("UsesAddedTimes", fitted.model)
    return model.with_added_times(fitted.items.get_indices(catalog.items), added_times[:-1]), catalog.items
