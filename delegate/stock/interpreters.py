"""Accesses an `Interpreter`'s private attributes, which all three TFLite runtimes share."""

import contextlib
import inspect
import mmap
import os
import threading
import weakref
from pathlib import Path
from types import FrameType
from typing import Any, BinaryIO

Native = Any
"""The C++ object behind an `Interpreter`. Its methods have capitalized names."""

_LOCKS = weakref.WeakKeyDictionary[Any, threading.RLock]()
_MODEL_FILES = weakref.WeakKeyDictionary[Any, BinaryIO]()


def native_of(interpreter: Any) -> Native:
    return interpreter._interpreter


def replace_native(interpreter: Any, native: Native) -> None:
    interpreter._interpreter = native


def address_of(interpreter: Any) -> int:
    """Returns the address of the C++ `tflite::Interpreter`."""
    return int(interpreter._native_handle())


def delegates_of(interpreter: Any) -> list[object]:
    """Returns the list by which an interpreter keeps its delegates alive."""
    delegates: list[object] = interpreter._delegates
    return delegates


def subgraph_of(signature_runner: Any) -> int:
    return int(signature_runner._subgraph_index)


def tensor_details(interpreter: Any, index: int, subgraph: int) -> dict[str, Any]:
    details: dict[str, Any] = interpreter._get_tensor_details(index, subgraph)
    return details


def custom_ops_of(interpreter: Any) -> list[object]:
    return getattr(interpreter, "_custom_op_registerers", [])


def blank_interpreter(kind: type, custom_ops: list[object]) -> Any:
    """Returns an instance of the interpreter class `kind`, without calling its `__init__`."""
    interpreter: Any = object.__new__(kind)
    interpreter._custom_op_registerers = custom_ops
    return interpreter


def stock_interpreter(kind: Any, **arguments: Any) -> Any:
    """Makes an interpreter to which `enable` adds no delegate."""
    interpreter = object.__new__(kind)
    inspect.unwrap(kind.__init__)(interpreter, **arguments)
    return interpreter


def lock_of(interpreter: Any) -> threading.RLock:
    """Returns the lock that runners hold while they use an interpreter."""
    return _LOCKS.setdefault(interpreter, threading.RLock())


def note_model_path(interpreter: Any, path: str | os.PathLike[str] | None) -> None:
    """Holds an interpreter's model file open for `model_of`, since the runtime forgets its path."""
    if path and interpreter not in _MODEL_FILES:
        with contextlib.suppress(OSError):
            file = _MODEL_FILES[interpreter] = Path(path).open("rb", buffering=0)  # noqa: SIM115
            weakref.finalize(interpreter, file.close)


def note_constructor(caller: FrameType) -> None:
    """Records a model's path, which it reads from the stack frame of `Interpreter.__init__`."""
    if caller.f_code.co_name == "__init__":
        arguments = caller.f_locals
        if hasattr(arguments.get("self"), "_interpreter") and not arguments.get("model_content"):
            note_model_path(arguments["self"], arguments.get("model_path"))


def model_of(interpreter: Any) -> bytes | mmap.mmap | None:
    """Returns the bytes of an interpreter's model, or None if they cannot be found."""
    if file := _MODEL_FILES.get(interpreter):
        with contextlib.suppress(OSError, ValueError):
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    content: bytes | None = getattr(interpreter, "_model_content", None)
    return content
