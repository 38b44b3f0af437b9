"""Whether a model's FlatBuffer is damaged, found out without crashing the program."""

import signal
import struct
import subprocess
import sys
from types import ModuleType

_OPERATOR_CODES, _SUBGRAPHS, _BUFFERS, _DATA = 1, 2, 4, 0
_TRIAL_LOAD = """
import sys, tflite_runtime.interpreter as runtime
runtime.Interpreter(model_content=sys.stdin.buffer.read())
"""


def is_damaged(content: bytes, runtime: ModuleType) -> bool:
    """The runtimes verify a model that they get as bytes, except for tflite-runtime."""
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
    """Whether the model's op codes, subgraphs or buffers lie past the end of the file.

    It is for tflite-runtime, which has no verifier and no schema: hence the fields' numbers.
    """
    from flatbuffers.table import Table

    def field(table: Table, number: int) -> tuple[int, int]:
        """A vector's start and its length."""
        offset = table.Offset(4 + 2 * number)
        return (table.Vector(offset), table.VectorLen(offset)) if offset else (0, 0)

    def tables(number: int) -> list[Table]:
        start, count = field(model, number)
        return [Table(content, model.Indirect(start + 4 * place)) for place in range(count)]

    try:
        model = Table(content, Table(content, 0).Indirect(0))
        ends = [table.Pos + 4 for table in (*tables(_OPERATOR_CODES), *tables(_SUBGRAPHS))]
        ends += [sum(field(buffer, _DATA)) for buffer in tables(_BUFFERS)]
    except (struct.error, TypeError):  # the library's own check of an offset is a TypeError
        return True
    return bool(max(ends, default=0) > len(content))
