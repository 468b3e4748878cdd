"""Render HTML from plain data. The server and the single-file report use the same views and templates."""

from base64 import b64encode
from collections.abc import Sequence
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined

from graphrec.errors import GraphRecError, UsageError
from graphrec.pages import graph_layout, template_filters

STATIC_DIRECTORY = Path(__file__).with_name("static")
STYLES = ("layout.css", "views.css")
SCRIPTS = ("why.js", "map.js")
SECTIONS = {
    "overview": "Overview",
    "find": "Lists",
    "map": "Map",
    "evaluation": "Evaluation",
    "versions": "Versions",
}


def _build_url(page: str, *queries: dict[str, Any], **extra_parameters: Any) -> str:
    """Return a relative URL, so that the pages also work under a proxy's path prefix."""
    query = {
        name: value
        for parameters in (*queries, extra_parameters)
        for name, value in parameters.items()
        if value
    }
    return f"{page}?{urlencode(query, doseq=True)}" if query else page


_environment = Environment(
    loader=PackageLoader(__name__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_environment.filters |= template_filters.FILTERS | {"share": graph_layout.format_percentage}
_environment.globals |= {
    "address": _build_url,
    "layered": graph_layout.compute_layered_layout,
    "sections": SECTIONS,
}


def render_fragment(name: str, view: dict[str, Any]) -> str:
    """Render one view without the page layout."""
    return _environment.get_template(f"{name}.html").render(view, live=True)


def render_page(name: str, title: str, view: dict[str, Any], section: str | None = None) -> str:
    """Render one view as a complete page of the server."""
    frame = {"name": name, "title": title, "section": section or name, "styles": STYLES, "scripts": SCRIPTS}
    return _environment.get_template("site.html").render(view, frame=frame, live=True)


def validate_report_path(path: Path) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"The name of {path.name!r} must end in .html.")
    if not path.parent.is_dir():
        raise GraphRecError(f"Cannot write {path.name}: the directory {path.parent} does not exist.")


def write_report(path: Path, title: str, views: Sequence[tuple[str, dict[str, Any]]]) -> None:
    """Write `views` as one HTML file, whose Content Security Policy allows no requests and only its inline script."""
    style, script = (
        "".join((STATIC_DIRECTORY / name).read_text("utf-8") for name in names) for names in (STYLES, SCRIPTS)
    )
    text = _environment.get_template("file.html").render(
        title=title,
        views=[
            (name, _environment.get_template(f"{name}.html").render(view, live=False)) for name, view in views
        ],
        written=datetime.now(UTC).isoformat(),
        style=style,
        script=script,
        policy=(
            "default-src 'none'; img-src data:; style-src "
            f"{_format_csp_hash(style)}; script-src {_format_csp_hash(script)}"
        ),
    )
    path.write_text(text, encoding="utf-8", newline="\n")


def _format_csp_hash(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"
