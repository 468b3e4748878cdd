"""`GraphRec`, which combines the groups of client methods."""

from graphrec.client.analysis import AnalysisMethods
from graphrec.client.background import BackgroundMethods
from graphrec.client.data import DataMethods
from graphrec.client.database import DatabaseMethods
from graphrec.client.export import ExportMethods
from graphrec.client.lookups import LookupMethods
from graphrec.client.mapping import MappingMethods
from graphrec.client.training import TrainingMethods


class GraphRec(
    DataMethods,
    TrainingMethods,
    BackgroundMethods,
    LookupMethods,
    MappingMethods,
    AnalysisMethods,
    ExportMethods,
    DatabaseMethods,
):
    """A thread-safe recommender client for one Neo4j database.

    With no arguments, it connects to `NEO4J_URI` if that is set. Otherwise it runs a server for the workspace at
    `home`, `GRAPHREC_HOME` or `./.graphrec`. A `driver` that is passed in is used unchanged and never closed.

    With `auto_start=False`, a call raises `DatabaseError` if the workspace's server is not running, instead of
    starting it and waiting. A server that crashed is restarted in the background.
    """
