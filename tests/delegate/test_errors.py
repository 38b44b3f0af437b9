"""Tests that an error is traced to the delegate by what happened, not by its text."""

import pytest

from kit.data import tensor
from kit.models import single
from support.running import delegated
from tflite_gl.errors import DelegateError, typed_callback_errors


@pytest.mark.parametrize(
    ("raised", "expected"),
    [
        (KeyboardInterrupt(), KeyboardInterrupt),
        (ZeroDivisionError("oops"), DelegateError),
        (DelegateError("KeyboardInterrupt"), DelegateError),
    ],
)
def test_a_callbacks_failure_gets_its_type_back(monkeypatch, raised, expected):
    def fail(*_):
        raise raised

    monkeypatch.setattr("tflite_gl.abi.callbacks.check_layout", fail)
    with pytest.raises(expected), typed_callback_errors():
        delegated(single("NEG", tensor((2,))))


def test_an_error_of_the_runtime_stays_its_own_whatever_it_says():
    graph = single("tflite-gl: KeyboardInterrupt", tensor((2,)), custom=b"")
    interpreter = delegated(graph, strict=False)
    with pytest.raises(RuntimeError, match="KeyboardInterrupt") as caught, typed_callback_errors():
        interpreter.allocate_tensors()
    assert type(caught.value) is RuntimeError
