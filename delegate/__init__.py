"""A TensorFlow Lite GPU delegate in pure Python, on OpenGL ES 3.1 compute shaders."""

from typing import TYPE_CHECKING

from tflite_gl.errors import GLUnavailableError
from tflite_gl.injection.patches import enable

__all__ = ["GLDelegate", "GLUnavailableError", "enable"]
__version__ = "0.2.0"

if TYPE_CHECKING:
    from tflite_gl.api import GLDelegate
else:
    # Under `run`, each process imports this package before its program starts. So NumPy, which the
    # program may still want to configure, and the compiler wait until a delegate is asked for.
    def __getattr__(name):
        if name != "GLDelegate":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from tflite_gl.api import GLDelegate

        return GLDelegate

    def __dir__():
        return sorted({*globals(), *__all__})
