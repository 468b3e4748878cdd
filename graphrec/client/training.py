"""The client methods that train, evaluate and version models."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from graphrec.client.base import BaseClient, FilePath
from graphrec.client.results import GraphStatus, ProjectResult, RollbackResult, TuningResult
from graphrec.models import registry
from graphrec.store.model_registry import versions

if TYPE_CHECKING:
    from graphrec.evaluate.results import EvaluationResult
    from graphrec.jobs.pipeline.demo import DemoResult
    from graphrec.jobs.training.train import TrainReport


class TrainingMethods(BaseClient):
    def train(
        self,
        *models: str,
        name: str | None = None,
        target: str | Sequence[str] | None = None,
        seed: int | None = None,
        threads: int | None = None,
        engine: str = "native",
        device: str = "cpu",
        master: str | None = None,
        warm: bool = False,
        align: bool = False,
        force: bool = False,
        settings: Mapping[str, Any] | None = None,
        **keyword_settings: Any,
    ) -> "list[TrainReport]":
        """Train and publish models. Pass model settings as keywords, such as `dim=64`, or in `settings`.

        With no `models`, `auto` selects one, within `budget` seconds if that setting is given. `warm` initializes
        an embedding from its live version, and `align` rotates its vectors to match that version. `force` publishes
        a model even if it validates significantly worse than the live version. With `engine="spark"`, `master` is
        the cluster's URL. `device` is "cpu" or "cuda", and selects where neural models train.

        `target` is the event types to predict, such as "buy". A retraining keeps it, until it is set to "none".
        """
        from graphrec.jobs.training.retrain import RetrainOptions
        from graphrec.jobs.training.targets import add_target_setting
        from graphrec.jobs.training.train import train_models

        return train_models(
            self.connection,
            models or (registry.DEFAULT_MODEL,),
            settings=add_target_setting({**(settings or {}), **keyword_settings}, target),
            name=name,
            seed=seed,
            threads=threads,
            engine=engine,
            retrain_options=RetrainOptions(warm, align),
            force=force,
            master=master,
            device=device,
        )

    def evaluate(
        self,
        *models: str,
        target: str | Sequence[str] | None = None,
        seed: int | None = None,
        threads: int | None = None,
        engine: str = "native",
        device: str = "cpu",
        settings: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> "list[EvaluationResult]":
        """Compare models on held-out data. With a `target`, only events of those types count as hits.

        Each keyword in `options` is an option of `graphrec evaluate`, such as `split`, or a model setting.
        """
        from graphrec.jobs.training.evaluate import evaluate_models, parse_keywords
        from graphrec.jobs.training.targets import add_target_setting

        config, keyword_settings = parse_keywords(options)
        settings = add_target_setting({**(settings or {}), **keyword_settings}, target)
        return evaluate_models(
            self.connection,
            models,
            config=config,
            settings=settings,
            seed=seed,
            threads=threads,
            engine=engine,
            device=device,
        )

    def tune(
        self,
        model: str,
        *,
        target: str | Sequence[str] | None = None,
        seed: int | None = None,
        threads: int | None = None,
        settings: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> TuningResult:
        """Tune a model's hyperparameters on validation data.

        `settings` are fixed. `options` are the options of `graphrec tune`.
        """
        from graphrec.jobs.pipeline.tune import tune_model
        from graphrec.jobs.training.targets import add_target_setting

        return cast(
            TuningResult,
            tune_model(
                self.connection,
                model,
                settings=add_target_setting(settings or {}, target),
                seed=seed,
                threads=threads,
                **options,
            ),
        )

    def run_project(self, file: FilePath = "graphrec.toml", *, force: bool = False) -> ProjectResult:
        """Load the sources and train the models that the TOML `file` configures. `force` is as in `train`."""
        from graphrec.jobs.pipeline.project import read_project, run_project

        return cast(ProjectResult, run_project(self.connection, read_project(Path(file)), force=force))

    def run_demo(self, *, event_count: int = 60_000, seed: int = 0) -> "DemoResult":
        """Load a simulated shop of `event_count` events, then train and compare models on it."""
        from graphrec.jobs.pipeline.demo import run_demo

        return run_demo(self.model_cache, event_count, seed)

    def rollback(self, model: str | None = None) -> RollbackResult:
        """Make a model's previous version live again."""
        from graphrec.jobs.admin.status import roll_back_model

        return cast(RollbackResult, roll_back_model(self.connection, model))

    def models(self, name: str | None = None) -> list[dict[str, Any]]:
        """List the available models, or the settings of the model `name`."""
        return registry.describe_models(name)

    def status(self) -> GraphStatus:
        """Return graph statistics and the live version of each trained model."""
        from graphrec.jobs.admin.status import get_status

        return cast(GraphStatus, get_status(self.connection))

    def list_live_versions(self) -> list[dict[str, Any]]:
        """Return the metadata of each trained model's live version. Unlike `status`, it does not scan the graph."""
        return versions.list_models(self.connection.store)
