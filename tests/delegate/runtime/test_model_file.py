"""A model's answers never change because its file did."""

import os
from pathlib import Path

import numpy as np
import pytest

from kit.models import const, single
from support.processes import python, saved
from support.running import Interpreter, run
from tflite_gl import GLDelegate
from tflite_gl.abi import mapping

ROW = np.ones((1, 4096), np.float32)


def scaling(factor):
    return single("MUL", ROW, const(factor * ROW)).build()


@pytest.fixture
def loaded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    interpreter = Interpreter(saved(scaling(2), "m.tflite"), experimental_delegates=[GLDelegate()])
    assert run(interpreter, [ROW])[0].max() == 2
    return interpreter


def resized(interpreter):
    interpreter._interpreter.ResizeInputTensor(0, np.int32([3, 4096]), False, 0)
    interpreter.allocate_tensors()
    return run(interpreter, [ROW.repeat(3, axis=0)])[0].max()


@pytest.mark.parametrize("content", [scaling(5), b""], ids=["new weights", "cut short"])
def test_an_overwritten_file_is_never_read(loaded, content):
    before = Path("m.tflite").stat()
    Path("m.tflite").write_bytes(content)
    os.utime("m.tflite", ns=(before.st_atime_ns, before.st_mtime_ns))
    loaded.invoke()
    assert loaded.get_tensor(2).max() == 2
    with pytest.raises(RuntimeError, match="file was overwritten"):
        resized(loaded)


@pytest.mark.parametrize(
    "change",
    [
        lambda path: path.unlink(),
        lambda path: path.rename("old.tflite"),
        lambda path: Path(saved(scaling(5))).replace(path),
        lambda path: path.write_bytes(scaling(2)),
    ],
)
def test_a_change_that_leaves_the_weights_alone_is_no_error(loaded, change):
    change(Path("m.tflite"))
    assert resized(loaded) == 2


def test_pages_are_dropped_only_inside_a_callback(loaded, monkeypatch):
    dropped = []
    monkeypatch.setattr(mapping.C_LIBRARY, "madvise", lambda *given: dropped.append(given))
    delegate = GLDelegate()
    interpreter = Interpreter("m.tflite", experimental_delegates=[delegate])
    interpreter.allocate_tensors()
    assert dropped
    (delegation,) = delegate._sessions.live()
    dropped.clear()
    delegation.session.mapping.drop_pages()
    assert not dropped


@pytest.mark.parametrize("manner", ["fallback", "only_if_faster"])
def test_no_move_between_cpu_and_gpu_loads_the_new_model(loaded, manner):
    saved(scaling(5), "new.tflite")
    printed = python(f"""
        import shutil, tflite_gl
        warnings.simplefilter("ignore")
        tflite_gl.enable({manner}=True, cache_dir=None)
        interpreter = Interpreter("m.tflite")
        run(interpreter, [np.ones((1, 4096), "f")])
        shutil.copyfile("new.tflite", "m.tflite")
        native = interpreter._interpreter._switch.native
        try:
            run(interpreter, [np.ones((3, 4096), "f")])
        except RuntimeError as error:
            print(error)
        assert interpreter._interpreter._switch.native is native
    """)
    assert ("overwritten" in printed) == (manner == "fallback")
