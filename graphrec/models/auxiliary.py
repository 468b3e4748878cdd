"""The models that `auto` stores in its version, beside the one that it selects, for a shop's other lists."""

from dataclasses import replace

from graphrec.data.dataset import Dataset
from graphrec.data.ids import NO_TIME
from graphrec.models import registry
from graphrec.models.base import Run
from graphrec.models.fitted import FittedModel, apply_event_settings
from graphrec.models.progress_suppression import suppress_progress
from graphrec.progress import track_progress

TIME_BASED_KINDS = ("trending", "rising", "newest")


def add_auxiliary_models(fitted: FittedModel, data: Dataset, run: Run) -> FittedModel:
    """Return `fitted` with each auxiliary model that `data` supports, fitted on the events that `fitted` uses."""
    from graphrec.models.relations.training import fit_relation_models  # it imports numba

    event_settings = fitted.model.settings.events
    # The relations find the baskets themselves.
    data = apply_event_settings(event_settings.model_copy(update={"group": "user"}), data)
    with track_progress("Fitting the other lists"), suppress_progress():
        models = {
            kind: replace(model, low_ratings=fitted.low_ratings)
            for kind, model in fit_relation_models(data, run, event_settings).items()
        }
        if data.events.positive.last_time != NO_TIME:
            for kind in TIME_BASED_KINDS:
                models[kind] = FittedModel.fit(kind, registry.create_model(kind), data, run)
    return replace(fitted, auxiliary_models=models)
