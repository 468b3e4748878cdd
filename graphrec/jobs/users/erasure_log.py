"""A workspace's copy of its erasure tombstones, outside the data directory.

`db restore` applies it, so an erasure holds even if the graph that recorded it was reset or is unreadable.
"""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from graphrec.neo4j_server.settings import write_private_file
from graphrec.neo4j_server.workspace import Workspace
from graphrec.store import tombstones
from graphrec.store.driver import Store


@dataclass
class ErasureLog:
    hash_keys: list[str] = field(default_factory=list)
    erasures: dict[str, int] = field(default_factory=dict)  # hash of a user id -> UTC milliseconds

    @classmethod
    def load(cls, workspace: Workspace) -> Self:
        path = _get_path(workspace)
        return cls(**json.loads(path.read_bytes())) if path.exists() else cls()

    def add_graph(self, store: Store) -> None:
        """Add the graph's hash keys and erasures. Of two erasures of one id, the later remains."""
        self.hash_keys = list(dict.fromkeys([*self.hash_keys, *tombstones.read_hash_keys(store.read)]))
        for user_hash, time in tombstones.export_erasures(store).items():
            self.erasures[user_hash] = max(time, self.erasures.get(user_hash, time))

    def save(self, workspace: Workspace) -> None:
        """Replace the file atomically. The caller holds the workspace's lock."""
        write_private_file(_get_path(workspace), json.dumps(asdict(self)))


def _get_path(workspace: Workspace) -> Path:
    return workspace.home / "erasures.json"
