"""The result type of `evaluate`."""

from typing import Any

from graphrec.errors import create_unknown_name_error


class EvaluationResult(dict[str, Any]):
    """One model's results on one split. As a dict, it is the object that `graphrec evaluate --json` prints.

    Its keys depend on the task and the cutoff, as `ndcg@10` does. The properties are the same for every task.
    """

    @property
    def model(self) -> str:
        return self["model"]

    @property
    def split(self) -> str:
        """A description of the held-out data."""
        return self["split"]

    @property
    def metrics(self) -> dict[str, float]:
        return {name: value for name, value in self.items() if isinstance(value, float)}

    @property
    def counts(self) -> dict[str, int]:
        """The sizes of the test set, such as `users`."""
        return {name: value for name, value in self.items() if isinstance(value, int)}

    @property
    def intervals(self) -> dict[str, float]:
        """The half-width of the 95% confidence interval of each metric that has one."""
        return self.get("intervals", {})

    @property
    def groups(self) -> dict[str, list[dict[str, Any]]]:
        """The rows of each breakdown, such as `by_activity`."""
        return {name: rows for name, rows in self.items() if name.startswith("by_")}

    def get_metric(self, name: str) -> float:
        """Return the metric `name`, whose cutoff may be omitted: `ndcg` matches `ndcg@10`."""
        for key, value in self.metrics.items():
            if name in (key, key.partition("@")[0]):
                return value
        raise create_unknown_name_error("metric", name, self.metrics, "name")
