"""A small random graph with every edge type that a meta-path can traverse, and the meta-paths to test on it."""

import numpy as np
import polars as pl

from graphrec.data.dataset import Dataset

START_TIME = 1_700_000_000_000

SYMMETRIC_PATHS = [
    "item-user-item",
    "item-tag-item",
    "item-sub_brand-item",
    "item-user-city-user-item",
    "item-tag-under-theme-~under-tag-item",
    "item-tag-theme-tag-item",
    "item-sequel-item-~sequel-item",
    "item-goes_with-item-goes_with-item",
    "item-tag-item-tag-item",
]
ASYMMETRIC_PATHS = [
    "item-sequel-item",
    "item-~sequel-item",
    "item-item",
    "item-user-follows-user-item",
    "item-user-~follows-user-item-tag-item",
    "item-tag-item-user-item",
]
USER_PATHS = [
    "user-follows-user-item",
    "user-city-user-item",
    "user-tag-item",
    "user-follows-user-tag-item",
    "user-follows-user-item-tag-item",
    "user-follows-user-item-sequel-item",
]
COUNT_AND_WALK_PATHS = ["user-follows-user-follows-user-item", "user-city-user-follows-user-item-tag-item"]

# Measure -> the paths that it can score.
PATHS_BY_MEASURE = {
    "count": SYMMETRIC_PATHS + ASYMMETRIC_PATHS + USER_PATHS + COUNT_AND_WALK_PATHS,
    "walk": SYMMETRIC_PATHS + ASYMMETRIC_PATHS + USER_PATHS + COUNT_AND_WALK_PATHS,
    "hetesim": SYMMETRIC_PATHS + ASYMMETRIC_PATHS + USER_PATHS,
    "pathsim": SYMMETRIC_PATHS,
}


class MetapathTestGraph:
    def __init__(self, seed=0, item_count=30, user_count=25):
        rng = np.random.default_rng(seed)

        def sample_pairs(count, source_count, target_count):
            endpoints = (
                (rng.random(count) ** 1.5 * size).astype(int).astype(str).tolist()
                for size in (source_count, target_count)
            )
            return list(dict.fromkeys(zip(*endpoints, strict=True)))

        self.events = sample_pairs(5 * user_count, user_count, item_count)
        self.times = (START_TIME + 1000 * rng.integers(0, 20, len(self.events))).tolist()
        # (ends, kind of link, directed) -> pairs
        self.edges = {
            (("item", "tag"), None, True): sample_pairs(3 * item_count // 2, item_count, 8),
            (("item", "sub-brand"), None, True): sample_pairs(item_count // 2, item_count, 3),
            (("user", "city"), None, True): sample_pairs(user_count, user_count, 4),
            (("user", "tag"), None, True): sample_pairs(user_count, user_count, 8),
            (("user", "user"), None, True): sample_pairs(2 * user_count, user_count, user_count),
            (("item", "item"), "sequel", True): sample_pairs(item_count, item_count, item_count),
            (("item", "item"), "goes-with", False): sorted(
                {tuple(sorted(p)) for p in sample_pairs(item_count, item_count, item_count)}
            ),
            (("tag", "theme"), "under", True): sample_pairs(10, 9, 3),
        }

    def to_dataset(self):
        graph = {"item_attributes": [], "user_attributes": [], "follows": [], "links": []}
        for (ends, kind, directed), pairs in self.edges.items():
            for pair in pairs:
                if kind:
                    nodes = (id if end == "item" else (end, id) for end, id in zip(ends, pair, strict=True))
                    graph["links"].append((*nodes, kind, 2.0, directed))
                elif ends[1] == "user":
                    graph["follows"].append((*pair, 2.0))
                else:
                    graph[f"{ends[0]}_attributes"].append((pair[0], ends[1], pair[1]))
        return Dataset.from_columns(*zip(*self.events, strict=True), time=self.times, **graph)

    def ingest_into(self, g):
        g.ingest(
            pl.DataFrame(self.events, ["user", "item"], orient="row").with_columns(time=pl.Series(self.times))
        )
        for (ends, kind, directed), pairs in self.edges.items():
            links = pl.DataFrame(pairs, ["from", "to"], orient="row").with_columns(
                kind=pl.lit(kind or "link"), weight=2.0
            )
            g.ingest(links=links, ends=ends, directed=directed)

    def get_neighbors(self, node, relation, target_type):
        """Return the (type, id) neighbors of `node` through `relation`, computed directly from the edge lists."""
        edges = self.edges | {(("user", "item"), None, True): self.events}
        neighbors = set()
        for (ends, kind, directed), pairs in edges.items():
            name = "follows" if ends == ("user", "user") else (kind or "").replace("-", "_")
            if relation and relation.lstrip("~") != name:
                continue
            for pair in pairs:
                a, b = zip((end.replace("-", "_") for end in ends), pair, strict=True)
                directed_pairs = (
                    [(a, b), (b, a)]
                    if not (relation and directed)
                    else [(b, a)]
                    if relation[0] == "~"
                    else [(a, b)]
                )
                neighbors |= {to for start, to in directed_pairs if start == node and to[0] == target_type}
        return neighbors
