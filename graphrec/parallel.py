"""Run a function over chunks on a thread pool, with a bounded queue so that Ctrl-C stops it promptly."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

LOCK_FREE_MESSAGE = (
    "Training on lock-free threads, so results vary between runs. Pass --seed to reproduce one."
)


def run_chunks[Chunk, Result](
    process_chunk: Callable[[Chunk], Result], chunks: Iterable[Chunk], threads: int
) -> Iterator[Result]:
    """Yield `process_chunk(chunk)` for each chunk, in order. It must release the GIL to benefit from `threads`.

    About `2 * threads` chunks are in flight at once, so `chunks` may be a long stream. Keep a chunk under a second.
    """
    if threads == 1:
        yield from map(process_chunk, chunks)
        return
    executor = ThreadPoolExecutor(threads)
    pending_futures: deque[Future[Result]] = deque()
    try:
        for chunk in chunks:
            pending_futures.append(executor.submit(process_chunk, chunk))
            if len(pending_futures) > 2 * threads:
                yield pending_futures.popleft().result()
        while pending_futures:
            yield pending_futures.popleft().result()
    finally:
        executor.shutdown(cancel_futures=True)
