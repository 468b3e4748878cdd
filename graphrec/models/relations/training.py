"""Fit both relation models in one pass, as auxiliary models of a version."""

from graphrec.data.dataset import Dataset
from graphrec.models.base import Run
from graphrec.models.fitted import FittedModel
from graphrec.models.relations.joint_fit import compute_relations
from graphrec.models.relations.models import Complements, Substitutes
from graphrec.models.relations.settings import ComplementSettings, RelationSettings
from graphrec.models.settings import EventSettings


def fit_relation_models(
    data: Dataset, run: Run, event_settings: EventSettings | None = None
) -> dict[str, FittedModel]:
    """Return both models by kind. `data` is already filtered; `event_settings` gives the target types and the gap."""
    events = event_settings or EventSettings()
    events = EventSettings(target=events.target, gap=events.gap)
    complements = Complements(ComplementSettings(events=events))
    fields = compute_relations(data, complements.settings, run)
    fitted_models = {}
    for model in (Substitutes(RelationSettings(events=events)), complements):
        kind = model.relation
        vars(model).update(fields[kind])
        fitted_models[kind] = FittedModel(kind, model, data.items, data.attributes, data.reference_time)
    return fitted_models
