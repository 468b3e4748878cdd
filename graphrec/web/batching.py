"""Batch concurrent requests that differ only in `user` into one query and one scoring pass."""

import asyncio
from collections.abc import Hashable

from graphrec.client import RecommendationRequest, Recommendations
from graphrec.web.backend import WorkerBackend

MAX_BATCH_SIZE = 64

type PendingRequests = list[tuple[str | int, asyncio.Future[Recommendations]]]


class RecommendBatcher:
    """Adds no delay: a batch consists of the requests that arrived while the previous batch ran."""

    def __init__(self, backend: WorkerBackend) -> None:
        self._backend = backend
        # One task for each set of options. Two would halve the batch size and contend for the GIL.
        self._queues: dict[Hashable, tuple[PendingRequests, asyncio.Task]] = {}

    async def recommend(self, user: str | int, request: RecommendationRequest) -> Recommendations:
        key = request.model, request.n, request.offset, request.strict, request.fields, request.rules
        if key not in self._queues:
            self._queues[key] = [], asyncio.create_task(self._drain_queue(key, request))
        future = asyncio.get_running_loop().create_future()
        self._queues[key][0].append((user, future))
        return await asyncio.shield(future)

    async def _drain_queue(self, key: Hashable, request: RecommendationRequest) -> None:
        pending = self._queues[key][0]
        while pending:
            batch, pending[:] = pending[:MAX_BATCH_SIZE], pending[MAX_BATCH_SIZE:]
            await self._run_batch(batch, request)
        del self._queues[key]

    async def _run_batch(self, batch: PendingRequests, request: RecommendationRequest) -> None:
        users = [user for user, _ in batch]
        try:
            results_by_user = await self._backend.run_blocking(
                lambda g: g.recommend_many(users, request=request)
            )
        # All requests share the options and the database, so the error applies to each.
        except Exception as error:
            for _, future in batch:
                future.set_exception(error)
        else:
            for user, future in batch:
                future.set_result(results_by_user[user])
