"""A TensorFlow Lite GPU delegate in pure Python, on OpenGL ES 3.1 compute shaders."""

from tflite_gl.api import GLDelegate
from tflite_gl.errors import GLUnavailableError
from tflite_gl.patching import enable

__all__ = ["GLDelegate", "GLUnavailableError", "enable"]
__version__ = "0.1.0"
