"""Tests `fallback` and `only_if_faster`. Each case is a script in its own process."""

import json
import re
from pathlib import Path

import pytest

import tflite_gl
from kit.data import tensor
from kit.models import Graph, T, build, const, result, single
from support.decoders import signed
from support.processes import NO_DRIVER, saved
from support.runners import chain
from tflite_gl.injection import choices

ALWAYS = {"PYTHONWARNINGS": "always"}
TWICE = "import helpers; helpers.negate(); helpers.negate()"
RACE = "--only-if-faster --cache-dir cache"
WARNING = "using the CPU instead of the GPU"


def remember(uses_gpu):
    """Rewrites each stored choice, so that a test holds whichever side is really the faster."""
    for file in Path("cache/choices").iterdir():
        stored = json.loads(file.read_text())
        times = (2.0, 1.0) if uses_gpu(stored["shapes"]) else (1.0, 2.0)
        file.write_text(json.dumps(stored | dict(zip(("cpu_ms", "gpu_ms"), times, strict=True))))


@pytest.mark.parametrize("flags", ["--fallback", RACE])
def test_with_no_driver_the_program_runs_on_the_cpu(app, flags):
    loading = "; helpers.negate(experimental_delegates=[helpers.load_delegate('tflite_gl')])"
    done = app(TWICE + loading, flags, NO_DRIVER | ALWAYS)
    assert done.stdout.split() == ["CPU"] * 3
    assert done.stderr.count(f"{WARNING}: no OpenGL") == 1


def test_without_fallback_no_driver_is_an_error(app):
    assert "GLUnavailableError" in app(TWICE, "", NO_DRIVER, code=1).stderr


def test_enable_with_no_driver_still_gives_a_report(app):
    source = f"import tflite_gl; d = tflite_gl.enable(fallback=True); {TWICE}; print(d.report())"
    assert "CPU\nFell back to the CPU: no OpenGL" in app(source, None, NO_DRIVER).stdout


def test_a_bad_option_is_no_reason_to_fall_back():
    with pytest.raises(ValueError, match="precision='int8'"):
        tflite_gl.enable(only_if_faster=True, precision="int8")


def test_a_delegate_that_fails_in_the_constructor_is_left_out(app):
    done = app(TWICE, "--fallback --strict --exclude NEG", ALWAYS)
    assert (done.stdout.split(), done.stderr.count(WARNING)) == (["CPU"] * 2, 1)


def test_a_delegate_that_fails_after_a_resize_is_left_out(app):
    source = """
        from helpers import *
        interpreter = Interpreter("neg.tflite")
        os.remove("neg.tflite")
        output = interpreter.tensor(interpreter.get_output_details()[0]["index"])
        for rows in (2, 9_000_000, 2):
            infer(interpreter, np.ones((rows, 2), np.float32))
            print(where(interpreter), output().shape[0], output().max())
    """
    done = app(source, "--fallback --limits minimum")
    assert done.stdout.splitlines() == ["GPU 2 -1.0", "CPU 9000000 -1.0", "CPU 2 -1.0"]
    assert f"{WARNING}: neg.tflite: " in done.stderr


def test_an_error_in_the_programs_data_leaves_it_on_the_gpu(app):
    graph = Graph()
    places = graph.op("CAST", tensor((1,)), out=result("int32"))
    graph.op("GATHER", const([5, 6], "float32"), places)
    saved(graph, "gather.tflite")
    source = """
        from helpers import *
        interpreter = Interpreter("gather.tflite")
        try:
            infer(interpreter, [7])
        except RuntimeError:
            print(infer(interpreter, [1]), where(interpreter))
    """
    done = app(source, "--fallback")
    assert (done.stdout, WARNING in done.stderr) == ("[6.] GPU\n", False)


def test_the_cpu_wins_a_tiny_model_and_a_second_start_opens_no_driver(app):
    source = f"{TWICE}; import sys; print('tflite_gl.gl' in sys.modules)"
    first = app(source, f"{RACE} --report")
    assert first.stdout.split() == ["CPU", "CPU", "True"]
    (times,) = re.findall(r"\S+ ms on the CPU, \S+ ms on the GPU", first.stderr)
    second = app(source, f"{RACE} --report")
    assert second.stdout.split() == ["CPU", "CPU", "False"]
    assert times in second.stderr
    # Another driver, and other options, are timed again.
    assert app(source, RACE, {"LP_NUM_THREADS": "7"}).stdout.endswith("True\n")
    assert app(source, f"{RACE} --precision fp16").stdout.endswith("True\n")


