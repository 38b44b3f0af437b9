"""Imports go one way, as docs/architecture.md says."""

import ast

import pytest

from support.processes import ROOT

# Each folder may import only those before it. The delegate's loose modules are not listed.
ORDER = "shaders kernels abi gl graph dispatcher numerics visitors compiler runtime cli".split()
KNOWS_NOTHING_OF = {
    "abi": ("gl", "kernels.codegen", "kernels.ops", "kernels.storage"),
    "gl": ("abi", "cache", "shaders", "kernels.codegen", "kernels.ops"),
    "graph": ("gl", "kernels.codegen", "kernels.ops", "kernels.storage", "kernels.target"),
    "numerics": ("gl", "abi.structs", "kernels.codegen", "kernels.ops", "kernels.storage"),
    "visitors": ("gl", "abi.structs", "kernels.codegen", "kernels.ops", "kernels.storage"),
    "compiler": ("gl",),
    "runtime": ("visitors",),
}


def imports_of(folder):
    """(file, module) for each of the package's modules that a folder imports."""
    outside = folder in ("shaders", "kernels")
    for path in (ROOT / folder if outside else ROOT / "delegate" / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                names = (prefix + alias.name for alias in node.names)
                ours = (name for name in names if name.startswith("tflite_gl."))
                yield from ((path.name, name.removeprefix("tflite_gl.")) for name in ours)


@pytest.mark.parametrize("folder", ORDER[1:])
def test_a_folder_imports_only_what_lies_below_it(folder):
    banned = (*ORDER[ORDER.index(folder) + 1 :], *KNOWS_NOTHING_OF.get(folder, ()))
    found = list(imports_of(folder))
    assert found
    assert [
        pair for pair in found if f"{pair[1]}.".startswith(tuple(f"{b}." for b in banned))
    ] == []


def test_kernels_and_shaders_know_nothing_of_the_delegate():
    assert {module.split(".")[0] for _, module in imports_of("kernels")} == {"kernels", "shaders"}
    assert list(imports_of("shaders")) == []
