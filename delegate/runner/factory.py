"""The methods that make runners and frames, which work with a GPU and without one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

# These are imported on first use, so that a program which only invokes does not load them.
if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from tflite_gl.runner.frames import Frame
    from tflite_gl.runner.runner import Chooser, Runner
    from tflite_gl.runtime.kept import KeptStore
    from tflite_gl.runtime.sessions import Delegation


class RunnerFactory(ABC):
    """The base of `GLDelegate`, and of the stand-in that `enable` may return in its place."""

    def runner(
        self,
        interpreter: Any,
        keep: Iterable[str] = (),
        argmax: Iterable[str] | Mapping[str, int] = (),
        dequantize: bool = False,
    ) -> Runner:
        """Returns a `Runner` for an interpreter, which accepts camera frames and can pipeline runs.

        The outputs named in `keep` stay on the GPU. Those in `argmax` come back as the index of the
        largest value along their last axis, or along the axis that a mapping gives. With
        `dequantize`, quantized outputs come back as float32.
        """
        return self.stateful_runner(interpreter, {}, keep, argmax, dequantize)

    def stateful_runner(
        self,
        interpreter: Any,
        state: Mapping[str, str] | None = None,
        keep: Iterable[str] = (),
        argmax: Iterable[str] | Mapping[str, int] = (),
        dequantize: bool = False,
    ) -> Runner:
        """Returns a `Runner` that feeds outputs back as the next run's inputs, on the GPU.

        `state` maps each state input's name to the output that is its next value. By default,
        inputs and outputs of the same name pair up. The state starts at zero, and all signatures
        share it.
        """
        from tflite_gl.runner.runner import Runner

        runner = Runner(interpreter, self._backend_of(interpreter), state)
        return runner.returning(keep, argmax, dequantize)

    def frame(
        self,
        pixels: Any,
        format: str,
        matrix: str = "bt601",
        range: str = "limited",
        *,
        mean: ArrayLike | None = None,
        std: ArrayLike | None = None,
    ) -> Frame:
        """Returns a `Frame`: an image that is copied once, for any number of models and crops.

        Args:
            pixels: A uint8 array as OpenCV shapes it, a tuple of planes, a Pillow image, a kept
                output, or with context="current" a texture's name.
            format: rgb, bgr, rgba, bgra, gray, nv12, nv21, i420, yv12, i422, i444, yuyv or uyvy.
            matrix: "bt601" or "bt709", for YUV.
            range: "limited" or "full", for YUV.
            mean: With `std`, turns a kept output's values into pixels, as `value * std + mean`.
        """
        from tflite_gl.runner.frames import Frame

        return Frame(self._store_for(pixels), pixels, format, matrix, range, mean, std)

    @abstractmethod
    def _backend_of(self, interpreter: Any) -> Delegation | Chooser | None:
        """Returns an interpreter's `Delegation` if it runs on the GPU, or None for the CPU.

        If the back end is chosen at run time, returns the function that chooses it.
        """

    @abstractmethod
    def _store_for(self, pixels: Any) -> KeptStore | None:
        """Returns the store to upload a frame to, or None to leave the frame on the host."""