def test_cpu_time_is_a_choice_of_its_own(app):
    app(TWICE, RACE)
    remember(lambda _: True)
    by_cpu_time = "--prefer cpu_time --cache-dir cache --report"
    done = app(TWICE, by_cpu_time)
    assert done.stdout.split() == ["CPU"] * 2
    assert "ms of CPU time on the GPU" in done.stderr
    remember(lambda _: True)
    assert app(TWICE, by_cpu_time).stdout.split() == ["GPU"] * 2


def test_each_shape_goes_where_it_is_faster(app):
    source = """
        from helpers import *
        interpreter = Interpreter("neg.tflite")
        for rows in (1, 3, 1, 3):
            interpreter.resize_tensor_input(0, (rows, 2))
            interpreter.allocate_tensors()
            interpreter.tensor(0)()[:] = rows
            interpreter.invoke()
            print(where(interpreter), interpreter.get_tensor(1).sum())
    """
    app(source, RACE)
    remember(lambda shapes: shapes == [[3, 2]])
    done = app(source, f"{RACE} --json")
    assert done.stdout.splitlines() == ["CPU -2.0", "GPU -18.0"] * 2
    summary = json.loads(done.stderr.splitlines()[-1])
    assert summary["nodes_on_gpu"] == 1
    assert [choice["uses_gpu"] for choice in summary["choices"]] == [False, True]


def test_timing_leaves_no_trace_in_a_models_state(app):
    counter, handle = Graph(), T(dtype="resource")
    counter.op("VAR_HANDLE", out=handle, sharedName="sum")
    step = counter.op("SUM", tensor((1, 2)), [0, 1])
    total = counter.op("ADD", counter.op("READ_VARIABLE", handle, out=result()), step)
    counter.op("ASSIGN_VARIABLE", handle, total, out=[])
    counter.ops.insert(0, single("CALL_ONCE", out=[], initSubgraphIndex=1).ops[0])
    counter.outputs = [total]
    start = Graph(outputs=[])
    start.op("VAR_HANDLE", out=handle, sharedName="sum")
    start.op("ASSIGN_VARIABLE", handle, const(0, "float32"), out=[])
    saved(build([counter, start]), "counter.tflite")
    source = """
        from helpers import *
        interpreter = Interpreter("counter.tflite")
        print(*(infer(interpreter, [[1, 2]] * rows) for rows in (1, 1, 2)), where(interpreter))
    """
    assert app(source, RACE).stdout == "3.0 6.0 12.0 CPU\n"
    remember(lambda _: True)
    # The new shape must not move it back, which would lose the sum.
    assert app(source, RACE).stdout == "3.0 6.0 12.0 GPU\n"


def test_a_signature_runner_follows_its_interpreter_to_the_gpu(app):
    graphs = [single("NEG", tensor((2,))), single("ABS", tensor((2,)))]
    saved(build(graphs, {"negate": 0, "size": 1}), "two.tflite")
    source = """
        import tflite_gl
        from helpers import *
        stand_in = tflite_gl.enable(only_if_faster=True, cache_dir="cache")
        interpreter = Interpreter("two.tflite")
        runners = [interpreter.get_signature_runner(name) for name in ("size", "negate")]
        for runner in runners:
            print(runner(x0=np.float32([-1, 2, -3]))["y0"].tolist())
        print(where(interpreter), stand_in.report())
    """
    app(source, None)
    remember(lambda _: True)
    printed = app(source, None).stdout
    assert printed.startswith("[1.0, 2.0, 3.0]\n[1.0, -2.0, 3.0]\nGPU")
    assert "2.000 ms on the CPU, 1.000 ms on the GPU" in printed


def test_shapes_that_never_repeat_are_not_all_timed(app):
    source = """
        from helpers import *
        interpreter = Interpreter("neg.tflite")
        for rows in range(1, 30):
            infer(interpreter, np.ones((rows, 2)))
    """
    app(source, RACE)
    assert len(list(Path("cache/choices").iterdir())) == 4


