"""Model versions in the graph: list them, load one, and roll back the live pointer."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from graphrec.errors import NotFoundError, UsageError
from graphrec.models.storage.migrations import get_latest_version, migrate_settings
from graphrec.models.storage.stored_model import FIRST_SCHEMA_VERSION
from graphrec.store.driver import Record, Store, Transaction
from graphrec.store.locking import format_lock

SLOT_LETTERS = "abc"  # live, previous and staged, in rotation
# The server buffers a whole result, which for a large model would exhaust its memory.
PARTS_PER_READ = 16
_NAME_PATTERN = re.compile(r"[a-z][a-z0-9]*(-[a-z0-9]+)*")
_MAX_NAME_LENGTH = 60

# Copies to the Model node the properties that Cypher queries need to find version `v`. A reader can see a partial
# commit but not a partial property, so graphrec's readers use only `live`.
SET_LIVE_VERSION = """
SET m.live = v.uuid, m.version = v.number, m.kind = v.kind, m.vector = v.vector, m.index = v.index,
    m.neighbors = v.neighbors, m.scores = v.scores, m.auxiliary = v.auxiliary
"""


def validate_model_name(name: str) -> str:
    """Validate and return `name`. It is interpolated into property and index names, which cannot be parameters."""
    if not _NAME_PATTERN.fullmatch(name) or len(name) > _MAX_NAME_LENGTH:
        raise UsageError(
            f"Invalid model name {name!r}.",
            hint=f"Use up to {_MAX_NAME_LENGTH} lower-case letters, digits and hyphens.",
        )
    return name


@dataclass(frozen=True)
class Slot:
    """The property and index names under which one version of a model is published."""

    model: str
    letter: str

    @property
    def vector_property(self) -> str:
        return f"_{validate_model_name(self.model).replace('-', '_')}_{self.letter}"

    @property
    def index_name(self) -> str:
        return f"graphrec{self.vector_property}"

    @property
    def neighbors_property(self) -> str:
        return f"{self.vector_property}_neighbors"

    @property
    def scores_property(self) -> str:
        return f"{self.vector_property}_scores"


def list_models(store: Store) -> list[dict[str, Any]]:
    """Return the metadata of the live version of each trained model."""
    query = """
    MATCH (m:Model) MATCH (v:Version {uuid: m.live})
    RETURN v {.*, previous: [(m)-[:LIVE|PREVIOUS]->(p) WHERE p <> v | p.number][0]} AS version ORDER BY m.name
    """
    return [parse_version(record["version"]) for record in store.read(query)]


def list_model_names(store: Store) -> list[str]:
    """Return every model's name, including one whose first version is still being published."""
    return [record[0] for record in store.read("MATCH (m:Model) RETURN m.name ORDER BY m.name")]


def list_retained_versions(store: Store, model_name: str | None = None) -> list[tuple[str, int, str]]:
    """Return (model, version number, uuid) for each live or previous version of `model_name`, or of all models."""
    # Without the lock, a partially committed switch or rollback would hide a version.
    query = f"""
    MATCH (m:Model) WHERE m.name = coalesce($name, m.name) WITH m ORDER BY m.name {format_lock("m")}
    WITH m MATCH (m)-[:LIVE|PREVIOUS]->(v) RETURN m.name, v.number, v.uuid
    """
    return [(model, number, uuid) for model, number, uuid in store.write(query, name=model_name)]


def load_version(store: Store, uuid: str) -> tuple[dict[str, Any], bytes] | None:
    """Return a version's metadata and serialized weights, or None if later versions have evicted it."""
    query = """
    MATCH (v:Version {uuid: $uuid})-[:PART]->(w) WHERE $first <= w.number < $first + $size
    RETURN properties(v) AS version, w.number AS number, w.data AS data
    """
    parts: list[Record] = []
    while not parts or len(parts) < parts[0]["version"]["parts"]:
        batch = store.read(query, uuid=uuid, first=len(parts), size=PARTS_PER_READ)
        if not batch or any(None in part or "parts" not in part["version"] for part in batch):
            return None
        if len(batch) != min(PARTS_PER_READ, batch[0]["version"]["parts"] - len(parts)):
            return None
        parts += sorted(batch, key=lambda part: part["number"])
    return parse_version(parts[0]["version"]), b"".join(part["data"] for part in parts)


def create_range_reader(store: Store, uuid: str) -> Callable[[int, int], bytes]:
    """Return `read_range(start, stop)` for a version's saved weights. It fetches only the parts that it needs."""

    @cache
    def read_part(number: int) -> bytes:
        query = "MATCH (:Version {uuid: $uuid})-[:PART]->(w {number: $number}) RETURN w.data"
        if not (records := store.read(query, uuid=uuid, number=number)):
            raise LookupError(f"part {number} is missing")
        return records[0][0]

    def read_range(start: int, stop: int) -> bytes:
        part_size = len(read_part(0))
        first, last = start // part_size, (stop - 1) // part_size
        data = b"".join(map(read_part, range(first, last + 1)))
        return data[start - first * part_size : stop - first * part_size]

    return read_range


def parse_version(properties: dict[str, Any]) -> dict[str, Any]:
    """Parse the JSON properties of a Version node, and migrate the settings in them to the current schema."""
    version = properties | {name: json.loads(properties[name]) for name in ("settings", "counts", "metrics")}
    stored_version = version.get("schema_version", FIRST_SCHEMA_VERSION)
    version["settings"] = migrate_settings(version["kind"], stored_version, version["settings"])
    if request := version["metrics"].get("asked"):
        request["settings"] = migrate_settings(
            request["kind"], stored_version, request["settings"], is_partial=True
        )
    return version | {
        "version": version["number"],
        "schema_version": max(stored_version, get_latest_version()),
    }


def roll_back_model(store: Store, name: str) -> tuple[int, int]:
    """Swap the live and previous versions of model `name`. Return the new and the old live version number."""

    def swap_versions(tx: Transaction) -> tuple[int, int]:
        tx.run("MATCH (m:Model {name: $name}) " + format_lock("m"), name=name)
        query = f"""
        MATCH (was)<-[live:LIVE]-(m:Model {{name: $name}})-[previous:PREVIOUS]->(v)
        DELETE live, previous CREATE (was)<-[:PREVIOUS]-(m)-[:LIVE]->(v)
        {SET_LIVE_VERSION}
        RETURN v.number, was.number
        """
        record = tx.run(query, name=name).single()
        if record is None:
            raise NotFoundError(
                f"Cannot roll back: {name} has no earlier version.", hint="`graphrec status` lists versions."
            )
        return record[0], record[1]

    return store.transact(swap_versions)


def begin_training_read(store: Store) -> int:
    """Return the event counter, and tell any load in progress that a training may miss some of its events."""
    query = "MATCH (g:Graphrec) SET g.training_reads = coalesce(g.training_reads, 0) + 1 RETURN coalesce(g.order, 0)"
    return next((record[0] for record in store.write(query)), 0)


def read_event_counter(store: Store) -> int:
    """Return the `order` of the next event. A version stores it, to identify the events that came after training."""
    return store.read("OPTIONAL MATCH (g:Graphrec) RETURN coalesce(g.order, 0)")[0][0]


def read_erasure_count(store: Store) -> int:
    """Return the number of erasures. A training compares it to detect that its dataset may contain an erased user."""
    return store.read("OPTIONAL MATCH (g:Graphrec) RETURN coalesce(g.forgotten, 0)")[0][0]


def increment_erasure_count(store: Store) -> None:
    store.write("MATCH (g:Graphrec) SET g.forgotten = coalesce(g.forgotten, 0) + 1")
