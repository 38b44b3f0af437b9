"""A TensorFlow Lite GPU delegate in pure Python, on OpenGL ES 3.1 compute shaders."""

import importlib
from typing import TYPE_CHECKING

from tflite_gl.errors import GLUnavailableError
from tflite_gl.injection.patches import enable

__all__ = ["GLDelegate", "GLUnavailableError", "LanguageModel", "enable", "read_image"]
__version__ = "0.3.0"

if TYPE_CHECKING:
    from tflite_gl.api import GLDelegate
    from tflite_gl.files.images import read_image
    from tflite_gl.language.model import LanguageModel
else:
    # Under `run`, each process imports this package before its program starts. So NumPy and the
    # compiler are imported on first use. The program may still want to configure NumPy.
    _LAZY = {"GLDelegate": "api", "LanguageModel": "language.model", "read_image": "files.images"}

    def __getattr__(name):
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)

    def __dir__():
        return sorted({*globals(), *__all__})
