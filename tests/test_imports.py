"""Imports point down the layout of the architecture page, and never round in a circle."""

import ast
import graphlib
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "darknet_py"
# From the bottom up. Those on one line may import each other.
LEVELS = [
    "errors notices cfg",
    "_utils",
    "boxes dialect",
    "images",
    "formats",
    "official",
    "ops",
    "layers heads",
    "network",
    "summary transfer derived model_info",
    "datasets",
    "inference export",
    "evaluation",
    "training",
    "darknet dnn serving doctor",
    "cli __main__ __init__",
]
LEVEL = {name: height for height, names in enumerate(LEVELS) for name in names.split()}


def name_of(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")


MODULES = {name_of(path): path for path in PACKAGE.rglob("*.py")}


def imports_of(path):
    """The package's modules that a file imports, inside functions and for type checking too."""
    found = set()
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            found.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                found.add(submodule if submodule in MODULES else node.module)
    return found & MODULES.keys()


def level_of(module):
    return LEVEL[f"{module}.__init__".split(".")[1]]


def test_imports_point_down():
    upward = [
        f"{module} imports {imported}"
        for module, path in MODULES.items()
        for imported in imports_of(path)
        if level_of(imported) > level_of(module)
    ]
    assert not upward, "\n".join(upward)


def test_imports_form_no_circle():
    graph = {module: imports_of(path) for module, path in MODULES.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES)
