"""Imports point one way."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import symtile

MAY_IMPORT = {
    "errors": set(),
    "arguments": set(),
    "dtypes": set(),
    "affine": set(),
    "indexing": {"affine"},
    "tiling": {"affine"},
    "runtime": {"affine"},
    "plan": {"affine", "tiling", "runtime"},
    "program": {"affine", "indexing", "tiling", "runtime", "plan"},
    "ops": {"affine", "indexing", "tiling", "runtime", "plan", "program"},
    "hlo": {"affine", "indexing", "program"},
    "render": {"affine", "indexing", "tiling", "program"},
    "cli": {
        "affine",
        "indexing",
        "tiling",
        "plan",
        "program",
        "ops",
        "hlo",
        "render",
        "__version__",
    },
    "__main__": {"cli"},
    "__init__": set(),
}
ROOT = Path(symtile.__file__).parent


def packages_in(node):
    if isinstance(node, ast.ImportFrom):
        names = [f"{node.module}.{alias.name}" for alias in node.names]
    else:
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
    return {name.split(".")[1] for name in names if name.startswith("symtile.")}


@pytest.mark.parametrize("path", sorted(ROOT.rglob("*.py")), ids=lambda p: str(p.relative_to(ROOT)))
def test_imports_point_one_way(path):
    package = path.relative_to(ROOT).parts[0].removesuffix(".py")
    allowed = MAY_IMPORT[package] | {package, "errors", "arguments", "dtypes"}
    tree = ast.parse(path.read_text(encoding="utf-8"))
    assert set().union(*map(packages_in, tree.body)) <= allowed
    # Hooks for notebooks may import `render` when they are called.
    assert set().union(*map(packages_in, ast.walk(tree))) <= allowed | {"render"}


def test_heavy_libraries_load_on_first_use():
    script = "import sys; from symtile import *; print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert not {"sympy", "islpy", "llvmlite", "jax"} & set(done.stdout.split())


def test_documented_packages_are_attributes_after_a_bare_import():
    script = "import symtile; print(symtile.program.from_map.__name__, symtile.plan.Plan.__name__)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["from_map", "Plan"]
