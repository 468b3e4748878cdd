"""A workspace for callers that must fail immediately instead of waiting for the server to start."""

import logging
import threading
from typing import override

from graphrec.errors import DatabaseError, GraphRecError
from graphrec.neo4j_server.process import ServerRecord
from graphrec.neo4j_server.workspace import Workspace

logger = logging.getLogger(__name__)


class NonBlockingWorkspace(Workspace):
    """A workspace whose `start` never blocks. It restarts a crashed server in the background, but not a stopped one."""

    _restart_lock = threading.Lock()

    @override
    def start(self) -> ServerRecord:
        if server := self.get_running_server():
            return server
        if (
            (last_server := ServerRecord.load(self.directory))
            and last_server.is_ready
            and self._restart_lock.acquire(blocking=False)
        ):
            threading.Thread(target=self._restart_server, daemon=True).start()
        raise DatabaseError(
            "The workspace's Neo4j is not running.", hint="If it was stopped, run `graphrec db start`."
        )

    def _restart_server(self) -> None:
        try:
            super().start()
        except GraphRecError as error:
            logger.warning("%s", error)
        finally:
            self._restart_lock.release()
