"""The client methods that export vectors and data."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphrec.client.base import BaseClient, FilePath
from graphrec.errors import UsageError

if TYPE_CHECKING:
    from graphrec.jobs.export.vectors import Embedding


class ExportMethods(BaseClient):
    def vectors(self, model: str | None = None, of: str = "item") -> "Embedding":
        """Return the live version's item vectors, or its user vectors with `of="user"`."""
        from graphrec.jobs.export.vectors import read_vectors

        return read_vectors(self.model_cache, model, of)

    def to_networkx(self) -> Any:
        """Return users, items and attributes as a networkx `MultiDiGraph`."""
        from graphrec.jobs.export.data_export import to_networkx

        return to_networkx(self.connection)

    def export(
        self,
        what: str,
        file: FilePath | None = None,
        *,
        model: str | None = None,
        n: int = 10,
        to: str | None = None,
        property: str | None = None,
    ) -> int:
        """Export `what` to `file`, and return the number of records written.

        Vectors can instead be written to the Neo4j at `to`, as a `property` such as "Product.sku:embedding".
        """
        from graphrec.jobs.export.data_export import export_to_file
        from graphrec.jobs.ingest.query_source import connect_other_store

        if file is not None and to is None and property is None:
            return export_to_file(self.model_cache, what, Path(file), model, n)
        if file is not None or to is None or property is None or what not in ("vectors", "user-vectors"):
            raise UsageError("Specify an output file or, for vectors, both --to and --property.")
        embedding = self.vectors(model, "item" if what == "vectors" else "user")
        with closing(connect_other_store(to)) as store:
            return embedding.write_to(store, property)
