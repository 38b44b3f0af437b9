import json

import pytest

from support.running import RUNTIME
from tflite_gl.cli import main
from tflite_gl.stock import runtimes


@pytest.fixture(autouse=True)
def in_a_folder_with_an_awkward_name(tmp_path, monkeypatch):
    (folder := tmp_path / "mes modèles").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setattr(runtimes, "RUNTIME_MODULES", (f"{RUNTIME}.interpreter",))


@pytest.fixture
def newest_runtime(monkeypatch):
    monkeypatch.setattr(runtimes, "RUNTIME_MODULES", ("ai_edge_litert.interpreter",))


@pytest.fixture
def command(capsys):
    def command(*arguments, code=0):
        assert main([str(argument) for argument in arguments]) == code
        printed = capsys.readouterr()
        return json.loads(printed.out) if "--json" in arguments else printed.out + printed.err

    return command
