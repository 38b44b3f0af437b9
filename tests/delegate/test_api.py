import json
from pathlib import Path

import pytest

import tflite_gl
from kit.data import small_network
from support.families import FAMILIES
from support.processes import python
from support.running import RUNTIME, delegated, run
from tflite_gl import GLDelegate
from tflite_gl.kernels.target import Limits, Target
from tflite_gl.runtime.cache import Cache
from tflite_gl.runtime.tunings import TuningFile


def test_little_is_exported():
    names = ["GLDelegate", "GLUnavailableError", "LanguageModel", "enable", "read_image"]
    assert tflite_gl.__all__ == names
    public = {name for name in dir(GLDelegate()) if not name.startswith("_")}
    assert public == {"report", "bind_input", "bind_output", "frame", "runner", "stateful_runner"}


def test_options_are_keyword_only():
    with pytest.raises(TypeError):
        GLDelegate("fp16")


def test_options_accept_strings(tmp_path):
    given = {"precision": "FP16", "strict": "true", "profile": "0", "exclude": "add, MUL"}
    options = GLDelegate(**given, cache_dir=str(tmp_path))._engine.options
    assert (options.precision, options.strict, options.profile) == ("fp16", True, False)
    assert (options.exclude, options.cache_dir) == ({"ADD", "MUL"}, tmp_path)
    assert GLDelegate(cache_dir="None")._engine.options.cache_dir is None


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("precision", "int8", "'int8'.*'fp32', 'fp16'"),
        ("context", "vulkan", "'vulkan'.*'egl', 'glfw', 'current'"),
        ("limits", 3, "limits=3.*'device', 'minimum'"),
        ("strict", "maybe", "'maybe'.*True, False"),
        ("profile", None, "profile=None"),
        ("exclude", ["SOFTMAKS"], "'SOFTMAKS'.*did you mean 'SOFTMAX'"),
        ("exclude", 7, "exclude=7"),
        ("device", 99, "device=99.*devices found"),
        ("device", 1.5, r"device=1\.5"),
        ("cache_dir", 7, "cache_dir=7"),
    ],
)
def test_a_bad_option_names_the_value_and_the_choices(name, value, words):
    with pytest.raises(ValueError, match=words):
        GLDelegate(**{name: value})


def test_the_profile_times_each_dispatch_with_its_nodes():
    graph, delegate = small_network(), GLDelegate(profile=True)
    assert "No interpreter" in delegate.report()
    run(delegated(graph, delegate), graph.feeds)
    assert "ms  gemv: FULLY_CONNECTED (node 5)" in delegate.report()


@pytest.mark.parametrize("imported_first", [False, True])
def test_enable_reaches_a_runtime_imported_before_or_after(imported_first, tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(small_network().build())
    load = f"from {RUNTIME}.interpreter import Interpreter\n"
    enable = "import tflite_gl; delegate = tflite_gl.enable(strict=True)\n"
    code = (
        load + enable if imported_first else enable + load
    ) + f"kept = Interpreter({str(path)!r})\n"
    quiet = "import warnings; warnings.simplefilter('ignore')\n"
    assert "7 of 7 nodes on the GPU" in python(code + "print(delegate.report())", prelude=quiet)


MALI = Target(Limits(), FAMILIES["Mali"], FAMILIES["Mali"].tuning)


def stored_tuning(folder, text):
    file = TuningFile(Cache(folder), "GPU")
    Path(file.store("a model", MALI)).write_text(text)
    return file.load(MALI)[0].tuning


def test_version_1_of_the_tuning_file_opens(tmp_path):
    values = {"tile_rows": 8, "tensor_access": "image", "weight_storage": "uniform_block"}
    tuning = stored_tuning(
        tmp_path, json.dumps({"version": 1, "renderer": "GPU", "tuning": values})
    )
    assert {name: getattr(tuning, name) for name in values} == values
    assert [path.name for path in (tmp_path / "tuning").iterdir()] == [
        "ea49523d744c40bc900b4462c43132d1c8a8de52.json"
    ]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        '{"version": 99, "tuning": {"tile_rows": 8}}',
        '{"version": 1, "tuning": {"tile_rows": -1}}',
    ],
)
def test_a_tuning_file_that_cannot_be_trusted_is_passed_over(tmp_path, text):
    assert stored_tuning(tmp_path, text) == MALI.tuning
