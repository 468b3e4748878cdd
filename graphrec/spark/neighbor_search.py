"""Distributed neighbor search by item group. Each task receives its items' users and runs the single-machine
kernel.

Groups are balanced by estimated work. A hub is an item with more work than one group may have. It is split across
several tasks, whose partial sums are added before top-k selection.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from graphrec.data.arrays import ragged
from graphrec.data.arrays.matrices import binarize_matrix, filter_entries, truncate_rows
from graphrec.data.dataset import Dataset
from graphrec.kernels.neighbors import split_rows_by_cost
from graphrec.models.graph.neighbor_search import NeighborSearch
from graphrec.progress import track_progress
from graphrec.spark.dataset import DistributedDataset

GROUPS_PER_CORE = 2
MAX_GROUP_ENTRY_COUNT = 30_000_000  # user-row entries per group, which bounds a task's memory
# At this user count, an item costs twice as much in Swing as reading its users' rows.
PAIRS_PER_ENTRY = 64
SAMPLE_KEY_RANGE = 2**32  # sample keys are uniform in [0, SAMPLE_KEY_RANGE)


class ItemLoads(NamedTuple):
    """Per-item input sizes. An item samples the users whose sample key is below its threshold."""

    key_thresholds: np.ndarray
    user_counts: np.ndarray  # before sampling
    sampled_user_counts: np.ndarray
    entry_counts: np.ndarray  # total entries in the sampled users' rows


@dataclass(frozen=True, eq=False)
class PartitionPlan:
    key_thresholds: np.ndarray
    task_items: csr_array  # shape (tasks, items)
    task_shards: np.ndarray  # per task: (shard index, shard count) of its hub, or (0, 1) for a group


def find_neighbors(search: NeighborSearch, data: DistributedDataset) -> csr_array:
    """Return the same neighbor matrix as `search` computes on one machine."""
    item_loads = _compute_item_loads(search, data)
    search.log_sampled_items(item_loads.user_counts)
    plan = create_partition_plan(search, item_loads, data.task_runner.core_count)
    read_partition, partition_ranges = data.reader, data.partition_ranges

    def send_blocks(task: int) -> Iterator[tuple[int, int, Any]]:
        for partition in partition_ranges[task]:
            yield from (
                (target, partition, block)
                for target, block in _split_partition(search, plan, read_partition(partition), partition)
            )

    with track_progress("Finding neighbors on Spark", len(plan.task_shards), "tasks") as update_progress:
        results = data.task_runner.shuffle_blocks(
            send_blocks,
            len(partition_ranges),
            lambda task, blocks: _run_task(search, plan, task, blocks),
            len(plan.task_shards),
            update_progress,
        )
    return _merge_results(search, plan, results)


def _merge_results(
    search: NeighborSearch, plan: PartitionPlan, results: Iterator[tuple[int, csr_array]]
) -> csr_array:
    """Combine the groups' neighbor rows in item order, and select the top neighbors from the hubs' sums."""
    item_count = plan.task_items.shape[1]
    # An item without a task maps to row 0, which is empty.
    row_indices, blocks = np.zeros(item_count, int), [csr_array((1, item_count), dtype=search.dtype)]
    hub_sums: dict[int, csr_array] = {}

    def append_rows(items: np.ndarray, neighbor_rows: csr_array) -> None:
        row_indices[items] = sum(block.shape[0] for block in blocks) + np.arange(len(items))
        blocks.append(neighbor_rows)

    for task, neighbor_rows in results:
        items = plan.task_items[[task]].indices
        if plan.task_shards[task, 1] == 1:
            append_rows(items, neighbor_rows)
        else:
            hub_sums[items[0]] = hub_sums[items[0]] + neighbor_rows if items[0] in hub_sums else neighbor_rows
    if hub_sums:
        items = np.array(list(hub_sums))
        append_rows(items, search.select_top_k(vstack(list(hub_sums.values()), format="csr"), items))
    return vstack(blocks, format="csr")[row_indices]


def _mask_sampled_pairs(by_user: csr_array, sample_keys: np.ndarray, key_thresholds: np.ndarray) -> csr_array:
    """Return a mask of shape (users, items) of the pairs in which the item samples the user."""
    return filter_entries(
        binarize_matrix(by_user),
        np.repeat(sample_keys, np.diff(by_user.indptr)) < key_thresholds[by_user.indices],
    )


def _compute_item_loads(search: NeighborSearch, data: DistributedDataset) -> ItemLoads:
    """Choose key thresholds that admit each item's whole sample and few extra users, so no task reads a whole hub."""
    max_users = search.max_users or np.inf
    key_thresholds = np.full(len(data.items), np.inf)
    if search.max_users:
        key_thresholds = SAMPLE_KEY_RANGE * 1.5 * (max_users + 20) / np.maximum(data.item_degrees, 1)

    def count_partition(partition: Dataset) -> tuple[np.ndarray, ...]:
        by_user, sample_keys = search.get_user_items(partition)
        sampled_pairs = _mask_sampled_pairs(by_user, sample_keys, key_thresholds)
        row_lengths = np.repeat(np.diff(by_user.indptr), np.diff(sampled_pairs.indptr))
        bincount_arguments = (
            (by_user.indices, None),
            (sampled_pairs.indices, None),
            (sampled_pairs.indices, row_lengths),
        )
        return tuple(
            np.bincount(items, weights, len(key_thresholds)) for items, weights in bincount_arguments
        )

    while True:
        item_loads = ItemLoads(key_thresholds, *data.sum_partitions(count_partition))
        is_undersampled = item_loads.sampled_user_counts < np.minimum(item_loads.user_counts, max_users)
        if not is_undersampled.any():
            return item_loads
        key_thresholds = np.where(
            is_undersampled,
            key_thresholds * np.maximum(2 * max_users / np.maximum(item_loads.sampled_user_counts, 1), 2),
            key_thresholds,
        )


