"""The model interface. A model holds its settings, its fitted arrays and its algorithm.

Models work on integer indices only. Other layers handle ids, rules, top-n selection, serialization and Cypher.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Protocol, get_args, override

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.data.ids import NO_TIME
from graphrec.models.settings import Settings
from graphrec.resources import get_cpu_count

# Shape (queries, items); higher is better. An entry that is missing from a sparse matrix, or ABSENT in a dense one,
# is unscored, which differs from a score of zero.
type Scores = np.ndarray | csr_array
ABSENT = -np.inf
MAX_FRIEND_HOPS = 2  # the largest `friend_hop_count` of any model


def get_default_thread_count() -> int:
    return get_cpu_count()


class DistributedBackend(Protocol):
    """The training operations that a model delegates to the spark engine."""

    def compute_neighbors(self, search: Any, data: Dataset) -> csr_array:
        """Run a `NeighborSearch` and return the (items, items) neighbor matrix."""

    def create_epoch_runner(self, trainer: Any, tables: Any) -> Callable[[int], Iterator[int]]:
        """Return a function that trains the skip-gram `tables` for one epoch and yields counts of completed
        sentences.
        """


@dataclass(frozen=True)
class Run:
    """Execution options of one training run, as opposed to the model's settings."""

    seed: int = 0
    threads: int = field(default_factory=get_default_thread_count)
    engine: str = "native"
    # True if the user passed a seed: the result must then be reproducible, even where that is slower.
    is_deterministic: bool = True
    # If `supports_warm_start`: the previous vector of each item, or a row of zeros.
    initial_vectors: np.ndarray | None = field(default=None, compare=False)
    cluster: DistributedBackend | None = field(default=None, compare=False)  # set if `engine` is "spark"
    device: str = "cpu"  # or "cuda", which only the neural models use


@dataclass(frozen=True, eq=False)
class Queries:
    """A batch of histories to score. Each is a user's history or a plain list of items."""

    events: Events  # one row per query, filtered and weighted by the model's `events` settings
    now: int = NO_TIME
    attributes: csr_array | None = None  # (queries, attributes), if `required_inputs` has "attributes"
    # If `required_inputs` has "friends": link weights of shape (queries, rows of `friend_queries`), and those
    # friends' own queries.
    friends: csr_array | None = None
    friend_queries: "Queries | None" = None
    # If `required_inputs` has "state": the vector that training stored on each user. A row is NaN if there is none
    # or the history has changed since, and the model then folds in the history.
    state: np.ndarray | None = None
    # Whether the list may contain history items, so that their scores must be comparable with those of other items.
    allows_repeats: bool = False
    only_repeats: bool = False  # whether the list contains only history items; implies `allows_repeats`

    def __len__(self) -> int:
        return self.events.n_rows

    @property
    def matrix(self) -> csr_array:
        return self.events.matrix

    def select_rows(self, rows: np.ndarray) -> "Queries":
        """Return the queries at `rows`, in that order. Indices into `friend_queries` are unchanged."""
        optional_inputs = {name: getattr(self, name) for name in ("attributes", "friends", "state")}
        selected_inputs = {
            name: matrix[rows] for name, matrix in optional_inputs.items() if matrix is not None
        }
        return replace(self, events=self.events.select_rows(rows), **selected_inputs)


@dataclass(frozen=True)
class Range:
    """The interval that tuning samples a numeric setting from. Integer bounds give integer values."""

    low: float
    high: float
    log: bool = False


class Model[S: Settings](ABC):
    """The base class of every model. Subclass it as `Model[MySettings]`.

    Attributes annotated in the class body are saved: numpy arrays, CSR matrices and numbers. Per-user state must be
    erasable by `forget`: either return it from `get_user_vectors`, so that it is stored on the user's node, or
    implement `HoldsHistories`. The protocols in `capabilities` declare what only some models can do.
    """

    settings_class: ClassVar[type[Settings]] = Settings
    engines: ClassVar[tuple[str, ...]] = ("native",)
    required_inputs: frozenset[str] = frozenset()  # inputs besides events; see Queries
    is_personalized: ClassVar[bool] = True  # False if it can rank items for an empty query
    supports_warm_start: ClassVar[bool] = False  # whether `fit` uses `Run.initial_vectors`
    ranges: ClassVar[Mapping[str, Any]] = {}  # setting -> a Range, or the choices that tuning may try
    # False if the model does not aim at accurate top-n lists, as with rating predictors, slate rerankers and `newest`.
    is_top_n_model: ClassVar[bool] = True
    predicts_repeats = True  # not annotated here, because `SequenceModel` saves it
    # Whether it was built to rank history items. The guard then compares those lists too.
    serves_repeats = False
    constant_reason: ClassVar[str] = "Popular"  # the reason on each row if the model is not personalized

    # The flags below let other layers bypass `score`. A subclass that changes the score must reset them.
    has_dot_product_score: ClassVar[bool] = False  # `HasItemFactors` determines the score
    has_unit_item_factors: ClassVar[bool] = False  # the item factors' dot product is the item similarity
    score_rounding_scale: ClassVar[float] = 0  # scores are rounded to its reciprocal; 0 for no rounding
    has_sparse_candidates: ClassVar[bool] = False  # in a candidate pool, builds no dense row per query

    @override
    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for base in cls.__dict__.get("__orig_bases__", ()):
            for argument in get_args(base):
                if isinstance(argument, type) and issubclass(argument, Settings):
                    cls.settings_class = argument

    def __init__(self, settings: S) -> None:
        self.settings = settings

    def get_unsupported_spark_setting(self) -> str | None:
        """Return a setting, as `name=value`, that prevents this model from using the spark engine, or None."""
        return None

    @property
    def friend_hop_count(self) -> int:
        """The depth to which a lookup follows friendships, if `required_inputs` has "friends"."""
        return MAX_FRIEND_HOPS

    @property
    def is_neighbor_sum(self) -> bool:
        """Whether a score is exactly the sum of the neighbor rows of the latest `history` items."""
        return False

    @property
    def uses_minimal_event_fields(self) -> bool:
        """Whether `score` reads only the items, order and weights of a history's positive events."""
        return self.is_neighbor_sum

    @property
    def prefers_candidate_pool(self) -> bool:
        """Whether scoring every item is slow enough that an ensemble should pool candidates in any catalog."""
        return False

    def get_item_matrix(self) -> csr_array | None:
        """Return the (items, items) matrix M if the score is exactly `get_seed_weights(queries) @ M`, else None."""
        return None

    def get_seed_weights(self, queries: Queries) -> csr_array:
        """Return the (queries, items) weights of the history items whose rows of the item matrix are summed."""
        return queries.events.distinct.matrix

    def get_feature_importance(self) -> dict[str, float]:
        """Return each feature's fraction of the total split gain, or an empty dict if the model has no trees."""
        return {}

    def compute_contributions(self, query: Queries, items: np.ndarray) -> np.ndarray | None:
        """Return the contribution of each history item to the score of each of the distinct `items`.

        `query` has one row, and the shape is (items, `query.events.distinct`). Biases and priors are excluded.
        Return None if the score is not a sum over the history.
        """
        return None

    @abstractmethod
    def fit(self, data: Dataset, run: Run) -> None:
        """Fit on `data`, whose events are already filtered and weighted. Import kernels inside this method."""

    @abstractmethod
    def score(self, queries: Queries, candidates: csr_array | None = None) -> Scores:
        """Score items for each query, using only numpy and scipy. The caller may modify the result.

        If `candidates` is given, only its stored entries are read. A model may still score every item.
        """
