"""Imports go one way, as docs/architecture.md says."""

import ast
from graphlib import TopologicalSorter

import pytest

from support.processes import ROOT

# Each folder or loose file may import only those before it.
ORDER = """
shaders kernels errors text abi gl graph dispatcher numerics visitors compiler options stock files
runtime runner api internal language checking measuring injection __init__ cli __main__
""".split()
_DEVICE_SIDE = ("gl", "kernels.codegen", "kernels.ops", "kernels.storage")
KNOWS_NOTHING_OF = {
    "abi": _DEVICE_SIDE,
    "gl": ("abi", "shaders", "kernels.codegen", "kernels.ops"),
    "graph": (*_DEVICE_SIDE, "kernels.target"),
    "numerics": (*_DEVICE_SIDE, "abi.structs"),
    "visitors": (*_DEVICE_SIDE, "abi.structs"),
    "compiler": ("gl",),
    "runtime": ("visitors",),
    "language": (*_DEVICE_SIDE, "compiler", "runtime", "graph", "internal"),
}


def _name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removeprefix("delegate.")


MODULES = {
    _name(path).removesuffix(".__init__"): path
    for folder in ("delegate", "kernels", "shaders")
    for path in (ROOT / folder).rglob("*.py")
}


def names_imported_by(path):
    """Yields the names that a file imports, including inside functions and for type checking."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (prefix + alias.name for alias in node.names)


def modules_imported_by(path):
    for name in names_imported_by(path):
        package, *parts = name.split(".")
        if package == "tflite_gl":
            prefixes = (".".join(parts[:length]) for length in range(len(parts), 0, -1))
            yield next((prefix for prefix in prefixes if prefix in MODULES), "__init__")


IMPORTS = {name: set(modules_imported_by(path)) for name, path in MODULES.items()}


def test_the_order_covers_every_folder_and_file():
    assert {name.split(".")[0] for name in MODULES} == set(ORDER)
    assert len([path for path in (ROOT / "delegate").iterdir() if path.is_file()]) <= 8


@pytest.mark.parametrize("layer", ORDER)
def test_a_layer_imports_only_what_lies_below_it(layer):
    banned = (*ORDER[ORDER.index(layer) + 1 :], *KNOWS_NOTHING_OF.get(layer, ()))
    own = [
        (name, used) for name in MODULES if name.split(".")[0] == layer for used in IMPORTS[name]
    ]
    assert [pair for pair in own if f"{pair[1]}.".startswith(tuple(f"{b}." for b in banned))] == []


def test_there_is_no_cycle():
    assert len(list(TopologicalSorter(IMPORTS).static_order())) == len(MODULES)


def test_examples_use_only_public_names():
    import tflite_gl

    public = {"tflite_gl", *(f"tflite_gl.{name}" for name in tflite_gl.__all__)}
    used = {name for path in ROOT.glob("examples/*.py") for name in names_imported_by(path)}
    assert (
        "tflite_gl.GLDelegate" in {name for name in used if name.startswith("tflite_gl")} <= public
    )


def test_benchmarks_import_nothing_from_the_tests():
    of_tests = {path.stem for path in (ROOT / "tests").iterdir()} | {"tests"}
    used = {name for path in ROOT.glob("benchmarks/**/*.py") for name in names_imported_by(path)}
    assert not {name.split(".")[0] for name in used} & of_tests
