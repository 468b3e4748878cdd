"""Write the embedding map as a standalone HTML file."""

from pathlib import Path
from typing import Any

from graphrec import pages
from graphrec.jobs.views.embedding_map import build_map_view
from graphrec.recommend.options import parse_integer
from graphrec.serving.model_cache import ModelCache

MAX_POINT_COUNT = 20_000


def write_map(
    model_cache: ModelCache, path: Path, color: str | None, model: str | None, n: int
) -> dict[str, Any]:
    n = parse_integer("n", n, 1, MAX_POINT_COUNT)
    pages.validate_report_path(path)
    view = build_map_view(model_cache, model, n, color)
    pages.write_report(path, f"Map of {view['model']}", [("map", {"map": view})])
    return {
        "model": view["model"],
        "version": view["version"],
        "file": str(path),
        "items": len(view["points"]),
    }
