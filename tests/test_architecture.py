"""Imports point one way at every level, and each class has a name of its own."""

import ast
import graphlib
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import symtile

LAYERS = [
    *("text", "integers", "errors", "arguments", "caches", "dtypes", "arrays"),
    *("affine", "indexing", "tiling"),
    *("jit", "runtime", "gemm", "plan"),
    *("graph", "analysis", "kernel", "backends", "tuning", "program", "partition", "dumps"),
    *("frontends", "ops", "render", "cli", "__main__"),
]
"""Each may import only those before it."""

FACADES = {
    "affine.expr",
    "affine.indexing_map",
    "tiling.symbolic_tile",
    "tiling.verdict",
    "plan.plan",
    "kernel.kernel",
    "tuning.tilings",
    "tuning.devices.ranking",
    "program.analysis",
    "partition.partition",
    "program.program",
}
"""The classes that users hold. Their methods may import any layer, when they are called."""

ROOT = Path(symtile.__file__).parent
TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_text("utf-8"))
    for path in sorted(ROOT.rglob("*.py"))
}


def imported_modules(module):
    """What `module` imports from symtile, in functions and for type checkers too."""
    tree = TREES[module]
    for node in tree.body if module in FACADES else ast.walk(tree):
        if isinstance(node, ast.Import):
            assert not any(alias.name.startswith("symtile") for alias in node.names), module
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("symtile"):
            assert not node.level, module
            for alias in node.names:
                name = f"{node.module}.{alias.name}".removeprefix("symtile.")
                owner = name.rpartition(".")[0]
                candidates = (name, f"{name}.__init__", owner, f"{owner}.__init__", "__init__")
                yield next(candidate for candidate in candidates if candidate in TREES)


IMPORTS = {(module, other) for module in TREES for other in imported_modules(module)}


def test_packages_import_only_earlier_layers():
    def layer(module):
        return ["__init__", *LAYERS].index(module.partition(".")[0])

    assert sorted((a, b) for a, b in IMPORTS if layer(a) < layer(b)) == []


def test_no_folder_has_a_cycle_among_its_files_and_folders():
    needs = defaultdict(set)
    for module, other in IMPORTS:
        a, b = module.split("."), other.split(".")
        depth = next((n + 1 for n, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), 0)
        if depth:
            needs[".".join(a[:depth])].add(".".join(b[:depth]))
    assert list(graphlib.TopologicalSorter(needs).static_order())


def test_no_two_classes_share_a_name():
    homes = defaultdict(list)
    for module, tree in TREES.items():
        for node in tree.body:
            # Operations have XLA's names, and are always written as `ops.Copy` and so on.
            if isinstance(node, ast.ClassDef) and not module.startswith("graph.operations."):
                homes[node.name.lstrip("_")].append(module)
    assert {name: modules for name, modules in homes.items() if len(modules) > 1} == {}


def test_the_tests_mirror_the_packages():
    here = Path(__file__).parent
    folders = {path.relative_to(here).parts[0] for path in here.glob("*/**/test_*.py")}
    assert folders == {path.parent.name for path in ROOT.glob("*/__init__.py")}


def test_heavy_libraries_load_on_first_use():
    script = "import sys; from symtile import *; print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert not {"sympy", "islpy", "llvmlite", "jax", "torch"} & set(done.stdout.split())


def test_documented_packages_are_attributes_after_a_bare_import():
    script = "import symtile; print(symtile.program.from_map.__name__, symtile.plan.Plan.__name__)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["from_map", "Plan"]
