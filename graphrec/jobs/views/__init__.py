"""The data of each view of the web page and the report. `graphrec.pages` renders it."""

from typing import Any

type View = dict[str, Any]
