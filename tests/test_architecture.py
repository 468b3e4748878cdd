"""Code depends on the capabilities that a model declares, never on its class."""

import ast

from graphrec.models import registry
from tests.datasets import REPOSITORY_ROOT

MODEL_CLASS_NAMES = {entry.path.partition(":")[2] for entry in registry.MODELS.values()}


def parse_source_files():
    paths = sorted((REPOSITORY_ROOT / "graphrec").rglob("*.py"))
    return {
        path.relative_to(REPOSITORY_ROOT).as_posix(): ast.parse(path.read_text("utf-8")) for path in paths
    }


def get_class_operands(node):
    """Return the expressions that `node` may compare a class with."""
    match node:
        case ast.Call(func=ast.Name("isinstance" | "issubclass"), args=[_, classes]):
            return [classes]
        case ast.MatchClass(cls=cls):
            return [cls]
        case ast.Compare(left=left, comparators=comparators):  # such as `type(model) is Swing`
            return [left, *comparators]
        case ast.BinOp(op=ast.BitOr()) | ast.Tuple(ctx=ast.Load()):  # a group of classes to test against
            return [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.Name)]
    return []


def find_model_class_dispatches(tree):
    """Return the numbers of the lines that test for a registered model class."""
    return {
        name.lineno
        for node in ast.walk(tree)
        for operand in get_class_operands(node)
        for name in ast.walk(operand)
        if (isinstance(name, ast.Name) and name.id in MODEL_CLASS_NAMES)
        or (isinstance(name, ast.Attribute) and name.attr in MODEL_CLASS_NAMES)
    }


def test_no_module_dispatches_on_a_registered_model_class():
    locations = [
        f"{path}:{line_number}"
        for path, tree in parse_source_files().items()
        for line_number in sorted(find_model_class_dispatches(tree))
    ]
    assert locations == [], "Declare a flag on Model or a protocol in models/capabilities.py instead."


def test_dispatch_detection_finds_each_form():
    source = (
        "isinstance(model, Swing | Popular)\n"
        "issubclass(cls, swing.Swing)\n"
        "type(model) is Swing\n"
        "SPARSE_MODELS = Popular | Trending\n"
        "isinstance(model, HasNeighbors)\n"
        "Popular(settings)\n"
    )
    assert find_model_class_dispatches(ast.parse(source)) == {1, 2, 3, 4}
