"""`AsyncGraphRec`: the client's calls as coroutines."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, Concatenate, Self

from graphrec.client.core import GraphRec

if TYPE_CHECKING:
    from graphrec.client.remote import RemoteGraphRec


def _wrap_method[**P, R](
    method: Callable[Concatenate[GraphRec, P], R],
) -> Callable[Concatenate["AsyncGraphRec", P], Coroutine[Any, Any, R]]:
    @wraps(method)
    async def call_in_thread(self: "AsyncGraphRec", /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await asyncio.to_thread(getattr(self.client, method.__name__), *args, **kwargs)

    return call_in_thread


class AsyncGraphRec:
    """A client for asyncio programs. Each call runs in a thread, so that scoring does not block the event loop.

    It takes the arguments of `GraphRec`, or an existing `client`, such as a `RemoteGraphRec`. Every method of that
    client is available; those of the lookup path are declared here, with their types.
    """

    def __init__(self, *args: Any, client: "GraphRec | RemoteGraphRec | None" = None, **kwargs: Any) -> None:
        self.client = client or GraphRec(*args, **kwargs)

    recommend = _wrap_method(GraphRec.recommend)
    recommend_many = _wrap_method(GraphRec.recommend_many)
    similar = _wrap_method(GraphRec.similar)
    rank = _wrap_method(GraphRec.rank)
    explain = _wrap_method(GraphRec.explain)
    predict = _wrap_method(GraphRec.predict)
    track = _wrap_method(GraphRec.track)
    track_events = _wrap_method(GraphRec.track_events)
    upsert_items = _wrap_method(GraphRec.upsert_items)
    close = _wrap_method(GraphRec.close)

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(object.__getattribute__(self, "client"), name)
        return partial(asyncio.to_thread, attribute) if callable(attribute) else attribute

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()