def create_partition_plan(search: NeighborSearch, item_loads: ItemLoads, core_count: int) -> PartitionPlan:
    """Partition the items into groups of similar work, and split each hub across dedicated tasks."""
    max_users = search.max_users or np.inf
    work = item_loads.entry_counts * (
        1 + search.sums_user_pairs * np.minimum(item_loads.user_counts, max_users) / PAIRS_PER_ENTRY
    )
    # Each item's load as a fraction of one task's capacity.
    load = np.maximum(
        GROUPS_PER_CORE * core_count * work / max(work.sum(), 1),
        item_loads.entry_counts / MAX_GROUP_ENTRY_COUNT,
    )
    # Sharding an item's users would break its sampling, which already bounds its work.
    is_hub = (load > 1) & (search.sums_user_pairs | (item_loads.user_counts <= max_users))
    hubs, regular_items = np.flatnonzero(is_hub), np.flatnonzero(~is_hub & (load > 0))
    shard_counts = np.ceil(load[hubs]).astype(int)
    groups = [regular_items[start:stop] for start, stop in split_rows_by_cost(load[regular_items], 1)]
    task_items = [*np.repeat(hubs, shard_counts)[:, None], *groups]  # the hubs' tasks start first
    task_shards = [
        *((shard_index, shard_count) for shard_count in shard_counts for shard_index in range(shard_count)),
        *[(0, 1)] * len(groups),
    ]
    task = np.repeat(np.arange(len(task_items)), [len(items) for items in task_items])
    matrix = ragged.build_incidence_matrix(
        task, np.concatenate([regular_items[:0], *task_items]), (len(task_items), len(load))
    )
    return PartitionPlan(item_loads.key_thresholds, matrix, np.array(task_shards, int).reshape(-1, 2))


def _split_partition(
    search: NeighborSearch, plan: PartitionPlan, data: Dataset, partition_index: int
) -> Iterator[tuple[int, Any]]:
    """Yield (task, (user rows, sample keys)) for each task that needs users of this partition."""
    by_user, sample_keys = search.get_user_items(data)
    task_users = (
        _mask_sampled_pairs(by_user, sample_keys, plan.key_thresholds) @ plan.task_items.T
    ).T.tocsr()
    for task, (shard_index, shard_count) in enumerate(plan.task_shards):
        users = task_users.indices[task_users.indptr[task] : task_users.indptr[task + 1]]
        if (
            not search.sums_user_pairs
        ):  # A sum over user pairs needs all of a hub's users in each of its tasks.
            users = users[(shard_index + partition_index) % shard_count :: shard_count]
        if len(users):
            yield task, (by_user[users], sample_keys[users])


def _run_task(
    search: NeighborSearch, plan: PartitionPlan, task: int, blocks: list[tuple[csr_array, np.ndarray]]
) -> csr_array:
    """Return the neighbor rows of a group's items, or one shard's partial sums for a hub."""
    rows, sample_keys = zip(*blocks, strict=True)
    by_user = vstack(rows, format="csr")[np.argsort(np.concatenate(sample_keys), kind="stable")]
    del rows, blocks[:]
    task_items, (shard_index, shard_count) = plan.task_items[[task]], plan.task_shards[task].tolist()
    by_item = truncate_rows(
        filter_entries(by_user, task_items.toarray()[0].astype(bool)[by_user.indices]).T.tocsr(),
        search.max_users,
    )
    neighbor_rows = (
        search.compute_top_k(by_user, by_item, 1)
        if shard_count == 1
        else search.compute_partial_sums(by_user, by_item, (shard_index, shard_count))
    )
    return neighbor_rows[task_items.indices]