RUNNER = """
    import tflite_gl
    from helpers import *
    chooser = tflite_gl.enable({}, cache_dir="cache")
    interpreter = Interpreter("sum.tflite")
    runner = chooser.stateful_runner(interpreter)
    runner.write("total", np.float32([100]))
    for value in (1, 2, 3):
        image = chooser.frame(np.full((6, 6), value, np.uint8), "gray").to_tensor((2, 2))
        print(round(runner.submit(x=[image] * value).result()["y"].item()), where(interpreter))
    print(round(runner.read("total").item()), "tflite_gl.gl.discovery" in sys.modules)
"""


def save_running_sum():
    x, total = tensor((1, 2, 2, 1), signature=(-1, 2, 2, 1)), tensor((1,))
    graph = Graph(given_inputs=[x, total])
    new = graph.op("ADD", total, graph.op("SUM", x, [0, 1, 2]), out=result(shape=(1,)))
    graph.outputs = [new, graph.op("ABS", new)]
    saved(signed([graph], {"main": (["x", "total"], ["total", "y"])}), "sum.tflite")


def test_only_if_faster_chooses_for_a_runner_and_keeps_its_state(app):
    save_running_sum()
    source = RUNNER.format("only_if_faster=True")
    assert app(source, None).stdout.split()[::2] == ["104", "120", "156", "156"]
    assert len(list(Path("cache/choices").iterdir())) == 1
    for side in ("GPU", "CPU"):
        remember(lambda _, side=side: side == "GPU")
        expected = f"104 {side}\n120 {side}\n156 {side}\n156 {side == 'GPU'}\n"
        assert app(source, None).stdout == expected


@pytest.mark.parametrize("manner", ["fallback=True", "only_if_faster=True"])
def test_runners_and_frames_need_no_driver(app, manner):
    save_running_sum()
    printed = app(RUNNER.format(manner), None, NO_DRIVER).stdout
    assert printed.startswith("104 CPU\n120 CPU\n156 CPU\n156")


def test_frames_and_kept_tensors_pass_between_runners_on_both_sides(app):
    for name, shape in (("first", (2, 3, 3)), ("second", (1, 2, 3, 3))):
        saved(chain(shape, "ABS"), f"{name}.tflite")
    source = """
        import tflite_gl
        from helpers import *
        chooser = tflite_gl.enable(only_if_faster=True, cache_dir="cache")
        models = [Interpreter(f"{name}.tflite") for name in ("first", "second")]
        first, second = (chooser.runner(each, keep=["y"]) for each in models)
        for _ in range(2):
            pixels = np.arange(18, dtype=np.uint8).reshape(2, 3, 3)
            frame = chooser.frame(pixels, "rgb")
            kept = first.run(x=frame.to_tensor((3, 2)))["y"]
            for each in (frame, chooser.frame(kept, "rgb")):
                assert np.allclose(second.run(x=each.to_tensor((3, 2)))["y"], pixels, atol=1e-3)
        print(*map(where, models))
    """
    app(source, None)
    for rank, sides in ((3, "GPU CPU\n"), (4, "CPU GPU\n")):
        remember(lambda shapes, rank=rank: len(shapes[0]) == rank)
        assert app(source, None).stdout == sides


VERSION_1 = '{"version": 1, "device": "GPU", "cpu_ms": 9.5, "gpu_ms": 2.0}'


@pytest.mark.parametrize(
    ("text", "opens"),
    [
        (VERSION_1, True),
        (VERSION_1.replace(": 1,", ": 2,"), False),
        (VERSION_1.replace("2.0", "NaN"), False),
        (VERSION_1[:30], False),
        ("[]", False),
    ],
)
def test_only_a_sound_file_of_version_1_is_believed(tmp_path, text, opens):
    (tmp_path / "choices").mkdir()
    (tmp_path / "choices/key.json").write_text(text)
    expected = choices.Choice("m", [], "GPU", 9.5, 2.0, remembered=True) if opens else None
    assert choices.load(tmp_path, "key", "m", []) == expected
