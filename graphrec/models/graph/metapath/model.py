"""Meta-paths: a weighted sum of scores along typed paths, such as `item-director-item`."""

import logging
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, override

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.dataset import Attribute, Dataset
from graphrec.data.ids import NO_TIME
from graphrec.data.metapath_graph import MetaPathGraph
from graphrec.data.metapaths import (
    FOLLOWS,
    ITEM,
    ITEM_USER_ITEM_PATH,
    USER,
    MetaPathSchema,
    PathSteps,
    escape_kind,
    format_path,
)
from graphrec.models.base import Queries, Run
from graphrec.models.graph.base import (
    NEIGHBOR_RANGES,
    ROUNDING_SCALE,
    CypherModel,
    NeighborModel,
    round_scores,
)
from graphrec.models.graph.metapath.measures import build_route, count_user_steps
from graphrec.models.graph.metapath.settings import MetaPathSettings
from graphrec.models.graph.metapath.user_paths import UserPath, pack_user_paths, unpack_user_paths
from graphrec.models.graph.metapath.weight_learning import (
    PathHoldout,
    PathScorer,
    create_path_holdout,
    learn_path_weights,
    select_best_scorer,
)

if TYPE_CHECKING:
    from graphrec.kernels.metapaths import MetaPathScorer

logger = logging.getLogger(__name__)


