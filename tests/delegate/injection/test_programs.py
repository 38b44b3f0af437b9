"""Tests `run` and `enable` on different kinds of program, each in its own process."""

import json
import os
import sys
from pathlib import Path

import pytest

from kit.data import tensor
from kit.models import single
from support.processes import execute, saved
from tflite_gl.injection.libraries import options_for


def last_json(done):
    return json.loads(done.stderr.splitlines()[-1])


def test_a_module_and_its_multiprocessing_children_get_the_delegate(app):
    Path("job.py").write_text("""
import multiprocessing, sys
from helpers import negate
if __name__ == "__main__":
    for method in sys.argv[1:]:
        child = multiprocessing.get_context(method).Process(target=negate)
        child.start()
        child.join()
    negate()
    sys.exit(7)
""")
    launcher = [sys.executable, "-m", "tflite_gl", "run", "--report", "--strict", "-m", "job"]
    done = execute([*launcher, "fork", "spawn", "forkserver"])
    assert (done.returncode, done.stdout.split()) == (7, ["GPU"] * 4)
    assert done.stderr.count("1 of 1 node on the GPU") == 4


def test_the_report_covers_interpreters_that_have_been_freed(app):
    done = app("import gc, helpers; helpers.negate(); gc.collect(); helpers.negate()", "--report")
    assert done.stderr.count("1 of 1 node on the GPU") == 2


def test_a_spawned_child_inherits_enable(app):
    source = """
        import multiprocessing, helpers, tflite_gl
        if __name__ == "__main__":
            tflite_gl.enable(fallback=True)
            multiprocessing.get_context("spawn").Process(target=helpers.negate).start()
    """
    done = app(source, None)
    assert done.stdout == "GPU\n"
    assert "without making" not in done.stderr


@pytest.mark.parametrize("program", [["nothing.py"], ["-m", "nothing"]])
def test_a_missing_program(program):
    done = execute([sys.executable, "-m", "tflite_gl", "run", *program])
    assert done.returncode == 2
    assert done.stderr.startswith(f"tflite-gl: {program[-1]}: No such")


def test_a_subprocess_gets_the_delegate_and_keeps_its_own_sitecustomize(app, tmp_path):
    (site := tmp_path / "site").mkdir()
    (site / "sitecustomize.py").write_text("import builtins; builtins.RUNS = [1]; MINE = 'mine'")
    source = """
        import subprocess, sys
        assert "numpy" not in sys.modules
        child = "import sys, sitecustomize; print(sitecustomize.MINE, RUNS, 'numpy' in sys.modules)"
        subprocess.run([sys.executable, "-c", child + "; import helpers; helpers.negate()"])
    """
    done = app(source, "--strict --json", {"PYTHONPATH": str(site), "TMPDIR": str(site)})
    assert done.stdout == "mine [1] False\nGPU\n"
    assert [child["nodes_on_gpu"] for child in last_json(done)["children"]] == [1]
    assert not list(site.glob("tflite-gl-*"))


def test_load_delegate_gives_ours_for_a_gpu_library_that_is_not_there(app):
    source = """
        from helpers import *
        googles = {"is_precision_loss_allowed": 1, "inference_preference": 1}
        for name, options in ("libtensorflowlite_gpu_delegate.so", googles), ("tflite_gl", None):
            delegate = load_delegate(name, options)
            negate(experimental_delegates=[delegate])
            print("fp16" in delegate.report())
        for name, options in ("libedgetpu.so.1", None), ("tflite_gl", {"colour": "red"}):
            try:
                load_delegate(name, options)
            except (OSError, ValueError) as error:
                print(type(error).__name__)
    """
    assert app(source).stdout.split() == ["GPU", "True", "GPU", "False", "OSError", "ValueError"]


def test_enable_reaches_a_load_delegate_that_was_imported_before(app):
    source = """
        from helpers import *
        import tflite_gl
        assert tflite_gl.enable() is load_delegate("/opt/absent/libtensorflowlite_gpu_delegate.so")
        negate()
    """
    assert app(source, None).stdout == "GPU\n"


@pytest.mark.parametrize(
    ("library", "given", "expected"),
    [
        ("tensorflowlite_gpu_delegate.dll", {"is_precision_loss_allowed": "0"}, {}),
        ("libtflite_gpu_gl.so", {"inference_priority1": 2}, {"precision": "fp16"}),
        ("libgpu_delegate.so", {"serialization_dir": "d", "model_token": "t"}, {"cache_dir": "d"}),
        ("tflite_gl", {"limits": "minimum", "inference_preference": 1}, {"limits": "minimum"}),
        ("/usr/lib/gpu_delegates/libvx_delegate.so", {}, None),
        ("libteflon.so", {}, None),
    ],
)
def test_googles_options_are_mapped(library, given, expected):
    assert options_for(library, given) == expected


def test_a_gpu_library_that_is_there_is_left_to_load_or_fail(tmp_path):
    (library := tmp_path / "libtensorflowlite_gpu_delegate.so").write_text("damaged")
    assert options_for(str(library), {}) is None


FORKS_LATE = """
    from helpers import *
    negate()
    if not os.fork():
        negate()
        negate()
        sys.exit()
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_child_forked_after_the_driver_was_opened_uses_the_cpu(app):
    done = app(FORKS_LATE, environment={"PYTHONWARNINGS": "always"})
    assert done.stdout.split() == ["GPU", "CPU", "CPU"]
    assert done.stderr.count("using the CPU instead of the GPU: this process was made by fork") == 1
    assert "GLUnavailableError: this process was made" in app(FORKS_LATE, "--strict", code=1).stderr


def test_compiled_model_is_named(app):
    source = """
        from ai_edge_litert.compiled_model import CompiledModel
        try:
            CompiledModel.from_file("neg.tflite")
        except RuntimeError:
            print("refused")
    """
    done = app(source)
    assert (done.stdout, done.stderr.count("LiteRT's CompiledModel")) == ("", 1)
    done = app(source, "--strict", code=1)
    assert (done.stdout, done.stderr.count("LiteRT's CompiledModel")) == ("refused\n", 1)


@pytest.mark.parametrize(
    ("source", "flags", "code"),
    [
        ("print('idle')", "", 0),
        ("print('idle')", "--strict", 1),
        ("print('idle'); raise SystemExit(5)", "--strict", 5),
        ("import tflite_gl; tflite_gl.enable(only_if_faster=True); print('idle')", None, 0),
    ],
)
def test_a_program_that_makes_no_interpreter_is_told_so(app, source, flags, code):
    done = app(source, flags, code=code)
    assert done.stdout == "idle\n"
    assert "without making an Interpreter" in done.stderr


def test_a_thread_that_outlasts_the_script_counts(app):
    done = app(
        "import threading, helpers; threading.Timer(0.2, helpers.negate).start()", "--strict"
    )
    assert done.stdout == "GPU\n"


def test_a_model_too_new_for_the_programs_runtime_gets_the_cure(app):
    saved(single("NEG", tensor((1, 2)), version=99), "neg.tflite")
    last_line = app("import helpers; helpers.negate()", code=1).stderr.splitlines()[-1]
    assert last_line.startswith("ValueError: tflite-gl: the model is too new")
    assert "pip install --upgrade ai-edge-litert" in last_line
