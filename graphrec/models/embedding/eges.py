"""BGE, GES and EGES: Alibaba's item transition embeddings, with and without attributes (Wang et al., 2018)."""

from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar, Self, cast, override

import numpy as np
from scipy.sparse import csr_array, eye_array, hstack, vstack

from graphrec.data.arrays.matrices import normalize_row_sums
from graphrec.data.dataset import Dataset
from graphrec.data.ids import NO_TIME
from graphrec.data.item_content import ItemContent
from graphrec.data.splits.history_order import infer_history_order
from graphrec.data.walk_graphs import GraphKind, WalkGraph
from graphrec.models.base import Run
from graphrec.models.content.content_embedder import ContentEmbedder
from graphrec.models.embedding.cold_start import ColdStartEmbeddingModel, normalize_by_kind
from graphrec.models.embedding.denoising import DenoisingSettings, denoise_events
from graphrec.models.embedding.node_embedding import RandomWalkModel
from graphrec.models.embedding.sparse_defaults import BASE_DEFAULTS, MixtureSettings, select_defaults
from graphrec.models.embedding.vectors import combine_tables, normalize_rows

if TYPE_CHECKING:
    from graphrec.models.embedding.corpus import WalkCorpus

# The weight of the attributes' mean in a cold item's vector. The predicted vector weighs 1, and also uses attributes.
COLD_ATTRIBUTE_WEIGHT = 0.5


class BGE(RandomWalkModel[DenoisingSettings]):
    """Base Graph Embedding: an item's vector is its id embedding."""

    @override
    def fit(self, data: Dataset, run: Run) -> None:
        super().fit(denoise_events(data, self.settings), run)

    @override
    def select_graph(self, data: Dataset, build: Callable[[GraphKind], WalkGraph]) -> WalkGraph:
        """Select sessions, or histories if most sessions have one item. Without transitions, use links or user-item.

        Histories that are sorted by item id have no meaningful transitions, and also get the user-item graph.
        """
        if data.events.last_time == NO_TIME and "unordered" in data.map_partitions(infer_history_order):
            return build("user-item")
        sessions, histories = build("sessions"), build("histories")
        if histories.edges.nnz:
            return sessions if 2 * sessions.edges.sum() >= histories.edges.sum() else histories
        links = build("links")
        return links if links.edges.nnz else super().select_graph(data, build)


