"""A worker's access to the graph: thread pools for blocking calls, and a heartbeat that fails requests in an outage."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from typing import Literal

from graphrec.client import GraphRec
from graphrec.errors import DatabaseError, GraphRecError

type PoolName = Literal["lookup", "write", "analysis"]

# Separate pools, so that a slow page or a blocked write cannot delay a lookup.
THREAD_COUNTS: dict[PoolName, int] = {"lookup": 8, "write": 8, "analysis": 4}
HEARTBEAT_SECONDS = 0.5
# A count and not a duration, so that a pause of this process is not mistaken for an outage.
MAX_MISSED_HEARTBEATS = 10


class WorkerBackend:
    def __init__(self) -> None:
        self.g = GraphRec(auto_start=False)
        self._pools = {
            pool_name: ThreadPoolExecutor(count, pool_name) for pool_name, count in THREAD_COUNTS.items()
        }
        self._pending_futures: set[asyncio.Future] = set()
        self._is_unresponsive = False

    async def run_blocking[T](self, work: Callable[[GraphRec], T], pool_name: PoolName = "lookup") -> T:
        """Run `work` in the thread pool `pool_name`. Raise DatabaseError if the database is or becomes unresponsive."""
        if not self._is_unresponsive:
            future = asyncio.get_running_loop().run_in_executor(self._pools[pool_name], work, self.g)
            self._pending_futures.add(future)
            try:
                await asyncio.wait([future])
            finally:
                self._pending_futures.discard(future)
            if not future.cancelled():
                return future.result()
        raise DatabaseError("Neo4j is not responding. Try again shortly.")

    async def run_write[T](self, work: Callable[[GraphRec], T]) -> T:
        """Like `run_blocking`, but a DatabaseError also states whether the write may have been stored."""
        outcome = "Nothing was stored."
        try:
            # Without this check, a write would be retried for many seconds before it failed.
            await self.run_blocking(GraphRec.check_health)
            outcome = "This failed while writing, so it may or may not have been stored."
            return await self.run_blocking(work, "write")
        except DatabaseError as error:
            raise DatabaseError(f"{error} {outcome}", code=error.code) from error

    @asynccontextmanager
    async def manage_lifespan(self) -> AsyncIterator[None]:
        tasks = [asyncio.create_task(self._monitor_heartbeat()), asyncio.create_task(self._warm_caches())]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            for pool in self._pools.values():
                pool.shutdown(wait=False, cancel_futures=True)
            self.g.close()

    async def _warm_caches(self) -> None:
        """Load the catalog and the default model before the first request."""
        with suppress(GraphRecError):
            await self.run_blocking(GraphRec.preload_model)

    async def _monitor_heartbeat(self) -> None:
        """Cancel pending calls if the database hangs. A database that is down needs no timeout: it refuses
        connections.
        """
        while True:
            heartbeat = asyncio.create_task(asyncio.to_thread(_send_heartbeat, self.g))
            missed_count = 0
            while not (await asyncio.wait([heartbeat], timeout=HEARTBEAT_SECONDS))[0]:
                if (missed_count := missed_count + 1) == MAX_MISSED_HEARTBEATS:
                    self._is_unresponsive = True
                    for future in self._pending_futures:
                        future.cancel()
            self._is_unresponsive = False
            await asyncio.sleep(HEARTBEAT_SECONDS)


def _send_heartbeat(g: GraphRec) -> None:
    with suppress(GraphRecError):
        g.check_health()
