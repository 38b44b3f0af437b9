import json
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from support.data import small_network, tensor, values, with_cpu_node
from support.models import single
from support.processes import execute
from support.running import RUNTIME
from tflite_gl import GLDelegate, __version__
from tflite_gl.cli import diagnosis, main, models, tune
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.visitors import unary


@pytest.fixture(autouse=True)
def in_a_folder_with_an_awkward_name(tmp_path, monkeypatch):
    (folder := tmp_path / "mes modèles").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setattr(models, "RUNTIME_MODULES", (f"{RUNTIME}.interpreter",))


def saved(graph, name="le modèle.tflite"):
    Path(name).write_bytes(graph.build())
    return name


@pytest.fixture
def command(capsys):
    def command(*arguments, code=0):
        assert main([str(argument) for argument in arguments]) == code
        printed = capsys.readouterr()
        return json.loads(printed.out) if "--json" in arguments else printed.out + printed.err

    return command


def test_version():
    assert (
        execute([sys.executable, "-m", "tflite_gl", "--version"]).stdout
        == f"tflite-gl {__version__}\n"
    )


def test_doctor(command):
    result = command("--json", "doctor")
    assert result["self_test"] == "passed"
    assert result["devices"][0]["renderer"] in command("doctor")
    assert command("doctor", "--limits", "minimum", "--json")["limits"]["images"] == 4


def test_doctor_with_no_driver():
    environment = {"__EGL_VENDOR_LIBRARY_FILENAMES": "/nonexistent.json", "DISPLAY": None}
    done = execute([sys.executable, "-m", "tflite_gl", "doctor"], environment)
    assert done.returncode == 3
    assert "Fix: Install your GPU's OpenGL driver" in done.stdout


@pytest.mark.parametrize(
    ("file", "fix"),
    [
        ("dev/nvidiactl", "NVIDIA_DRIVER_CAPABILITIES"),
        ("dev/dri/renderD128", "usermod"),
        (".dockerenv", "--device"),
    ],
)
def test_doctor_knows_why_a_gpu_is_missing(file, fix, tmp_path, monkeypatch):
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).touch()
    monkeypatch.setattr("os.access", lambda *_: False)
    software, cause = diagnosis.driver_problems(["software"], tmp_path)
    assert "software renderer" in software["problem"]
    assert fix in cause["fix"]
    assert not list(diagnosis.driver_problems(["desktop", "software"], tmp_path))


def test_doctor_knows_of_a_missing_libegl_and_of_numpy_2(tmp_path, monkeypatch):
    monkeypatch.setattr(diagnosis, "_loads", lambda _: False)
    assert "libEGL" in next(diagnosis.driver_problems([], tmp_path))["problem"]
    monkeypatch.setattr(np, "__version__", "2.1.0")
    assert "numpy<2" in next(diagnosis.runtime_problems(["tflite_runtime.interpreter"]))["fix"]


def test_inspect(command, tmp_path):
    model = saved(with_cpu_node())
    assert "there is no GPU kernel" in command("inspect", model)
    result = command(
        "inspect", model, "--json", "--exclude", "TANH", "--shaders", tmp_path / "glsl"
    )
    assert [node["op"] for node in result["on_cpu"]] == ["REVERSE_SEQUENCE", "TANH"]
    assert result["gpu_bytes"] > 0
    assert execute(["glslangValidator", *result["shaders"]]).returncode == 0
    assert "REVERSE_SEQUENCE" in command("inspect", model, "--strict", code=1)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_verify_with_each_kind_of_input(command, dtype):
    graph = small_network(dtype=dtype)
    np.save("one.npy", values((2, 5, 6, 3), dtype))
    np.savez("all.npz", graph.feeds[0])
    Image.fromarray(values((20, 30, 3), "uint8")).save("une photo.png")
    assert "match the CPU's" in command("verify", saved(graph))
    for file in ("one.npy", "all.npz", "une photo.png"):
        assert command("verify", saved(graph), "--input", file, "--json")["matches"]


def test_verify_names_the_first_node_that_diverges(command, monkeypatch):
    graph = single("TANH", tensor((4, 5)))
    for op in ("NEG", "SIN", "RELU", "NEG"):
        graph.op(op, graph.ops[-1].outputs[0])
    monkeypatch.setitem(unary._FUNCTIONS, "SIN", Function.COSINE)
    assert "diverges is SIN (node 2)" in command("verify", saved(graph), code=1)


