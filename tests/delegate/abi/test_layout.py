import ctypes

import pytest
from ai_edge_litert import schema_py_generated as schema

from kit.data import small_network
from support.running import delegated
from tflite_gl.abi import layout_check, structs
from tflite_gl.abi.builtins import BUILTIN_NAMES


def test_the_builtin_names_are_the_schemas():
    assert [getattr(schema.BuiltinOperator, name) for name in BUILTIN_NAMES] == list(
        range(len(BUILTIN_NAMES))
    )


def _grown(fields):
    return [*fields, ("newcomer", ctypes.c_void_p)]


def _shifted(fields):
    return [*fields[:3], ("newcomer", ctypes.c_void_p), *fields[3:-1]]


@pytest.mark.parametrize("change", [_grown, _shifted])
def test_an_unknown_tensor_layout_is_refused_in_words(monkeypatch, change):
    """The runtime's layout cannot be changed, so the test changes our declaration of it."""
    tensor = type("Tensor", (ctypes.Structure,), {"_fields_": change(structs.Tensor._fields_)})
    fields = [
        (n, ctypes.POINTER(tensor) if n == "tensors" else t) for n, t in structs.Context._fields_
    ]
    context = type("Context", (ctypes.Structure,), {"_fields_": fields})
    monkeypatch.setattr(
        "tflite_gl.abi.callbacks.check_layout",
        lambda real: layout_check.check_layout(context.from_address(ctypes.addressof(real))),
    )
    with pytest.raises(RuntimeError, match="struct layout that tflite-gl does not know"):
        delegated(small_network())
