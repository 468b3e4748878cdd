"""Structural rules that import-linter's contracts do not cover."""

import ast
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import grimp

import graphrec

PACKAGE_DIRECTORY = Path(graphrec.__file__).parent


def find_cycle(imports_by_module):
    try:
        TopologicalSorter(imports_by_module).prepare()
    except CycleError as error:
        return error.args[1]
    return None


def test_module_import_graph_is_acyclic():
    """The graph includes imports inside functions and under `TYPE_CHECKING`."""
    graph = grimp.build_graph("graphrec", cache_dir=None)
    imports_by_module = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "graphrec.errors" in imports_by_module["graphrec.data.dataset"]
    assert find_cycle(imports_by_module) is None


def test_class_names_are_unique():
    paths_by_name = defaultdict(list)
    for path in PACKAGE_DIRECTORY.rglob("*.py"):
        for node in ast.parse(path.read_text(encoding="utf-8")).body:
            if isinstance(node, ast.ClassDef):
                paths_by_name[node.name].append(path.relative_to(PACKAGE_DIRECTORY))
    assert "Dataset" in paths_by_name
    assert {name: paths for name, paths in paths_by_name.items() if len(paths) > 1} == {}