def test_bench(command):
    model = saved(small_network())
    result = command("bench", model, "--seconds", 0.1, "--profile", "--json")
    assert 0 < result["gpu"]["p50_ms"] <= result["gpu"]["p99_ms"]
    events = json.loads(Path(result["trace"]).read_text())["traceEvents"]
    assert len(events) == len(result["dispatches"]) > 0
    assert "Use " in command("bench", model, "--seconds", 0.1)


def test_tune_keeps_its_result_for_later_delegates(command, tmp_path, monkeypatch):
    def favouring_two_rows(runs, *_):
        return {t: type("Samples", (), {"seconds": [1.0 + abs(t.tile_rows - 2)]}) for t in runs}

    monkeypatch.setattr(tune, "time_in_turns", favouring_two_rows)
    monkeypatch.setattr(tune, "TUNING_CHOICES", {"tile_rows": (2, 4)})
    result = command("tune", saved(small_network()), "--cache-dir", tmp_path, "--json")
    assert result["before"] != result["after"] == {"tile_rows": 2}
    assert GLDelegate(cache_dir=tmp_path)._backend.settings.target.tuning.tile_rows == 2


CONTENT = small_network().build()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "empty"),
        (b"a text file", "not a TensorFlow Lite model"),
        (CONTENT[:40], "cut short"),
        (CONTENT[: len(CONTENT) // 2], "cut short"),
        (CONTENT[:-20], "cut short"),
    ],
    ids=["missing", "empty", "text", "head", "half", "most"],
)
@pytest.mark.parametrize("name", ["inspect", "verify", "bench"])
def test_a_bad_model_gets_one_line(command, name, content, cause, tmp_path):
    path = tmp_path / "à moitié.tflite"
    if content is not None:
        path.write_bytes(content)
    (line,) = command(name, path, code=2).splitlines()
    assert line.startswith(f"tflite-gl: {path}: ")
    assert cause in line


@pytest.mark.parametrize(
    ("array", "cause"),
    [(values((1, 4, 4)), "shape is [1, 4, 4]"), (values((1, 4, 4, 3)), "do not fit")],
)
def test_a_bad_input_gets_one_line(command, array, cause):
    np.save("wrong.npy", array)
    (line,) = command(
        "verify", saved(small_network(dtype="int8")), "-i", "wrong.npy", code=2
    ).splitlines()
    assert line.startswith("tflite-gl: wrong.npy: ")
    assert cause in line


APP = f"""
import multiprocessing, sys
import numpy as np
from {RUNTIME}.interpreter import Interpreter

def classify(path):
    interpreter = Interpreter(path, num_threads=2)
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, np.ones((1, 12, 10, 3), np.float32))
    interpreter.invoke()
    scores = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
    print(scores.argmax(), [type(d).__name__ for d in interpreter._delegates], flush=True)

if __name__ == "__main__":
    for method in sys.argv[2:]:
        child = multiprocessing.get_context(method).Process(target=classify, args=sys.argv[1:2])
        child.start()
        child.join()
    classify(sys.argv[1])
    sys.exit(7)
"""


@pytest.mark.parametrize("program", [["app.py"], ["-m", "app"]])
def test_run_moves_an_unchanged_program_and_its_children_onto_the_delegate(program):
    Path("app.py").write_text(APP)
    arguments = [*program, saved(small_network()), "fork", "spawn", "forkserver"]
    plain = execute([sys.executable, *arguments])
    moved = execute([sys.executable, "-m", "tflite_gl", "run", "--report", "--strict", *arguments])
    assert plain.returncode == moved.returncode == 7
    assert moved.stdout == plain.stdout.replace("[]", "['GLDelegate']")
    assert moved.stdout.count("GLDelegate") == 4
    assert "7 of 7 nodes on the GPU" in moved.stderr


@pytest.mark.parametrize("program", [["nothing.py"], ["-m", "nothing"]])
def test_run_of_a_missing_program(command, program):
    assert f"{program[-1]}: No such" in command("run", *program, code=2)
