import pytest

from support.bundles import bundle
from tflite_gl import GLDelegate, LanguageModel
from tflite_gl.runner.runner import Runner


@pytest.fixture
def load(tmp_path):
    """Returns a function that writes a bundle and opens it."""
    return lambda *given, **keywords: LanguageModel(
        bundle(tmp_path, *given, **keywords), GLDelegate(strict=True)
    )


@pytest.fixture
def runs(monkeypatch):
    """Returns a list that gets the signature's name and the inputs of each run."""
    made, run = [], Runner.run
    monkeypatch.setattr(Runner, "run", lambda r, n, **k: made.append((n, k)) or run(r, n, **k))
    return made
