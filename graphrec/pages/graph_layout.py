"""Layout of explanation graphs. Coordinates are percentages of the width and height, so they fit any screen."""

from typing import Any

LAYER_BY_KIND = {"user": 0, "history": 1, "users": 2, "attribute": 2, "item": 3}
LAYER_WIDTHS = (11, 28, 18, 22)  # relative box width of each layer
LAYER_GAP = 9
ROW_PIXELS = 62


def format_percentage(value: float, total: float) -> str:
    return f"{min(max(100 * value / total, 0), 100) if total else 0:.2f}%"


def compute_layered_layout(graph: dict[str, Any]) -> dict[str, Any]:
    """Lay out an explanation graph from left to right: the user, history items, connections, and the target item."""
    used_layers = sorted({LAYER_BY_KIND[node["kind"]] for node in graph["nodes"]})
    scale = 100 / (sum(LAYER_WIDTHS[layer] for layer in used_layers) + LAYER_GAP * (len(used_layers) - 1))
    boxes: dict[str, dict[str, Any]] = {}
    left = 0.0
    row_count = 1
    for layer in used_layers:
        nodes = [node for node in graph["nodes"] if LAYER_BY_KIND[node["kind"]] == layer]
        nodes.sort(key=lambda node: _compute_barycenter(node, graph["edges"], boxes))
        for index, node in enumerate(nodes):
            y = 100 * (index + 0.5) / len(nodes)
            boxes[node["id"]] = node | {"x": left, "width": LAYER_WIDTHS[layer] * scale, "y": y}
        left += (LAYER_WIDTHS[layer] + LAYER_GAP) * scale
        row_count = max(row_count, len(nodes))
    edges = [_build_edge_curve(edge, boxes[edge["from"]], boxes[edge["to"]]) for edge in graph["edges"]]
    return {"nodes": list(boxes.values()), "edges": edges, "height": row_count * ROW_PIXELS}


def _compute_barycenter(
    node: dict[str, Any], edges: list[dict[str, Any]], boxes: dict[str, dict[str, Any]]
) -> float:
    """Return the mean y of the sources of `node`. Sorting by it (the barycenter heuristic) reduces edge crossings."""
    source_ys = [
        boxes[edge["from"]]["y"] for edge in edges if edge["to"] == node["id"] and edge["from"] in boxes
    ]
    return sum(source_ys) / len(source_ys) if source_ys else 0


def _build_edge_curve(edge: dict[str, Any], source: dict[str, Any], target: dict[str, Any]) -> dict[str, Any]:
    start, end = sorted((source, target), key=lambda box: box["x"])
    left, right = start["x"] + start["width"], end["x"]
    middle = (left + right) / 2
    coordinates = left, start["y"], middle, start["y"], middle, end["y"], right, end["y"]
    path = "M{:.1f} {:.1f}C{:.1f} {:.1f} {:.1f} {:.1f} {:.1f} {:.1f}".format(*coordinates)
    return {"path": path, "label": edge["label"], "from": source, "to": target}