class MetaPath(CypherModel[MetaPathSettings]):
    """Item-to-item paths are merged into `neighbors`. Paths that start at the user are scored at lookup time."""

    cypher_query_name = "metapath"
    ranges = NEIGHBOR_RANGES | {"measure": ("walk", "count", "pathsim", "hetesim")}

    weights: dict[str, float]  # the nonzero weights, by formatted path
    user_layout: list[dict[str, Any]]
    user_matrices: csr_array

    @property
    @override
    def required_inputs(self) -> frozenset[str]:  # type: ignore[override]
        return frozenset(input_name for path in self._user_paths for input_name in path.required_inputs)

    @override
    def fit(self, data: Dataset, run: Run) -> None:
        graph = MetaPathGraph(data)
        self.neighbors = csr_array((len(data.items),) * 2)
        if path_weights := self.fit_path_weights(graph, run):
            self.neighbors = self._build_routes(graph, path_weights, run).compute_top_k(
                self.settings.neighbors, ROUNDING_SCALE, run.threads
            )

    def fit_path_weights(self, graph: MetaPathGraph, run: Run) -> dict[PathSteps, float]:
        """Fit everything except `neighbors`. Return the item-to-item paths with their weights."""
        settings = self.settings
        path_weights = settings.resolve_path_weights(graph.schema)
        if (
            settings.learn
            and not settings.weights
            and len(settings.paths) != 1
            and (holdout := create_path_holdout(graph.data, run.seed))
        ):
            path_weights = self._learn_path_weights(holdout, graph.schema, path_weights, run)
        path_weights = {path: weight for path, weight in path_weights.items() if weight}
        self.set_paths(
            path_weights,
            [
                self._build_user_path(graph, *entry, run)
                for entry in path_weights.items()
                if count_user_steps(entry[0])
            ],
        )
        if not settings.weights and (len(path_weights) > 1 or not settings.paths):
            logger.info(
                "Paths and weights: %s.",
                ", ".join(f"{text} {weight:g}" for text, weight in self.weights.items()),
            )
        capped_steps = {step for path in path_weights for step in path[count_user_steps(path) :]}
        if settings.max_degree and any(
            np.diff(graph.get_step_matrix(step).indptr).max() > settings.max_degree for step in capped_steps
        ):
            log_max_degree_cap(settings.max_degree)
        return {path: weight for path, weight in path_weights.items() if not count_user_steps(path)}

    def set_paths(self, path_weights: dict[PathSteps, float], user_paths: list[UserPath]) -> None:
        self.weights = {format_path(path): weight for path, weight in path_weights.items() if weight}
        self.user_layout, self.user_matrices = pack_user_paths(user_paths)
        vars(self).pop("_user_paths", None)

    def erase_attributes(self, indices: np.ndarray, attributes: Sequence[Attribute]) -> None:
        mask = np.ones(len(attributes))
        mask[indices] = 0
        known_types = {ITEM, USER} | {escape_kind(kind) for kind, _ in attributes} - {FOLLOWS}
        paths = ([name for name in text.split("-") if name in known_types] for text in self.weights)
        user_node_types = [node_types for node_types in paths if node_types[0] == USER]
        for path, node_types in zip(self._user_paths, user_node_types, strict=True):
            path.mask_user_attributes(node_types, mask)
        self.user_layout, self.user_matrices = pack_user_paths(self._user_paths)

    @override
    def get_cypher_parameters(self) -> dict[str, Any]:
        return self.settings.model_dump(include={"measure", "neighbors", "history", "max_degree"})

    @override
    def score(self, queries: Queries, candidates: csr_array | None = None) -> csr_array:
        scores = NeighborModel.score(self, queries)
        for path in self._user_paths:
            scores = scores + path.score(queries, self.settings.measure)
        return round_scores(scores)

    @override
    def get_item_matrix(self) -> csr_array | None:
        return None if self._user_paths else self.neighbors

    @cached_property
    def _user_paths(self) -> list[UserPath]:
        return unpack_user_paths(self.user_layout, self.user_matrices)

    def _build_user_path(self, graph: MetaPathGraph, path: PathSteps, weight: float, run: Run) -> UserPath:
        settings = self.settings
        return UserPath.from_route(
            graph, path, build_route(graph, path, weight, settings.measure, settings.max_degree, run.threads)
        )

    def _build_routes(
        self, graph: MetaPathGraph, path_weights: dict[PathSteps, float], run: Run
    ) -> "MetaPathScorer":
        from graphrec.kernels.metapaths import MetaPathScorer

        settings = self.settings
        routes = [
            build_route(graph, *entry, settings.measure, settings.max_degree, run.threads)
            for entry in path_weights.items()
        ]
        return MetaPathScorer(routes, settings.measure == "pathsim")

    def _build_scorer(
        self, graph: MetaPathGraph, path_weights: dict[PathSteps, float], run: Run
    ) -> PathScorer:
        """Return a function that gives the unpruned scores of item-to-item paths, or of one user path."""
        if count_user_steps(path := next(iter(path_weights))):
            user_path = self._build_user_path(graph, path, path_weights[path], run)
            return lambda queries: user_path.score(queries, self.settings.measure).toarray()
        routes = self._build_routes(graph, path_weights, run)
        return lambda queries: routes.score_histories(self.get_seed_weights(queries))

    def _learn_path_weights(
        self, holdout: PathHoldout, schema: MetaPathSchema, path_weights: dict[PathSteps, float], run: Run
    ) -> dict[PathSteps, float]:
        settings = self.settings
        graph = MetaPathGraph(holdout.data)
        graph.schema = schema
        if not settings.paths:
            variants = [
                MetaPath(variant)
                for variant in settings.get_variants(has_timestamps=holdout.data.events.last_time != NO_TIME)
            ]
            scorers = [variant._build_scorer(graph, {ITEM_USER_ITEM_PATH: 1}, run) for variant in variants]
            self.settings = variants[select_best_scorer(holdout, scorers, run.threads)].settings
            logger.info(f"Chose measure={self.settings.measure} and history={self.settings.history}.")
        if len(path_weights) == 1:
            return path_weights
        scorers = [self._build_scorer(graph, {path: 1}, run) for path in path_weights]
        weights = learn_path_weights(holdout, scorers, np.array(list(path_weights.values())), run.threads)
        return dict(zip(path_weights, weights.tolist(), strict=True))


def log_max_degree_cap(max_degree: int) -> None:
    logger.info(f"Only {max_degree:,} of a hub's edges were followed. Set max_degree to change this limit.")
