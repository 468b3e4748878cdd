"""Training several models so that the failure of one does not cancel the others."""

import traceback
from collections.abc import Callable, Mapping
from typing import Any

from graphrec.errors import DatabaseError, GraphRecError, UsageError


class TrainingBatchError(GraphRecError):
    """Some models of one call were not published.

    `failures` maps the name of each to its error, and `reports` has the report of each that was published.
    `sources` has the ingest reports, if the call loaded any.
    """

    code = "models_failed"
    failures: dict[str, GraphRecError]
    reports: list[Any]
    sources: list[dict[str, Any]]

    def describe_failures(self) -> list[dict[str, str | None]]:
        return [
            {"model": name, **{key: getattr(error, key) for key in ("code", "message", "field", "hint")}}
            for name, error in self.failures.items()
        ]


def train_batch[Report](trainers: Mapping[str, Callable[[], Report]]) -> list[Report]:
    """Call the trainer of every model name, then raise if any failed. A database error stops the batch."""
    reports: list[Report] = []
    failures: dict[str, GraphRecError] = {}
    for name, train_model in trainers.items():
        try:
            reports.append(train_model())
        except DatabaseError:
            raise
        except GraphRecError as error:
            traceback.clear_frames(error.__traceback__)  # release the arrays of the failed model
            failures[name] = error
    if not failures:
        return reports
    if not reports and all(isinstance(error, UsageError) for error in failures.values()):
        raise next(iter(failures.values()))
    batch_error = TrainingBatchError(
        " ".join(f"{name} was not published: {error}" for name, error in failures.items())
    )
    batch_error.failures, batch_error.reports, batch_error.sources = failures, reports, []
    raise batch_error
