import io
import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from kit.data import small_network, tensor, weights_for, with_cpu_node
from kit.models import Graph, assemble, pack, result, single
from support.metadata import AXIS_LABELS, described, with_metadata
from support.processes import execute, saved
from support.running import delegated, dispatches
from tflite_gl import GLDelegate, __version__
from tflite_gl.cli import diagnosis, main
from tflite_gl.measuring import tuner
from tflite_gl.measuring.timing import wins_beyond_noise
from tflite_gl.stock import runtimes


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
    assert [node["op"] for node in result["on_cpu"]] == ["SEGMENT_SUM", "TANH"]
    assert result["gpu_bytes"] > 0
    assert execute(["glslangValidator", *result["shaders"]]).returncode == 0
    assert "SEGMENT_SUM" in command("inspect", model, "--strict", code=1)


def test_inspect_gives_the_cost_of_each_signature_and_counts_shared_weights_once(command):
    weights = weights_for(tensor((1, 256)), (512, 256))
    graphs = [single("FULLY_CONNECTED", tensor((rows, 256)), *weights) for rows in (64, 128)]
    model = assemble(graphs, {"short": 0, "long": 1})
    for own, first in zip(*(reversed(model.subgraphs[i].tensors) for i in (1, 0)), strict=True):
        own.buffer = first.buffer
    result = command("inspect", saved(pack(model)), "--json")
    costs = [(e["signature"], e["waits"], e["bytes_up"] >> 10) for e in result["invokes"]]
    assert costs == [("short", 1, 64), ("long", 1, 128)]
    assert [each["bytes_down"] >> 10 for each in result["invokes"]] == [128, 256]
    activations = sum(partition["activation_bytes"] for partition in result["partitions"])
    assert 2**19 <= result["gpu_bytes"] - activations < 2**20
    assert re.search(r"long +\d+ +1 +128.0 KiB +256.0 KiB", command("inspect", saved(pack(model))))


def test_inspect_shows_a_models_metadata(command):
    graph, files = single("NEG", tensor((1, 4))), {"labels.txt": "a\nb\nc\nd"}
    inputs = [described("image", "A photo.", mean=[127.5], std=[2])]
    outputs = [described("scores", files={"labels.txt": AXIS_LABELS})]
    model = saved(with_metadata(graph, inputs, outputs, files, name="Net\x1b[2J\n"))
    printed = command("inspect", model)
    assert r"Metadata: Net\x1b[2J\n" in printed
    assert re.search(r"image +mean 127.5; std 2 +A photo.", printed)
    assert "'a', 'b', 'c' and 1 more" in printed
    metadata = command("inspect", model, "--json")["metadata"]
    assert (metadata["inputs"][0]["std"], metadata["outputs"][0]["labels"]) == ([2], list("abcd"))
    assert command("inspect", saved(graph), "--json")["metadata"] is None


def test_inspect_sums_up_a_model_in_many_pieces(command):
    graph, x = Graph(), tensor((4,))
    for _ in range(100):
        x = graph.op("ABS", graph.op("NEG", x))
    flags = [saved(graph), "--exclude", "ABS"]
    printed = command("inspect", *flags)
    assert len(printed.splitlines()) < 30 + 6  # the table of inputs and outputs
    assert "ABS and 99 like it" in printed
    assert "94 more" in printed
    whole = command("inspect", *flags, "--all")
    assert whole.count("1 NEG") == whole.count(" ABS ") == 100
    assert command("inspect", *flags, "--json")["invokes"][0]["waits"] == 100


def accumulator(output_name):
    """Saves a model that adds its input to a state of 64 KiB, and returns the state's sum."""
    graph = Graph()
    state = graph.op("ADD", tensor((128, 128)), tensor((1,)))
    graph.outputs = [state, graph.op("SUM", state, [0, 1])]
    model = assemble([graph], {"step": 0})
    model.signatureDefs[0].outputs[0].name = output_name
    return saved(pack(model))


