import re
import shutil
import sys
import zipfile

from support.processes import ROOT, execute

FOLDERS = {"delegate": "tflite_gl", "kernels": "tflite_gl/kernels", "shaders": "tflite_gl/shaders"}


def test_a_wheel_holds_every_file_and_works_outside_the_checkout(tmp_path):
    source, installed = tmp_path / "source", tmp_path / "installed"
    for folder in FOLDERS:
        shutil.copytree(
            ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
    expected = {
        f"{package}/{path.relative_to(source / folder)}"
        for folder, package in FOLDERS.items()
        for path in (source / folder).rglob("*.*")
    }
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    built = execute([sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", tmp_path, source])
    assert built.returncode == 0, built.stderr
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info" not in name} == expected
        wheel.extractall(installed)
    code = "import tflite_gl.cli as c; print(c.__file__); c.main(['doctor', '--cache-dir=none'])"
    printed = execute(
        [sys.executable, "-c", code], {"PYTHONPATH": str(installed)}, cwd=tmp_path
    ).stdout
    assert printed.startswith(str(installed))
    assert "Self-test: passed" in printed


def test_imports_go_from_delegate_to_kernels_to_shaders():
    def imported(folder):
        text = "".join(path.read_text() for path in (ROOT / folder).rglob("*.py"))
        return set(
            re.findall(r"^\s*(?:from|import) tflite_gl(?:\.| import )(\w+)", text, re.MULTILINE)
        )

    assert imported("kernels") == {"kernels", "shaders"}
    assert imported("shaders") == {"shaders"}
    assert "shaders" not in imported("delegate")
