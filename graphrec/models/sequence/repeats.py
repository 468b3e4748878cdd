"""Detection of whether a sequence model can predict repeats of the items in a history."""

import numpy as np

from graphrec.data.events import Events

MIN_REPEAT_FRACTION = 0.05  # of the steps from one item to another


class SequenceModel:
    """A mixin for next-item models. Call `fit_repeats` in `fit`.

    Where users do not return to items, training never tests the score of a history's own items. That score is
    high only because the item resembles itself, so `Recommender` treats it as absent.
    """

    predicts_repeats: bool = True

    def fit_repeats(self, events: Events) -> None:
        """Set `predicts_repeats` from the fraction of steps that return to an earlier item of the history."""
        events = events.positive
        step_count = np.count_nonzero((np.diff(events.row) == 0) & (np.diff(events.item) != 0))
        first_visit_step_count = len(events.distinct) - np.count_nonzero(np.diff(events.indptr))
        self.predicts_repeats = bool(step_count - first_visit_step_count >= MIN_REPEAT_FRACTION * step_count)
