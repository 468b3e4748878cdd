"""The latest evaluation results, stored in the graph so that any client can chart them."""

import json
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from graphrec.data import times
from graphrec.errors import DatabaseError
from graphrec.store.driver import Store

logger = logging.getLogger(__name__)

MAX_STORED_EVALUATIONS = 10


def save_evaluation(store: Store, results: Sequence[Mapping[str, Any]]) -> None:
    """Store the `results` of one run. A DatabaseError is only logged, so that a read-only login can evaluate."""
    query = """
    MATCH (g:Graphrec)
    CALL (g) { MATCH (g)-[:EVALUATED]->(old) WITH old ORDER BY old.ran DESC SKIP $retained_count DETACH DELETE old }
    CREATE (g)-[:EVALUATED]->(:Evaluation {ran: timestamp(), results: $results})
    """
    try:
        store.write(
            query, results=json.dumps(results, default=float), retained_count=MAX_STORED_EVALUATIONS - 1
        )
    except DatabaseError as error:
        logger.info("The evaluation results were not stored for the web page. %s", error)


def read_evaluations(store: Store) -> list[dict[str, Any]]:
    """Return the time (`ran`) and `results` of each stored run, newest first."""
    query = "MATCH (:Graphrec)-[:EVALUATED]->(e) RETURN e.ran, e.results ORDER BY e.ran DESC"
    return [
        {"ran": times.format_timestamp(timestamp), "results": json.loads(results)}
        for timestamp, results in store.read(query)
    ]
