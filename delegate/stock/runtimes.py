"""Chooses a TensorFlow Lite runtime, and explains its errors."""

import importlib
import importlib.util
import re
from types import ModuleType

from tflite_gl.errors import MissingPackageError

RUNTIME_MODULES = (
    "ai_edge_litert.interpreter",
    "tflite_runtime.interpreter",
    "tensorflow.lite.python.interpreter",
)
NUMPY_2_ADVICE = (
    "tflite-runtime fails under NumPy 2: run `pip install 'numpy<2'`, or use its successor, "
    "`pip install ai-edge-litert`"
)
NO_RUNTIME_ADVICE = "no TensorFlow Lite runtime is installed: run `pip install ai-edge-litert`"
_TOO_NEW = re.compile(
    r"Didn't find op for builtin opcode '\w*' version '\d+'|Op builtin_code out of range: \d+"
    r"|Unsupported data type '?\d+'? in tensor"
)


def package_of(module: str) -> str:
    return module.partition(".")[0]


def version_of(module: str) -> str:
    """Returns a runtime's version without importing it, since TensorFlow's import takes seconds."""
    from importlib import metadata

    distributions = metadata.packages_distributions().get(package_of(module))
    return metadata.version(distributions[0]) if distributions else "unknown"


def installed_runtimes() -> list[str]:
    """Lists the interpreter modules that are installed, newest first."""
    found = [name for name in RUNTIME_MODULES if importlib.util.find_spec(package_of(name))]
    # ai-edge-litert is the successor of the other two, whose version numbers are comparable.
    older = [name for name in found if not name.startswith("ai_edge_litert")]
    if len(older) > 1:
        older.sort(key=lambda name: [-int(n) for n in re.findall(r"\d+", version_of(name))] or [0])
    return [name for name in found if name not in older] + older


def clashes_with_numpy(module: str) -> bool:
    import numpy as np

    return module.startswith("tflite_runtime") and int(np.__version__.partition(".")[0]) >= 2


def find_runtime() -> ModuleType:
    """Imports the newest runtime that works."""
    problems = []
    for name in installed_runtimes():
        if clashes_with_numpy(name):
            problems.append(NUMPY_2_ADVICE)
            continue
        try:
            return importlib.import_module(name)
        except (ImportError, OSError) as error:  # OSError: a library for another processor
            problems.append(f"{name} does not import: {error}")
    raise MissingPackageError(problems[0] if problems else NO_RUNTIME_ADVICE)


# The runtimes raise a plain RuntimeError for every failure, so only the message gives its cause.
def has_unresolved_custom_op(error: Exception) -> bool:
    return "unresolved custom op" in str(error)


def lacks_a_kernel(error: Exception) -> bool:
    """Returns whether a run on the CPU failed because no kernel takes a node's op or its types."""
    return has_unresolved_custom_op(error) or "failed to prepare" in str(error)


def explain_load_failure(error: Exception, module: str) -> str:
    """Returns the runtime's message, with advice if the model is too new for that runtime."""
    symptom = _TOO_NEW.search(str(error))
    if not symptom:
        return str(error)
    advice = "Run `pip install --upgrade ai-edge-litert`"
    if not module.startswith("ai_edge_litert"):
        advice += ", and in a program import Interpreter from ai_edge_litert.interpreter"
    runtime = package_of(module).replace("_", "-")
    return f"the model is too new for the installed {runtime} ({symptom[0]}). {advice}"
