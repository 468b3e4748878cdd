"""The client methods that query the graph and analyze models."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from graphrec.client.base import BaseClient, FilePath
from graphrec.client.results import (
    AttributeWeights,
    Audience,
    LabelConsistency,
    MapResult,
    Mislabels,
    NamedQuerySummary,
    ReportResult,
)
from graphrec.data.ids import normalize_id
from graphrec.recommend.request import RecommendationRequest
from graphrec.recommend.results import Recommendations

if TYPE_CHECKING:
    from graphrec.client.views import Views


class AnalysisMethods(BaseClient):
    def cypher(self, query: str, /, *, write: bool = False, **params: Any) -> list[dict[str, Any]]:
        """Run a named query or a Cypher statement, and return its rows. It is read-only unless `write` is true."""
        return self.run_query(query, params, write=write)

    def run_query(
        self, query: str, parameters: Mapping[str, Any] | None = None, *, write: bool = False
    ) -> list[dict[str, Any]]:
        """Like `cypher`, with `parameters` as a mapping, so that one of them may be named `write`."""
        from graphrec.jobs.analysis.cypher import run_cypher

        return run_cypher(self.connection, query, parameters, write)

    @staticmethod
    def list_named_queries() -> list[NamedQuerySummary]:
        """Return the name, summary and parameter defaults of each named query."""
        from graphrec.jobs.analysis.cypher import list_named_queries

        return cast(list[NamedQuerySummary], list_named_queries())

    @staticmethod
    def format_named_query(name: str, parameters: Mapping[str, Any] | None = None) -> str:
        """Return the named query's Cypher with `parameters` inlined, for Neo4j Browser."""
        from graphrec.jobs.analysis.cypher import format_browser_query

        return format_browser_query(name, parameters)

    @staticmethod
    def parse_query_parameters(assignments: Iterable[str]) -> dict[str, Any]:
        """Parse `name=value` strings. An id stays a string, and any other value is parsed as JSON if it is valid."""
        from graphrec.jobs.analysis.cypher import parse_params

        return parse_params(assignments)

    @property
    def views(self) -> "Views":
        """The data that the web pages show."""
        from graphrec.client.views import Views

        return Views(self.model_cache)

    def audience(
        self, item: object, model: str | None = None, n: int = 100, neighbors: int = 20, repeats: bool = False
    ) -> Audience:
        """Return the `users` with the most events on items similar to `item`.

        With `repeats`, include users who already interacted with `item`.
        """
        from graphrec.jobs.analysis.item_analysis import find_audience

        return cast(
            Audience, find_audience(self.model_cache, normalize_id(item), model, n, neighbors, repeats)
        )

    def analogy(
        self,
        a: object,
        b: object,
        c: object,
        model: str | None = None,
        n: int = 10,
        where: str | Iterable[str] = (),
        exclude: object = (),
    ) -> Recommendations:
        """Return the items whose vectors are nearest to a - b + c."""
        from graphrec.jobs.analysis.item_analysis import solve_analogy

        request = RecommendationRequest.parse(model=model, n=n, where=where, exclude=exclude)
        return solve_analogy(self.model_cache, [normalize_id(a), normalize_id(b), normalize_id(c)], request)

    def weights(self, item: object, model: str | None = None) -> AttributeWeights:
        """Return the `parts` of a ges or eges vector: the item and its attributes, by descending weight."""
        from graphrec.jobs.analysis.item_analysis import get_attribute_weights

        return cast(AttributeWeights, get_attribute_weights(self.model_cache, normalize_id(item), model))

    def consistency(self, kind: str, model: str | None = None, neighbors: int = 8) -> LabelConsistency:
        """Return how often nearest neighbors vote for an item's value of `kind`, in `groups` by popularity."""
        from graphrec.jobs.analysis.label_analysis import measure_consistency

        return cast(LabelConsistency, measure_consistency(self.model_cache, kind, model, neighbors))

    def mislabels(self, kind: str, model: str | None = None, n: int = 20, neighbors: int = 8) -> Mislabels:
        """Return the `items` whose nearest neighbors vote for another value of `kind`, most confident first."""
        from graphrec.jobs.analysis.label_analysis import find_mislabels

        return cast(Mislabels, find_mislabels(self.model_cache, kind, model, n, neighbors))

    def map(
        self, file: FilePath, color: str | None = None, model: str | None = None, n: int = 2000
    ) -> MapResult:
        """Write a t-SNE map of `n` items, colored by the attribute `color`, to one HTML file."""
        from graphrec.jobs.views.html_map import write_map

        return cast(MapResult, write_map(self.model_cache, Path(file), color, model, n))

    def report(self, file: FilePath, **options: Any) -> ReportResult:
        """Write the web page's views to one HTML file. `options` are the options of `graphrec report`."""
        from graphrec.jobs.views.html_report import write_report

        return cast(ReportResult, write_report(self.model_cache, Path(file), **options))
