"""The HTML routes. Each reads a view from the graph and renders its template."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import FileResponse, HTMLResponse
from pydantic import BaseModel

from graphrec import pages
from graphrec.client import View, Views
from graphrec.errors import NotFoundError
from graphrec.web.schemas import Text
from graphrec.web.state import get_state

router = APIRouter(include_in_schema=False)


class RuleForm(BaseModel):
    where: list[str] = []
    boost: list[str] = []
    max_per: list[str] = []

    def get_rules(self) -> dict[str, list[str]]:
        """Return the non-blank rules. A browser also submits the inputs that were left empty."""
        values_by_name = {
            name: list(filter(str.strip, getattr(self, name))) for name in RuleForm.model_fields
        }
        return {name: values for name, values in values_by_name.items() if values}


class ListsForm(RuleForm):
    id: Text
    model: list[Text] = []


class WhyForm(RuleForm):
    item: Text
    user: Text | None = None
    seed: Text | None = None
    model: Text | None = None


def is_page_request(request: Request) -> bool:
    return getattr(request.scope.get("endpoint"), "__module__", None) == __name__


def render_error_page(request: Request, status: int, message: str) -> Response:
    return _render_html(request, "error", "Error", {"status": status, "message": message}, status=status)


def _render_html(
    request: Request, name: str, title: str, view: View, section: str | None = None, status: int = 200
) -> Response:
    is_full_page = "x-fragment" not in request.headers
    return HTMLResponse(
        pages.render_page(name, title, view, section) if is_full_page else pages.render_fragment(name, view),
        status,
    )


async def _read_and_render(
    request: Request,
    name: str,
    title: str,
    read_view: Callable[[Views], View],
    section: str | None = None,
) -> Response:
    return await get_state(request).backend.run_blocking(
        lambda g: _render_html(request, name, title, read_view(g.views), section), "analysis"
    )


@router.get("/")
async def show_overview(request: Request) -> Response:
    def read_view(views: Views) -> View:
        return get_state(request).view_cache.get_overview(views) | {"failed_jobs": views.list_failed_jobs()}

    return await _read_and_render(request, "overview", "Overview", read_view)


@router.get("/find")
async def show_search_results(request: Request, q: Annotated[str, Query(max_length=200)] = "") -> Response:
    return await _read_and_render(request, "find", "Lists", lambda views: views.build_search_view(q))


@router.get("/user")
async def show_user(request: Request, form: Annotated[ListsForm, Query()]) -> Response:
    return await _show_lists(request, "user", form)


@router.get("/item")
async def show_item(request: Request, form: Annotated[ListsForm, Query()]) -> Response:
    return await _show_lists(request, "item", form)


async def _show_lists(request: Request, kind: Literal["user", "item"], form: ListsForm) -> Response:
    def read_view(views: Views) -> View:
        return views.build_comparison_view(kind, form.id, form.model, form.get_rules())

    return await _read_and_render(request, "lists", f"Lists for {form.id}", read_view, "find")


@router.get("/why")
async def show_explanation(request: Request, form: Annotated[WhyForm, Query()]) -> Response:
    def read_view(views: Views) -> View:
        explanation = views.build_explanation_view(
            form.item, user=form.user, items=form.seed, model=form.model, rules=form.get_rules()
        )
        return {"why": explanation}

    return await _read_and_render(request, "why", "Explanation", read_view, "find")


@router.get("/map")
async def show_item_map(request: Request, model: Text | None = None) -> Response:
    def read_view(views: Views) -> View:
        uuid_by_model = views.list_vector_models()
        if (name := model or next(iter(uuid_by_model), None)) is None:
            return {"map": None}
        if name not in uuid_by_model:
            raise NotFoundError(f"No trained model named {name!r} has vectors.")
        return {
            "map": get_state(request).view_cache.get_item_map(views, name, uuid_by_model[name]),
            "offered": list(uuid_by_model),
        }

    return await _read_and_render(request, "map", "Map", read_view)


@router.get("/evaluation")
async def show_evaluation(request: Request) -> Response:
    return await _read_and_render(request, "evaluation", "Evaluation", Views.build_evaluation_view)


@router.get("/versions")
async def show_versions(request: Request) -> Response:
    def read_view(views: Views) -> View:
        counts = get_state(request).view_cache.get_overview(views)["counts"]
        return views.build_versions_view(counts["events"] if counts else 0)

    return await _read_and_render(request, "versions", "Versions", read_view)


@router.get("/docs")
async def show_api_docs(request: Request) -> Response:
    schema = request.app.openapi()
    routes = [
        {
            "path": path,
            "method": method.upper(),
            "about": route["description"],
            **_describe_route_inputs(route, schema),
        }
        for path, methods in schema["paths"].items()
        for method, route in methods.items()
    ]
    return _render_html(request, "docs", "API", {"routes": routes})


def _describe_route_inputs(route: dict[str, Any], schema: dict[str, Any]) -> View:
    if "requestBody" not in route:
        parameters = route.get("parameters", [])
        return {
            "takes": "Query parameters. For a list, repeat the name." if parameters else "No parameters.",
            "fields": {parameter["name"]: parameter["schema"] for parameter in parameters},
            "required": [parameter["name"] for parameter in parameters if parameter["required"]],
        }
    body = route["requestBody"]["content"]["application/json"]["schema"]
    body_schema = schema["components"]["schemas"][body.get("items", body)["$ref"].rpartition("/")[2]]
    summary = f"A list of up to {body['maxItems']:,} objects." if "items" in body else "An object."
    return {
        "takes": f"{summary} {body_schema.get('description', '')}",
        "fields": body_schema["properties"],
        "required": body_schema.get("required", []),
    }


@router.get("/static/{name}")
async def get_static_file(name: str) -> Response:
    if name not in (*pages.STYLES, *pages.SCRIPTS):
        raise NotFoundError(f"Unknown static file {name!r}.")
    return FileResponse(
        pages.STATIC_DIRECTORY / name, media_type="text/css" if name in pages.STYLES else "text/javascript"
    )
