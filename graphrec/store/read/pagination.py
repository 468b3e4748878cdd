"""Read all histories one page of users at a time, for jobs that cannot hold every event in memory."""

from collections.abc import Iterator

import numpy as np

from graphrec import progress
from graphrec.data.events import Events
from graphrec.parallel import run_chunks
from graphrec.store.driver import Store
from graphrec.store.read import histories
from graphrec.store.read.dataset import READER_THREAD_COUNT, split_user_batches

USERS_PER_PAGE = 20_000

_USER_PAGE_QUERY = """
MATCH (u:User) WHERE u.id > $after AND ($guests OR u.guest IS NULL) WITH u ORDER BY u.id LIMIT $size
RETURN collect(u.id), collect(COUNT { (u)-[:INTERACTED|PASSED]->() })
"""


def iterate_user_pages(store: Store, page_size: int, *, include_guests: bool) -> Iterator[list[str]]:
    """Yield user ids in id order, in batches of `page_size`, or fewer for long histories."""
    last_id = ""
    while (page := store.read(_USER_PAGE_QUERY, after=last_id, size=page_size, guests=include_guests)[0])[0]:
        yield from (page[0][start:end] for start, end in split_user_batches(np.array(page[1])))
        last_id = page[0][-1]


def iterate_event_pages(store: Store, item_nodes: list[int]) -> Iterator[tuple[list[str], Events]]:
    """Yield all users, including guests, with their events. Events on items outside `item_nodes` are dropped."""
    read_columns = histories.create_history_reader(store)
    node_index = histories.NodeIndex(item_nodes)

    def read_page(users: list[str]) -> tuple[list[str], Events]:
        return users, histories.build_events(read_columns(users, node_index), (len(users), len(item_nodes)))

    [(user_count,)] = store.read("RETURN COUNT { (:User) }")
    with progress.track_progress("Reading the graph", user_count, "users") as update_progress:
        for users, events in run_chunks(
            read_page, iterate_user_pages(store, USERS_PER_PAGE, include_guests=True), READER_THREAD_COUNT
        ):
            yield users, events
            update_progress(len(users))
