"""The demo: load the simulated shop, train on it, and compare the models."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from graphrec.data.synthetic.shop import SyntheticShop
from graphrec.evaluate.results import EvaluationResult
from graphrec.jobs.ingest.bulk_load import IngestReport, ingest_sources
from graphrec.jobs.training import evaluate
from graphrec.jobs.training.train import TrainReport, train_models
from graphrec.recommend.request import RecommendationRequest
from graphrec.recommend.results import Recommendations
from graphrec.serving import recommend
from graphrec.serving.model_cache import ModelCache

MODELS = ("swing", "eges", "auto")
HISTORY_ROW_COUNT = 5


@dataclass(frozen=True)
class DemoResult:
    ingest_report: IngestReport
    train_reports: list[TrainReport]
    comparison: list[EvaluationResult]
    user: str
    history: list[dict[str, Any]]  # the user's most recent items
    recommendations: Recommendations

    def to_json(self) -> dict[str, Any]:
        return {
            "ingest": self.ingest_report.to_json(),
            "train": [report.to_json() for report in self.train_reports],
            "evaluate": self.comparison,
            "user": self.user,
            "history": self.history,
            "recommend": self.recommendations.to_json(),
        }


def run_demo(model_cache: ModelCache, event_count: int, seed: int) -> DemoResult:
    connection = model_cache.connection
    shop = SyntheticShop(event_count, seed)
    event_frame, items = shop.generate_events(), shop.build_catalog()
    ingest_report = ingest_sources(connection, event_frame, items=items, demo=True)
    train_reports = list(train_models(connection, MODELS, seed=seed))
    comparison = evaluate.evaluate_models(
        connection, MODELS, config=evaluate.EvaluationConfig(), settings={}, seed=seed
    )
    # The user with the median event count is more representative than the most active one.
    activity = event_frame.drop_nulls("user").group_by("user").len().sort("len", "user")
    user = activity["user"][len(activity) // 2]
    latest_events = event_frame.filter(pl.col("user") == user).unique(
        "item", keep="last", maintain_order=True
    )
    history = latest_events.tail(HISTORY_ROW_COUNT).join(items, on="item", maintain_order="left")
    request = RecommendationRequest.parse(model="auto", n=5, fields=("title", "price"))
    [recommendations] = recommend.recommend_for_users(model_cache, [user], request)
    return DemoResult(
        ingest_report,
        train_reports,
        comparison,
        user,
        history.select("item", "type", "title", "price").to_dicts(),
        recommendations,
    )
