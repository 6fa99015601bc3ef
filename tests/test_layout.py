"""Imports run one way, down the list of folders in docs/contributing.md."""

import ast
import graphlib
from importlib.util import resolve_name

from .helpers import ROOT

LAYERS = [
    ["__init__", "callbacks", "plotting"],
    ["model_selection"],
    ["metrics"],
    ["_synthesis"],
    ["_audit"],
    ["_codes"],
    ["_table"],
    ["_fairness"],
    ["_adapter"],
    ["_network"],
    ["_probe"],
    ["_training"],
    ["objectives"],
    ["backbones"],
    ["_stats", "datasets"],
    ["_base"],
    ["_data"],
    ["exceptions"],
    ["_version", "_warnings"],
]
HEIGHT = {folder: -level for level, folders in enumerate(LAYERS) for folder in folders}


def import_graph():
    """Return, for each module, the package's modules that it imports, even if only for typing."""
    source = ROOT / "invariant_learn"
    files = {".".join(f.relative_to(source).with_suffix("").parts): f for f in source.rglob("*.py")}
    graph = {name: set() for name in files}
    for name, file in files.items():
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level:
                package = f"top.{name}".rpartition(".")[0]
                base = resolve_name("." * node.level + (node.module or ""), package)
                for alias in node.names:
                    # The imported name is a module or a package, or else a member of `base`.
                    candidates = [
                        f"{module}{suffix}".removeprefix("top.")
                        for module in (f"{base}.{alias.name}", base)
                        for suffix in ("", ".__init__")
                    ]
                    graph[name].add(next(module for module in candidates if module in files))
    return graph


def test_no_module_imports_from_a_layer_above_it_or_in_a_circle():
    graph = import_graph()
    graphlib.TopologicalSorter(graph).prepare()
    upward = [
        (name, other)
        for name, others in graph.items()
        for other in others
        if HEIGHT[other.split(".")[0]] > HEIGHT[name.split(".")[0]]
    ]
    assert sum(map(len, graph.values())) > 300  # the imports were really read
    assert upward == []
