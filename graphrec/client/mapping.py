"""The client methods for a user's own graph."""

from typing import TYPE_CHECKING, Any, Unpack

from graphrec.client.base import BaseClient
from graphrec.recommend.request import ListOptions, RecommendationRequest

if TYPE_CHECKING:
    from graphrec.jobs.mapping.sync import SyncReport
    from graphrec.jobs.mapping.write_back import WriteBackResult


class MappingMethods(BaseClient):
    def sync(
        self, *patterns: str, uri: str | None = None, full: bool = False, **options: Any
    ) -> "SyncReport":
        """Load the new events and changed items of a graph such as `(:Customer)-[:BOUGHT]->(:Product)`.

        The graph is in this database, or in the Neo4j at `uri`. `patterns` and their source `options` are
        remembered, so a later call needs no argument. `full` rereads everything.
        """
        from graphrec.jobs.mapping.sync import sync_graph
        from graphrec.readers.options import SourceOptions

        return sync_graph(
            self.connection, patterns, uri=uri, options=SourceOptions.parse(**options), full=full
        )

    def unmap(self, *patterns: str) -> list[str]:
        """Stop syncing `patterns`, and return them with their keys. Their events are kept."""
        from graphrec.jobs.mapping.sync import unmap_patterns

        return unmap_patterns(self.connection, patterns)

    def write_back(self, **options: Unpack[ListOptions]) -> "WriteBackResult":
        """Write the lists as GRAPHREC_RECOMMENDED and GRAPHREC_SIMILAR relationships in the mapped graph."""
        from graphrec.jobs.mapping.write_back import write_results

        return write_results(self.model_cache, RecommendationRequest.parse(**options))

    def remove_written_results(self) -> None:
        """Delete the relationships of `write_back`."""
        from graphrec.jobs.mapping.write_back import remove_results

        remove_results(self.connection)