@pytest.mark.parametrize(("name", "flag"), [("x0", "--stateful"), ("next", "--state=x0=next")])
def test_bench_with_resident_state_moves_only_the_rest(command, name, flag):
    np.save("step.npy", np.float32([1]))
    flags = [accumulator(name), "--seconds", 0, "--json"]
    assert command("bench", *flags)["invoke"]["bytes_up"] >= 2**16
    result = command("bench", *flags, flag, "--input", "step.npy", "--profile")
    assert result["state"] == {"x0": name}
    assert result["invoke"]["bytes_up"] + result["invoke"]["bytes_down"] < 256
    assert result["dispatches"]


@pytest.mark.parametrize(
    ("flag", "cause"),
    [("--stateful", "shares its name"), ("--state=x0", "INPUT=OUTPUT"), ("--state=x0=z", "'z'")],
)
def test_bench_with_state_that_the_model_lacks(command, flag, cause):
    assert cause in command("bench", accumulator("next"), flag, code=2)


def test_bench(command):
    model = saved(small_network())
    result = command("bench", model, "--seconds", 0.1, "--profile", "--json")
    assert 0 < result["gpu"]["p50_ms"] <= result["gpu"]["p99_ms"]
    events = json.loads(Path(result["trace"]).read_text())["traceEvents"]
    assert len(events) == len(result["dispatches"]) > 0
    assert "Use " in command("bench", model, "--seconds", 0.1)


def test_tune_keeps_its_result_for_later_delegates(command, tmp_path, monkeypatch):
    def cost(target):
        return 1.0 + (target.tuning.layout != "planar") + (target.tuning.tile_rows != 16)

    def race(self, targets, seconds):
        return [[cost(target) - 0.1 * len(target.layer_tunings)] * 8 for target in targets]

    def profile(self, targets, measure=tuner.Tuner._profile):
        selections = measure(self, targets[:1])[1]
        return [{g: [cost(t.for_layers(g))] * 8 for g in selections} for t in targets], selections

    monkeypatch.setattr(tuner.Tuner, "race", race)
    monkeypatch.setattr(tuner.Tuner, "_profile", profile)
    monkeypatch.setattr(tuner, "LAYER_CHOICES", ("kernel", "tile_rows"))
    flags = "--cache-dir", tmp_path, "--seconds", 0.01, "--json"
    result = command("tune", saved(small_network()), *flags)
    assert result["after"]["layout"] == "planar"
    assert {"tile_rows": 16} in result["layers"].values()
    found = dispatches(small_network(), cache_dir=tmp_path)
    tunings = [d.selection.target.tuning for d in found if d.shader.kernel == "convolution"]
    assert {(tuning.layout, tuning.tile_rows) for tuning in tunings} == {("planar", 16)}

    delegate = GLDelegate(cache_dir=tmp_path)
    delegated(single("NEG", tensor((3,))), delegate)
    assert "Tuning" not in delegate.report(), "another model keeps the defaults"
    delegated(small_network(), delegate)
    assert f"Tuning: from {result['file']}" in delegate.report()


@pytest.mark.parametrize(
    ("rival", "wins"),
    [([0.96] * 8, False), ([0.8] * 6 + [1.1] * 2, False), ([0.8] * 7 + [1.1], True)],
)
def test_a_gain_counts_only_beyond_the_noise(rival, wins):
    assert wins_beyond_noise(rival, [1.0] * 8) == wins


