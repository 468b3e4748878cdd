"""The routers of the JSON API."""

from fastapi.routing import APIRoute

from graphrec.web import api, model_routes, user_routes

JSON_ROUTERS = (api.router, user_routes.router, model_routes.router)


def get_allowed_methods(path: str) -> list[str]:
    routes = (route for router in JSON_ROUTERS for route in router.routes if isinstance(route, APIRoute))
    return sorted(
        {method for route in routes if route.path_regex.match(path) for method in route.methods or ()}
    )
