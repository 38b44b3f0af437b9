"""Only the first process compiles the templates."""

import jinja2
import pytest

from tflite_gl import shaders


@pytest.fixture
def compilations(tmp_path, monkeypatch):
    """Returns a function that renders a shader as a new process would, and counts compilations."""
    monkeypatch.setattr("sys.pycache_prefix", str(tmp_path))
    compiled, compile_template = [], jinja2.Environment.compile

    def counted(*arguments, **keywords):
        compiled.append(arguments)
        return compile_template(*arguments, **keywords)

    def render():
        compiled.clear()
        shaders._environment.cache_clear()
        assert "#version" in shaders.render("header.glsl", kernel="k", desktop=False, extensions=())
        return len(compiled)

    monkeypatch.setattr(jinja2.Environment, "compile", counted)
    yield render
    shaders._environment.cache_clear()


def test_templates_are_compiled_again_only_after_a_change(compilations, monkeypatch):
    assert compilations() > 0
    assert compilations() == 0
    monkeypatch.setattr(shaders, "fingerprint", lambda: "another version")
    assert compilations() > 0


def test_a_damaged_file_is_replaced(compilations, tmp_path):
    compilations()
    for path in tmp_path.rglob("*.jinja"):
        path.write_bytes(path.read_bytes()[:30])
    assert compilations() > 0
    assert compilations() == 0


def test_a_folder_that_cannot_be_written_is_no_error(compilations, tmp_path, monkeypatch):
    (tmp_path / "a file").touch()
    monkeypatch.setattr("sys.pycache_prefix", str(tmp_path / "a file"))
    assert compilations() > 0
    assert compilations() > 0