def test_a_bundle_that_inflates_without_measure_is_refused(command):
    with (
        zipfile.ZipFile("big.task", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as bundle,
        bundle.open("model.tflite", "w") as member,
    ):
        member.write(b"\0\0\0\0TFL3")
        for _ in range(520):
            member.write(bytes(2**20))
    assert "the limit is 512 MiB" in command("inspect", "big.task", code=2)


def test_run_says_that_a_model_is_no_program(command):
    assert "takes a Python program" in command("run", saved(small_network()), code=2)


def test_inspect_shows_the_shapes_that_it_is_given(command):
    model = saved(single("NEG", tensor((1, 2, 3))))
    (signature,) = command("inspect", model, "--shape", "4x5x3", "--json")["signatures"]
    assert [port["shape"] for port in signature["inputs"] + signature["outputs"]] == [[4, 5, 3]] * 2
    assert "float32" in command("inspect", model)
    assert "names no input" in command("inspect", model, "--shape", "x=1x2", code=2)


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
    "flags",
    [
        *(f"bench --seconds={bad}" for bad in ("nan", "inf", "-1", "1e99", "0,5")),
        *(f"bench --threads={bad}" for bad in ("-2", "1.5", "99999999999")),
        *(f"verify --json --tolerance={bad}" for bad in ("nan", "inf", "-0.1", "1e308")),
        "verify --seed=x",
        "verify --signature=absent",
        "inspect --device=99",
        "inspect --cache-dir=~nosuchuser/c",
        "run --cache-dir=~nosuchuser/c",
    ],
)
def test_a_bad_argument_gets_one_line_that_names_it(flags, capsys):
    assert main([*flags.split(), saved(small_network())]) == 2
    printed = capsys.readouterr()
    (line,) = printed.err.splitlines()
    assert flags.partition("=")[2] in line
    assert not printed.out


@pytest.mark.parametrize("flags", [["--json"], []])
def test_a_closed_pipe_ends_it_quietly(flags):
    command = [sys.executable, "-m", "tflite_gl", "inspect", saved(single("NEG", tensor((2,))))]
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*command, *flags], stdout=writing, stderr=subprocess.PIPE, text=True)
    os.close(writing)
    assert (done.returncode, "Error" in done.stderr) == (141, False)


def test_a_models_text_is_printed_as_text(command):
    name, shown = "\x1b[2J a:x:b [red]\n\u202e", r"\x1b[2J a:x:b [red]\n\u202e"
    assert shown in command("verify", saved(single("NEG", tensor((2,)), out=result(name=name))))
    printed = command("inspect", saved(single(name, tensor((2,)), custom=b"")), code=1)
    assert shown in printed
    assert "\x1b" not in printed


def test_a_model_too_new_for_the_runtime_gets_the_cure(command):
    model = saved(single("NEG", tensor((2,)), version=99))
    (line,) = command("verify", model, code=2).splitlines()
    assert "too new" in line
    assert "pip install --upgrade ai-edge-litert" in line


def test_the_newest_runtime_is_used(monkeypatch):
    monkeypatch.undo()
    assert runtimes.find_runtime().__name__ == "ai_edge_litert.interpreter"


def zipped(members, padding=b""):
    file = io.BytesIO(padding)
    with zipfile.ZipFile(file, "a") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def test_each_model_in_a_bundle_is_opened(command):
    one, other = (single(op, tensor((2,))).build() for op in ("NEG", "ABS"))
    labelled = zipped({"labels.txt": "cat"}, padding=other)
    members = {"a.tflite": one, "notes.txt": "", "inner.task": zipped({"b.tflite": labelled})}
    Path("hands.task").write_bytes(zipped(members, padding=b"\0\0"))
    results = command("inspect", "hands.task", "--json", "--shaders", "glsl")["models"]
    assert {each["model"]: each["partitions"][0]["ops"] for each in results} == {
        "hands.task/a.tflite": {"NEG": 1},
        "hands.task/inner.task/b.tflite": {"ABS": 1},
    }
    assert results[0]["shaders"] != results[1]["shaders"]
    assert command("verify", "hands.task").count("match the CPU's") == 2
    assert command("verify", "hands.task/inner.task/b.tflite", "--json")["matches"]
    assert "holds hands.task/a.tflite, " in command("verify", "hands.task/c.tflite", code=2)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (zipped({"notes.txt": "text"}), "nor a bundle that holds one"),
        (zipped({"a.tflite": CONTENT})[:-40], "the bundle cannot be read"),
        (zipped({"a.tflite": CONTENT[:400], "b.tflite": CONTENT}), "a.tflite: the model is cut"),
    ],
    ids=["no model", "cut short", "one of two damaged"],
)
def test_a_bad_bundle_gets_one_line(content, cause, capsys):
    Path("bad.task").write_bytes(content)
    assert main(["inspect", "bad.task"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
