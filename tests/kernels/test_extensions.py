import pytest

from kit.data import tensor
from kit.models import single
from support.gl import device
from support.running import dispatches
from tflite_gl.compiler import selection
from tflite_gl.kernels.ops.elementwise import ElementwiseKernel


@pytest.mark.parametrize("extension", ["GL_EXT_gpu_shader5", "GL_XYZ_no_such_extension"])
def test_a_kernel_gets_the_extension_that_it_asks_for_or_is_passed_over(monkeypatch, extension):
    asking = type("Asking", (ElementwiseKernel,), {"extensions": (extension,), "tunables": ()})()
    monkeypatch.setattr(selection, "KERNELS", (asking, *selection.KERNELS))
    (dispatch,) = dispatches(single("NEG", tensor((3, 4))))
    is_there = extension in device().extensions
    assert (dispatch.selection.tunables == ()) == is_there
    assert (
        f"#extension {extension} : require" in dispatch.shader.source(desktop=False)
    ) == is_there
