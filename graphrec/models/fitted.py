"""A fitted model with the vocabularies that map its indices to ids. `models.storage` serializes it."""

import weakref
from collections.abc import Callable, Mapping
from dataclasses import astuple, dataclass, field, replace
from mmap import mmap

import numpy as np
from scipy.sparse import csr_array

from graphrec.data import times
from graphrec.data.arrays import ragged
from graphrec.data.dataset import Attribute, Dataset
from graphrec.data.events import Events
from graphrec.data.ids import NO_TIME
from graphrec.data.low_ratings import LowRatingRule, find_low_rating_rule
from graphrec.data.reference_time import clamp_history_outliers, clamp_outlier_times, find_outlier_times
from graphrec.data.splits.targets import check_target_types
from graphrec.data.vocabulary import Vocabulary
from graphrec.errors import GraphRecError, UsageError, format_unknown_name_error
from graphrec.models import registry
from graphrec.models.base import Model, Queries, Run, Scores
from graphrec.models.capabilities import PredictsRatings
from graphrec.models.checks import find_mixed_value_types
from graphrec.models.rating_scale import RatingScale
from graphrec.models.settings import EventSettings, Settings
from graphrec.models.storage.conversion import get_field_values, restore_model
from graphrec.models.storage.encoding import ModelFile, decode_file, encode_file
from graphrec.models.storage.migrations import get_schema_version, migrate_model
from graphrec.models.storage.stored_model import MEMBERS_FIELD, StoredModel

SPARK_UNSUPPORTED_MESSAGE = (
    "Spark supports only training and batch recommendation. For this command, omit --engine spark."
)


@dataclass(frozen=True, eq=False)
class FittedModel:
    kind: str  # the name in the registry
    model: Model
    items: Vocabulary[str]
    attributes: Vocabulary[Attribute]
    reference_time: int  # the reference time of the training log
    # A weak reference to the training dataset.
    training_data_ref: Callable[[], Dataset | None] = field(default=lambda: None)
    rating_scale: RatingScale | None = None  # set if the model predicts ratings
    ann_index: np.ndarray | None = None  # the serialized `AnnIndex` of a large catalog
    outlier_times: tuple[int, ...] = ()  # sorted timestamps after `reference_time` that training clamped
    low_ratings: LowRatingRule | None = None  # set if low ratings in a history are negative signals
    auxiliary_models: Mapping[str, "FittedModel"] = field(default_factory=dict)  # by kind

    def __post_init__(self) -> None:
        if isinstance(self.model, CompositeModel):
            self.model.include_member_inputs()

    @classmethod
    def fit(cls, kind: str, model: Model, data: Dataset, run: Run) -> "FittedModel":
        """Fit `model` on the events that its settings select."""
        check_engine(kind, run.engine)
        if run.engine == "spark" and not run.cluster:
            raise UsageError(SPARK_UNSUPPORTED_MESSAGE)
        low_ratings = find_model_low_ratings(model, data)
        train_data = _prepare_events(model.settings.events, data, low_ratings)
        model.fit(train_data, run)
        predicts_ratings = isinstance(model, PredictsRatings) and not find_mixed_value_types(
            train_data, model.settings.events
        )
        rating_scale = RatingScale.from_dataset(train_data) if predicts_ratings else None
        return cls(
            kind,
            model,
            data.items,
            data.attributes,
            data.reference_time,
            weakref.ref(data),
            rating_scale,
            outlier_times=find_outlier_times(data),
            low_ratings=low_ratings,
        )

    @property
    def target_types(self) -> tuple[str, ...]:
        """The event types that the model predicts, or () if it predicts any positive event."""
        return self.model.settings.events.target or ()

    def preprocess_history(self, events: Events) -> Events:
        """Filter and weight `events` as in training. Time decay is relative to each history's latest event."""
        settings: EventSettings = self.model.settings.events
        events = clamp_history_outliers(events, self.reference_time, self.outlier_times)
        events = _select_events(settings, events, self.reference_time, self.low_ratings)
        if settings.half_life is None:
            return events
        latest_times = np.full(events.n_rows, NO_TIME)
        np.maximum.at(latest_times, events.positive.row, events.positive.time)
        return settings.apply_time_decay(events, latest_times[ragged.get_row_indices(events.indptr)])

    def preprocess_queries(self, queries: Queries) -> Queries:
        """Apply `preprocess_history` to `queries` and, recursively, to their friends' queries."""
        events = self.preprocess_history(queries.events)
        friend_queries = (
            None if queries.friend_queries is None else self.preprocess_queries(queries.friend_queries)
        )
        is_unchanged = events is queries.events and friend_queries is queries.friend_queries
        if is_unchanged:
            return queries
        return replace(
            queries, events=events, friend_queries=friend_queries, state=self._get_valid_state(queries)
        )

    def _get_valid_state(self, queries: Queries) -> np.ndarray | None:
        """Return `queries.state` without the user vectors that training learned from a low rating."""
        if queries.state is None or not (self.low_ratings and self.low_ratings.is_lookup_only):
            return queries.state
        state = queries.state.copy()
        state[queries.events.row[self.low_ratings.get_mask(queries.events)]] = np.nan
        return state

    def score(self, queries: Queries, candidates: csr_array | None = None) -> Scores:
        """Preprocess and score `queries`. A composite calls this on each member with its own queries."""
        return self.model.score(self.preprocess_queries(queries), candidates)

    def to_bytes(self) -> bytes:
        return encode_file(ModelFile(self._to_stored_model(), self.items.keys, self.attributes.keys))

    @classmethod
    def from_bytes(cls, saved: bytes | mmap) -> "FittedModel":
        """Load a model that this or an earlier release saved. The arrays of an `mmap` are not copied."""
        file = decode_file(saved)
        migrate_model(file.model)
        return cls._from_stored_model(file.model, Vocabulary(file.items), Vocabulary(file.attributes))

    def _to_stored_model(self) -> StoredModel:
        fields = get_field_values(self.model)
        if isinstance(self.model, CompositeModel):
            members = self.model.members
            fields[MEMBERS_FIELD] = {name: member._to_stored_model() for name, member in members.items()}
        settings = self.model.settings.model_dump(mode="json")
        scale = self.rating_scale.to_array() if self.rating_scale else None
        version = get_schema_version(self.kind)
        return StoredModel(
            self.kind,
            version,
            settings,
            fields,
            self.reference_time,
            self.outlier_times,
            scale,
            self.ann_index,
            {kind: auxiliary._to_stored_model() for kind, auxiliary in self.auxiliary_models.items()},
            astuple(self.low_ratings) if self.low_ratings else None,
        )

    @classmethod
    def _from_stored_model(
        cls, stored: StoredModel, items: Vocabulary[str], attributes: Vocabulary[Attribute]
    ) -> "FittedModel":
        if members := stored.fields.get(MEMBERS_FIELD):
            stored.fields[MEMBERS_FIELD] = {
                name: cls._from_stored_model(member, items, attributes) for name, member in members.items()
            }
        model = restore_model(stored)
        scale = None if stored.rating_scale is None else RatingScale.from_array(stored.rating_scale)
        return cls(
            stored.kind,
            model,
            items,
            attributes,
            stored.end_time,
            rating_scale=scale,
            ann_index=stored.ann_index,
            outlier_times=stored.outlier_times,
            low_ratings=LowRatingRule(*stored.low_ratings) if stored.low_ratings else None,
            auxiliary_models={
                kind: cls._from_stored_model(auxiliary, items, attributes)
                for kind, auxiliary in stored.auxiliary_models.items()
            },
        )


