"""The forms in which a runner returns its outputs: kept, reduced by argmax, or dequantized."""

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tflite_gl.compiler.specs import RESULT, Derived, JoinKept, Key
from tflite_gl.kernels.logical.tensor import FLOAT32, INT32, Array, DType, Shape
from tflite_gl.runtime.kept import KeptOnHost, KeptTensor
from tflite_gl.stock.signatures import Port, require_among

Output = Array | KeptTensor | KeptOnHost


class TensorDescription(NamedTuple):
    """Describes one of a runner's inputs or outputs."""

    shape: Shape
    dtype: DType
    quantization: tuple[float, int]
    """The scale and the zero point, or (0.0, 0) for a tensor that is not quantized."""


class OutputForms:
    """Holds a runner's `keep`, `argmax` and `dequantize`, checked against the model's outputs."""

    def __init__(
        self,
        outputs: Sequence[tuple[str, Port]],
        keep: Iterable[str],
        argmax: Iterable[str] | Mapping[str, int],
        dequantize: bool,
    ) -> None:
        self._keep, self._dequantize = set(_names(keep)), dequantize
        axes = argmax if isinstance(argmax, Mapping) else dict.fromkeys(_names(argmax), -1)
        self._axes = {name: operator.index(axis) for name, axis in axes.items()}
        names = dict(outputs)
        for name in (*self._keep, *self._axes):
            require_among(name, names, "output")
        for name, port in outputs:
            # A model need not store an output's shape, which then looks like a scalar's.
            rank, axis = len(port.shape), self._axes.get(name, 0)
            if rank and not -rank <= axis < rank:
                raise ValueError(f"{name!r} of shape {list(port.shape)} has no axis {axis}")

    def of(self, name: str, port: Port) -> Derived:
        axis = self._axes.get(name)
        is_dequantized = self._dequantize and axis is None and port.is_quantized
        return Derived(port.index, axis, name in self._keep, is_dequantized)

    def describe(self, name: str, port: Port) -> TensorDescription:
        form = self.of(name, port)
        if form.argmax_axis is not None:
            axis = form.argmax_axis % max(len(port.shape), 1)
            return TensorDescription(port.shape[:axis] + port.shape[axis + 1 :], INT32, (0.0, 0))
        if form.is_dequantized:
            return TensorDescription(port.shape, FLOAT32, (0.0, 0))
        return TensorDescription(port.shape, port.dtype, port.quantization)


def derive_on_host(values: Array, form: Derived, port: Port) -> Array:
    """Applies an output's argmax or dequantization with NumPy."""
    if form.argmax_axis is not None:
        return _argmax(values, form.argmax_axis)
    if form.is_dequantized:
        scale, zero_point = port.quantization
        return np.asarray((values.astype(FLOAT32) - np.float32(zero_point)) * np.float32(scale))
    return values


def join(parts: Sequence[Output]) -> Output:
    """Concatenates several runs' values of one output along a batch axis, adding one if needed."""
    first = parts[0]
    if any(part.shape != first.shape for part in parts):
        raise RuntimeError("the images gave outputs of different shapes, so run each by itself")
    shape = (len(parts), *first.shape[first.shape[:1] == (1,) :])
    kept = [part for part in parts if isinstance(part, KeptTensor)]
    if not kept:
        joined = np.stack([np.asarray(part) for part in parts]).reshape(shape)
        return KeptOnHost(joined) if isinstance(first, KeptOnHost) else joined
    result = kept[0].store.empty(shape, first.dtype)
    if 0 not in shape:
        names: list[tuple[Key, KeptTensor]] = [*enumerate(kept), (RESULT, result)]
        spec = JoinKept((first.shape,) * len(parts), first.dtype, shape)
        result.store.run(spec, {key: tensor.texture_name for key, tensor in names})
    return result


def _argmax(values: Array, axis: int) -> Array:
    """Returns the argmax along an axis, treating NaNs as TFLite's ARG_MAX and the GPU do.

    A NaN counts as the maximum only if it is the first value, and the axis is the last one.
    """
    if not -values.ndim <= axis < values.ndim or not values.shape[axis]:
        raise RuntimeError(f"an output of shape {list(values.shape)} has no argmax")
    if values.dtype.kind != "f" or not np.isnan(values).any():
        return np.asarray(values.argmax(axis), INT32)
    places = (values == np.fmax.reduce(values, axis, keepdims=True)).argmax(axis)
    if math.prod(values.shape[axis % values.ndim + 1 :]) == 1:
        places = np.where(np.isnan(values.take(0, axis)), 0, places)
    return np.asarray(places, INT32)


def _names(given: Iterable[str]) -> Iterable[str]:
    return [given] if isinstance(given, str) else given
