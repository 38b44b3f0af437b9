"""The delegate that users create."""

from __future__ import annotations

import operator
import os
import sys
import warnings
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from tflite_gl import options as parse
from tflite_gl.abi.callbacks import native_delegate
from tflite_gl.errors import DelegateError
from tflite_gl.gl.discovery import open_device
from tflite_gl.options import USER_CACHE, Options
from tflite_gl.runner.factory import RunnerFactory
from tflite_gl.runtime.bindings import TextureBinding
from tflite_gl.runtime.engine import Engine
from tflite_gl.runtime.kept import KeptStore
from tflite_gl.runtime.report import describe
from tflite_gl.runtime.sessions import Delegation, Sessions
from tflite_gl.stock.interpreters import address_of, note_constructor

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_warned_of_software = False


class GLDelegate(RunnerFactory):
    """Runs a TensorFlow Lite model's operators as OpenGL compute shaders.

    Pass it to an `Interpreter` as `experimental_delegates=[GLDelegate()]`. One delegate may serve
    several interpreters, on any threads. Every option also accepts a string.

    Args:
        precision: "fp16" stores fp16, and still computes in fp32. "fast" is the same.
        device: An index, or part of a renderer's name. The default is the best GPU.
        context: "egl" (headless), "glfw" (a hidden window), "auto" (the first of those that
            works), or "current" (the caller's own).
        strict: Fail, naming the op and the reason, rather than leave a compute node on the CPU.
        exclude: Names of ops to leave on the CPU.
        cache_dir: Where compiled models, shaders and tuning results are kept. None keeps nothing.
        limits: "minimum" keeps to the least that OpenGL ES 3.1 guarantees.
        profile: Time each dispatch, for the report.

    Raises:
        GLUnavailableError: There is no usable driver.
        ValueError: An option is not valid.
    """

    __module__ = "tflite_gl"

    def __init__(
        self,
        *,
        precision: str = "fp32",
        device: int | str | None = None,
        context: str = "auto",
        strict: bool | str = False,
        exclude: Iterable[str] | str | None = (),
        cache_dir: str | os.PathLike[str] | None = USER_CACHE,
        limits: str = "device",
        profile: bool | str = False,
    ) -> None:
        options = Options(
            precision=parse.precision(precision),
            device=parse.device(device),
            context=parse.choice("context", context, parse.CONTEXTS),
            strict=parse.flag("strict", strict),
            exclude=parse.op_names(exclude),
            cache_dir=parse.folder(cache_dir),
            limits=parse.choice("limits", limits, parse.LIMITS),
            profile=parse.flag("profile", profile),
        )
        opened = open_device(options.context, options.device)
        self._engine = Engine.on(opened, options)
        self._sessions, self._may_fall_back = Sessions(self._engine), False
        self._pointer = native_delegate(self._sessions)
        if opened.kind == "software":
            _warn_of_software(opened.renderer)

    def report(self) -> str:
        """Describes the device, and what runs where and why. The text may change."""
        return describe(self._engine, self._sessions.records())

    def bind_input(
        self,
        detail: Mapping[str, Any],
        texture: int | None,
        *,
        scale: ArrayLike = 1.0,
        offset: ArrayLike = 0.0,
        interpreter: Any = None,
    ) -> None:
        """Reads an input as `texel * scale + offset` from one of the caller's 2-D textures.

        `detail` is an entry of `get_input_details()`. A `texture` of None ends the binding.
        `interpreter` says whose tensor it is, where several have one like it.
        """
        self._bind(detail, texture, scale, offset, interpreter, is_input=True)

    def bind_output(
        self,
        detail: Mapping[str, Any],
        texture: int | None,
        *,
        scale: ArrayLike = 1.0,
        offset: ArrayLike = 0.0,
        interpreter: Any = None,
    ) -> None:
        """Writes an output as `value * scale + offset` to one of the caller's 2-D textures.

        `detail` is an entry of `get_output_details()`. A `texture` of None ends the binding.
        """
        self._bind(detail, texture, scale, offset, interpreter, is_input=False)

    def _bind(
        self,
        detail: Mapping[str, Any],
        texture: int | None,
        scale: ArrayLike,
        offset: ArrayLike,
        interpreter: Any,
        *,
        is_input: bool,
    ) -> None:
        if self._engine.context.kind != "current":
            raise ValueError("binding a texture needs GLDelegate(context='current')")
        index, name = int(detail["index"]), detail["name"]
        try:
            owner = (
                self._delegation_of(interpreter) if interpreter else self._sessions.owner_of(detail)
            )
            bindings = owner.session.bindings
            if texture is None:
                bindings.by_index.pop(index, None)
                return
            texture, shape = operator.index(texture), tuple(int(size) for size in detail["shape"])
            takes_effect = owner.can_bind(index, name, is_input=is_input)
            spec = bindings.describe(texture, shape, scale, offset, is_input=is_input)
        except DelegateError as error:
            raise ValueError(f"cannot bind tensor {name!r}: {error}") from None
        if not takes_effect:
            message = f"the binding of {name!r} has no effect yet: no node on the GPU uses it"
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        before = bindings.by_index.get(index)
        bindings.by_index[index] = TextureBinding(name, texture, spec)
        if before is None or before.spec != spec:
            owner.prepare_for_bindings()

    def _backend_of(self, interpreter: Any) -> Delegation | None:
        if self._may_fall_back:
            return self._sessions.of(address_of(interpreter))
        return self._delegation_of(interpreter)

    def _store_for(self, pixels: Any) -> KeptStore:
        return self._sessions.store

    def _delegation_of(self, interpreter: Any) -> Delegation:
        delegation = self._sessions.of(address_of(interpreter))
        if delegation is None:
            raise ValueError(
                "the interpreter was not made with this delegate, or has fallen back to the CPU"
            )
        return delegation

    def _get_native_delegate_pointer(self) -> int:
        """Returns the address of the TfLiteDelegate. `Interpreter` calls this on every delegate."""
        note_constructor(sys._getframe(1))
        return self._pointer


def _warn_of_software(renderer: str) -> None:
    global _warned_of_software
    if not _warned_of_software:
        _warned_of_software = True
        warnings.warn(
            f"tflite-gl is running on {renderer}, a software renderer. Results are right, but "
            "the interpreter's own CPU path is faster. `tflite-gl doctor` looks for a GPU.",
            RuntimeWarning,
            stacklevel=3,
        )