class CompositeModel[S: Settings](Model[S]):
    """A model built from other fitted models. `fit` assigns `members`.

    Each member has its own settings and event filters, and is saved inside the composite's version.
    """

    members: dict[str, FittedModel] = {}

    def include_member_inputs(self) -> None:
        """Add the members' `required_inputs`, except "state": members store no user vectors, and fold in histories."""
        for member in self.members.values():
            self.required_inputs |= member.model.required_inputs - {"state"}


def check_engine(kind: str, engine: str) -> None:
    engines = registry.get_trainable_class(kind).engines
    if engine not in engines:
        raise UsageError(
            f"{kind} has no {engine} engine.",
            code="unsupported_engine",
            field="engine",
            hint=f"Use --engine {' or '.join(engines)}.",
        )


def find_model_low_ratings(model: Model, data: Dataset) -> LowRatingRule | None:
    """Return the low-rating rule of `model`. Rating predictors, rerankers and popularity counts have none."""
    if model.is_top_n_model and model.is_personalized:
        return find_low_rating_rule(data, model.settings.events.low_rating)
    return None


def apply_event_settings(settings: EventSettings, data: Dataset) -> Dataset:
    """Return `data` filtered, weighted and grouped according to `settings`, with low ratings marked as passed."""
    return _prepare_events(settings, data, find_low_rating_rule(data, settings.low_rating))


def _select_events(
    settings: EventSettings, events: Events, end_time: int, low_ratings: LowRatingRule | None
) -> Events:
    # Marking comes first, so that a filter on the type or time cannot hide the rating of a kept event.
    return settings.filter_and_weight(low_ratings.mark_passed(events) if low_ratings else events, end_time)


def _prepare_events(settings: EventSettings, data: Dataset, low_ratings: LowRatingRule | None) -> Dataset:
    check_target_types(data, settings.target)
    if low_ratings and low_ratings.is_lookup_only:
        low_ratings = None
    data = clamp_outlier_times(data)
    events = data.events
    if (settings.since or settings.half_life) and events.last_time == NO_TIME:
        raise UsageError(
            "events.since and events.half_life need timestamps, and the events have none.",
            code="missing_timestamps",
            field="events.since" if settings.since else "events.half_life",
        )
    for name in (*(settings.types or ()), *settings.weights):
        if name not in events.types:
            raise UsageError(
                format_unknown_name_error("event type", name, filter(None, events.types)),
                code="unknown_event_type",
                field="events",
            )
    end_time = events.last_time
    if settings.filters_or_weights_events or low_ratings:
        unfiltered = data
        data = data.transform_events(
            lambda partition: partition.with_events(
                settings.apply_time_decay(
                    _select_events(settings, partition.events, end_time, low_ratings), end_time
                )
            )
        )
        if unfiltered.positive_event_count and not data.positive_event_count:
            raise GraphRecError(
                "The events.* settings leave no event to train on.",
                code="insufficient_data",
                field="events",
                hint="Relax events.types, events.min_value, events.low_rating or events.since.",
            )
    return data.group_by_session(times.parse_duration(settings.gap)) if settings.group == "session" else data
