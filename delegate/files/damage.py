"""Finds out whether a model's FlatBuffer is damaged, without crashing the program."""

import signal
import subprocess
import sys
from itertools import chain
from types import ModuleType

from tflite_gl.files.flatbuffer import DAMAGE_ERRORS, Table

_OPERATOR_CODES, _SUBGRAPHS, _BUFFERS, _DATA = 1, 2, 4, 0
_TRIAL_LOAD = """
import sys, tflite_runtime.interpreter as runtime
runtime.Interpreter(model_content=sys.stdin.buffer.read())
"""


def is_damaged(content: bytes, runtime: ModuleType) -> bool:
    """Returns whether a model fails the runtime's verifier.

    tflite-runtime has no verifier, so there the model is loaded in a child process.
    """
    if runtime.__name__.startswith("tflite_runtime"):
        return _is_cut_short(content) or _crashes_a_child_process(content)
    try:
        runtime.Interpreter(model_content=content)
    except (ValueError, RuntimeError) as error:
        return "valid Flatbuffer" in str(error)
    return False


def _crashes_a_child_process(content: bytes) -> bool:
    command = [sys.executable, "-c", _TRIAL_LOAD]
    trial = subprocess.run(command, input=content, capture_output=True, check=False)
    return trial.returncode < 0 and trial.returncode != -signal.SIGINT


def _is_cut_short(content: bytes) -> bool:
    """Returns whether the model's op codes, subgraphs or buffers lie past the end of the file."""
    try:
        model = Table(content)
        tables = chain(model.tables(_OPERATOR_CODES), model.tables(_SUBGRAPHS))
        ends = [table.position + 4 for table in tables]
        ends += [sum(buffer.span(_DATA)) for buffer in model.tables(_BUFFERS)]
    except DAMAGE_ERRORS:
        return True
    return max(ends, default=0) > len(content)
