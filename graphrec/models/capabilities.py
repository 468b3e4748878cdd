"""Every optional capability of a model. Other layers test for these protocols, never for a model's class.

A model has a capability if it defines the protocol's members; it does not inherit from the protocol. What every
model can answer, such as `has_dot_product_score`, is declared with its default on `Model`. A model that contains
other models subclasses `fitted.CompositeModel`.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.dataset import Attribute
from graphrec.data.item_content import ItemContent, NewItems
from graphrec.data.slates import Slates
from graphrec.models.base import Model, Queries, Scores
from graphrec.models.candidates import CandidateGenerator


class QueryEmbeddings(NamedTuple):
    """The query terms of a score: `vectors @ item_vector + bias_weights * item_bias`, with `bias_weights` >= 0."""

    vectors: np.ndarray
    bias_weights: np.ndarray
    is_scorable: np.ndarray


@runtime_checkable
class SupportsSimilarItems(Protocol):
    def score_similar_items(self, items: np.ndarray) -> Scores:
        """Score every item against each of `items`. Other models score each item as a one-event history."""


@runtime_checkable
class PredictsRatings(Protocol):
    def predict_ratings(self, queries: Queries, candidates: csr_array) -> np.ndarray:
        """Predict a rating for each stored entry of `candidates`, in order. NaN means no prediction."""


@runtime_checkable
class HasNeighbors(Protocol):
    neighbors: csr_array  # (items, items); published as id and score lists on each Item node


@runtime_checkable
class HasItemVectors(Protocol):
    def get_item_vectors(self) -> np.ndarray:
        """Return a float32 row per item. The rows in `get_embedded_mask` are published with a vector index."""

    def get_embedded_mask(self) -> np.ndarray:
        """Return a mask of the items that have a vector."""


@runtime_checkable
class HasItemFactors(HasItemVectors, Protocol):
    """The two sides of a dot product. They determine the score if the model sets `has_dot_product_score`."""

    def get_item_factors(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the item vectors that scores use, and the item biases if there are any."""

    def embed_queries(self, queries: Queries) -> QueryEmbeddings: ...


@runtime_checkable
class HasAttributeWeights(HasItemVectors, Protocol):
    def get_attribute_weights(self, item: int) -> csr_array:
        """Return one row with the weight of the item's own vector, followed by a column per attribute."""


@runtime_checkable
class HasUserVectors(Protocol):
    def get_user_vectors(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the indices of the users who have a vector, and the vectors. Available after `fit`, not after
        loading.
        """


@runtime_checkable
class HoldsHistories(Protocol):
    """A model that saves copies of histories. Each copy is identified by the `order` of one of its events."""

    def erase_histories(self, event_orders: np.ndarray) -> bool:
        """Delete the copies identified by any of `event_orders`, and return whether there were any."""


@runtime_checkable
class HoldsUserAttributes(Protocol):
    """A model that saves parameters for each value of a user attribute."""

    def erase_attributes(self, indices: np.ndarray, attributes: Sequence[Attribute]) -> None:
        """Delete the parameters learned for `attributes[indices]`, which no remaining user has."""


@runtime_checkable
class Rotatable(Protocol):
    def rotate(self, rotation: np.ndarray) -> None:
        """Multiply every vector, of items, users and attributes, by an orthogonal matrix. No score changes."""


@runtime_checkable
class SupportsColdStart(Protocol):
    def get_cold_mask(self) -> np.ndarray:
        """Return a mask of the items whose vector comes from their attributes alone."""

    def with_catalog(self, item_attributes: csr_array) -> Model:
        """Return a copy in which items unseen in training are embedded from their attributes.

        `item_attributes` has the current attributes of the model's items, followed by a row per new item. Only the
        rows of items without a trained vector are read. The columns are the attributes known in training.
        """


@runtime_checkable
class SupportsNumericColdStart(Protocol):
    """A `SupportsColdStart` model that also uses numeric columns, such as coordinates."""

    def get_numeric_columns(self) -> list[str]: ...

    def with_catalog(self, item_attributes: csr_array, item_numbers: Mapping[str, np.ndarray]) -> Model: ...


@runtime_checkable
class SupportsContentColdStart(Protocol):
    """A `SupportsColdStart` model that also uses text and vector columns."""

    def with_content(self, content: ItemContent) -> Model:
        """As `with_catalog`, whose `item_attributes` are `content.attributes`."""


@runtime_checkable
class SupportsNewItems(Protocol):
    """A model that scores items added after training from their content, both as history items and as results."""

    def accepts_new_items(self) -> bool:
        """Return whether this fitted model uses content. If not, the content of new items is not read."""

    def with_new_items(self, new_items: NewItems) -> Model:
        """Return a copy whose items are `new_items.items`. This model is not modified."""


@runtime_checkable
class UsesAddedTimes(Protocol):
    """A model whose scores depend on when each item was added to the catalog."""

    def with_added_times(self, trained_indices: np.ndarray, added_times: np.ndarray) -> Model:
        """Return a copy with the catalog's item indices.

        For each catalog item, `trained_indices` has its index in training or -1, and `added_times` has its
        creation time or NO_TIME.
        """


@runtime_checkable
class SlateReranker(Protocol):
    def rerank(self, queries: Queries, slates: Slates) -> np.ndarray:
        """Score each entry of one slate per query. Item indices beyond the model's catalog are newer items."""


@runtime_checkable
class HasReranker(Protocol):
    """An ensemble whose learned reranking stage can be disabled."""

    def copy_without_reranker(self) -> Model:
        """Return a fitted copy that scores with its blend alone."""

    def create_without_reranker(self) -> Model:
        """Return an unfitted model with the same blend, whose `fit` trains no reranker."""


@runtime_checkable
class GeneratesCandidates(Protocol):
    """An ensemble member that finds its top items without scoring every item. Other members use `score`."""

    def create_candidate_generator(self, candidate_count: int, popularity: np.ndarray) -> CandidateGenerator:
        """Return a function of preprocessed queries. `popularity` has a score per item, for breaking ties."""


@runtime_checkable
class HasCandidatePool(Protocol):
    def uses_candidate_pool(self) -> bool:
        """Return whether scoring a candidate pool is faster than scoring every item."""

    def score_candidate_pool(self, queries: Queries) -> csr_array:
        """Return the scores of each query's candidates."""

    def score_similar_candidates(self, items: np.ndarray) -> csr_array:
        """Return the highest of the scores that `similar` gives for `items`."""


@runtime_checkable
class HasMemberContributions(Protocol):
    def get_member_contributions(self, query: Queries, items: np.ndarray) -> dict[str, np.ndarray]:
        """Return the contribution of each blend member to the score of each of `items`."""
