"""Follows the README and docs/installing.md in new environments, outside the checkout."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from kit.data import tensor, values
from kit.models import Graph, T
from support.bundles import bundle
from support.processes import ROOT, execute

PYTHONS = os.environ.get("TEST_PYTHONS", "").split() or [sys.executable]
README, INSTALLING = (
    (ROOT / name).read_text(encoding="utf-8") for name in ("README.md", "docs/installing.md")
)
_SOURCE = "delegate kernels shaders pyproject.toml README.md LICENSE".split()


def call(*command, cwd):
    done = execute(command, {"PYTHONPATH": None}, timeout=500, cwd=cwd)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    """Returns a copy of the source tree, since a build leaves files behind."""
    copy = tmp_path / "source"
    copy.mkdir()
    for name in _SOURCE:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, copy / name)
    return copy


@pytest.fixture(params=PYTHONS, ids=lambda path: Path(path).name)
def environment(request, tmp_path):
    call(request.param, "-m", "venv", "environment", cwd=tmp_path)
    yield tmp_path / "environment/bin"
    shutil.rmtree(tmp_path / "environment")


def too_new_for_tflite_runtime():
    graph, scales = Graph(), values((8,), low=0.01, high=0.03)
    weights = T(values((8, 16), "int8"), scales, constant=True, dtype="int4", shape=(8, 32))
    graph.op("FULLY_CONNECTED", tensor((1, 32)), weights, None, version=12)
    return graph.build()


def assert_works(environment):
    folder = environment.parent
    (folder / "model.tflite").write_bytes(too_new_for_tflite_runtime())
    call(environment / "tflite-gl", "verify", "model.tflite", cwd=folder)
    first_snippet = re.search(r"```python\n(.*?)```", README, re.DOTALL)[1]
    assert "Partition 0" in call(environment / "python", "-c", first_snippet, cwd=folder)


def assert_chats(environment, requirement):
    chat = environment / "tflite-gl", "chat", bundle(environment.parent), "--prompt", "one"
    assert "tflite-gl[text]" in execute(chat, {"PYTHONPATH": None}, cwd=environment).stderr
    call(environment / "pip", "install", f"tflite-gl[text] @ {requirement}", cwd=environment)
    assert call(*chat, "--max-tokens", "2", cwd=environment) == "four eight\n"


def test_from_a_wheel(environment, source):
    call(environment / "pip", "wheel", "--no-deps", ".", cwd=source)
    call(environment / "pip", "install", *source.glob("*.whl"), cwd=environment)
    assert_works(environment)
    assert_chats(environment, next(source.glob("*.whl")).as_uri())
    older = "import sys; sys.version_info < (3, 12) and __import__('tflite_runtime.interpreter')"
    call(environment / "python", "-c", older, cwd=environment)


def test_from_a_git_url(environment, source):
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], [*author, "commit", "-m", "All"]):
        call("git", *command, cwd=source)
    call(environment / "pip", "install", f"git+{source.as_uri()}", cwd=environment)
    assert_works(environment)
    assert_chats(environment, f"git+file://localhost{source}")  # older pips want a host


def test_beside_numpy_2(environment, source):
    call(environment / "pip", "install", "numpy>=2", cwd=source)
    commands = re.search(r"NumPy 2 there.*?```sh\n(.*?)```", INSTALLING, re.DOTALL)[1]
    for program, *arguments in map(shlex.split, commands.splitlines()):
        call(environment / program, *arguments, cwd=source)
    assert_works(environment)
    assert "numpy==2." in call(environment / "pip", "freeze", cwd=environment)
