"""The client methods for jobs that run in a process of their own."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from graphrec.client.base import BaseClient, FilePath
from graphrec.models import registry
from graphrec.store import background_jobs
from graphrec.store.background_jobs import BackgroundJob


class BackgroundMethods(BaseClient):
    def start_training(
        self,
        *models: str,
        name: str | None = None,
        target: str | Sequence[str] | None = None,
        seed: int | None = None,
        force: bool = False,
        settings: Mapping[str, Any] | None = None,
    ) -> BackgroundJob:
        """Start `train` in a separate process, and return at once. `list_jobs` reports the outcome."""
        from graphrec.jobs.pipeline.background import start_job
        from graphrec.jobs.training.targets import add_target_setting

        for model in models:
            registry.create_trainable(model, {})  # rejects an unknown name now
        arguments = {
            "models": models or [registry.DEFAULT_MODEL],
            "settings": add_target_setting(settings or {}, target),
            "name": name,
            "seed": seed,
            "force": force,
        }
        job = start_job(self.connection, "train", arguments)
        assert job
        return job

    def start_due_run(self, file: FilePath = "graphrec.toml") -> BackgroundJob | None:
        """Start `run_project` in a separate process if the file's `schedule` is due, once across all hosts."""
        from graphrec.jobs.pipeline.schedule import start_due_run

        return start_due_run(self.connection, Path(file))

    def list_jobs(self) -> list[BackgroundJob]:
        """Return the latest background jobs, newest first."""
        return background_jobs.list_jobs(self.connection.store)