class GES(BGE, ColdStartEmbeddingModel[MixtureSettings]):
    """An item's vector is the mean of its id embedding and one embedding per attribute kind that it has.

    Text and vector columns add a term that a `ContentEmbedder` fits to those vectors.
    """

    engines = ("native", "spark")
    rotated_attributes = (*BGE.rotated_attributes, "attribute_vectors")
    learns_weights: ClassVar[bool] = False

    attribute_vectors: np.ndarray  # zeros for an attribute that no visited item has
    attribute_kinds: np.ndarray
    # (items, 1 + attributes): the weight of the item's id embedding in its vector, then of each attribute.
    weights: csr_array
    content_arrays: dict[str, np.ndarray]  # of the `ContentEmbedder`; empty without text and vector columns

    @override
    def train_node_vectors(self, data: Dataset, graph: WalkGraph, run: Run) -> np.ndarray:
        """Train with resolved settings. The requested ones are kept, so that a retraining resolves them again."""
        # The spark engine multiplies the learning rate itself, and a higher one could diverge.
        self._defaults = BASE_DEFAULTS if run.cluster else select_defaults(data, graph)
        requested_settings = cast("MixtureSettings", self.settings)
        self.settings = self._defaults.resolve_settings(requested_settings)
        try:
            return super().train_node_vectors(data, graph, run)
        finally:
            self.settings = requested_settings

    @override
    def embed_walks(self, data: Dataset, walks: "WalkCorpus", run: Run) -> np.ndarray:
        from graphrec.kernels.skipgram.sgns import InputMixture
        from graphrec.models.embedding import trainer

        settings = self.settings
        node_count = len(walks.counts)
        n_items = len(data.items)
        kinds = self.attribute_kinds = data.attribute_kind_indices
        attribute_weights = normalize_by_kind(data.item_attributes, kinds)
        attribute_weights.resize(node_count, len(kinds))
        initial_weights = attribute_weights
        if self.learns_weights and self._defaults.attribute_weight is not None:
            initial_weights = normalize_row_sums(attribute_weights) * self._defaults.attribute_weight
        components = hstack(
            (eye_array(node_count, dtype=np.float32, format="csr"), initial_weights), format="csr"
        )
        mixture = InputMixture(
            components.indptr.astype(np.int64), components.indices.astype(np.int32), self.learns_weights
        )
        tables = trainer.create_tables(
            node_count + len(kinds), node_count, settings.dim, run.seed, run.threads
        )
        tables = trainer.warm_start_tables(tables, run.initial_vectors, settings.context)._replace(
            logits=np.log(components.data)
        )
        trainer.SkipGramTrainer(
            walks, trainer.create_sampling(settings, walks.counts), settings, run, mixture
        ).fit(tables)

        components.data = np.exp(tables.logits)
        components = normalize_row_sums(components)
        # An attribute has no output vector. The mean of its items' is used, so that cold items lie among trained
        # ones.
        attribute_items = (attribute_weights * walks.visited[:, None]).T.tocsr()
        attribute_items.eliminate_zeros()
        attribute_vectors = combine_tables(
            tables.inputs[node_count:], normalize_row_sums(attribute_items) @ tables.outputs, settings
        )
        self.attribute_vectors = attribute_vectors * (attribute_items.sum(axis=1) > 0)[:, None]
        is_visited = walks.visited[:n_items, None]  # unvisited items get an imputed vector
        id_weights = csr_array(np.where(is_visited, components.diagonal()[:n_items, None], 1))
        self.weights = hstack((id_weights, components[:n_items, node_count:] * is_visited), format="csr")
        return combine_tables(components @ tables.inputs, tables.outputs, settings)

    @override
    def set_vectors(self, vectors: np.ndarray, data: Dataset) -> None:
        super().set_vectors(vectors, data)
        self.is_cold = np.zeros(len(vectors), bool)
        self.content_arrays = {}
        content = ItemContent(data.item_attributes, data.item_text, data.item_vector_columns)
        if content.text.titles or content.text.descriptions or content.vector_columns:
            embedder, self.vectors = ContentEmbedder.fit_transform(content, self.vectors, data.popularity)
            self.content_arrays = embedder.to_arrays()
        self._embed_cold_items(content)

    @override
    def rotate(self, rotation: np.ndarray) -> None:
        super().rotate(rotation)
        if self.content_arrays:
            self.content_arrays = (
                ContentEmbedder.from_arrays(self.content_arrays).rotate(rotation).to_arrays()
            )

    def with_catalog(self, item_attributes: csr_array) -> Self:
        return self.with_content(ItemContent(item_attributes))

    def with_content(self, content: ItemContent) -> Self:
        model = self.copy_with_item_count(len(content))
        new_item_count = len(content) - len(self.vectors)
        model.weights = vstack(
            (self.weights, csr_array((new_item_count, self.weights.shape[1]))), format="csr"
        )
        model._embed_cold_items(content)
        return model

    def get_attribute_weights(self, item: int) -> csr_array:
        return self.weights[[item]].sorted_indices()

    def _embed_cold_items(self, content: ItemContent) -> None:
        """Set each untrained item's vector to the mean of its trained attributes' vectors, plus its content term."""
        items = self.get_untrained_items()
        content = content.select_items(items)
        trained_attributes = np.flatnonzero(self.attribute_vectors.any(axis=1))
        attribute_weights = normalize_row_sums(
            normalize_by_kind(
                content.attributes[:, trained_attributes], self.attribute_kinds[trained_attributes]
            )
        )
        vectors = attribute_weights @ self.attribute_vectors[trained_attributes]
        if self.content_arrays:
            predicted_vectors = ContentEmbedder.from_arrays(self.content_arrays).embed_items(content)
            vectors = COLD_ATTRIBUTE_WEIGHT * normalize_rows(vectors) + predicted_vectors
        self.set_cold_vectors(items, vectors)
        cold_entries = attribute_weights.tocoo()
        is_trained = np.ones((len(self.vectors), 1), bool)
        is_trained[items] = False
        coordinates = items[cold_entries.row], 1 + trained_attributes[cold_entries.col]
        self.weights = (
            csr_array((cold_entries.data, coordinates), shape=self.weights.shape) + self.weights * is_trained
        )


class EGES(GES):
    """GES with learned weights for each item's id and attribute embeddings."""

    learns_weights = True
