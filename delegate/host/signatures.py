"""An interpreter's signatures, through the calls of its wrapper that take a subgraph's index.

The stock signature runner uses the same calls, but always copies every input and every output.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tflite_gl.kernels.logical.tensor import Array, DType, Shape


@dataclass(frozen=True)
class Port:
    """An input or an output."""

    index: int
    shape: Shape
    stored_shape: Shape
    """With -1 for each size that the model leaves open."""
    dtype: DType
    quantization: tuple[float, int]

    def checked(self, name: str, value: Any, *, may_resize: bool) -> Array:
        """An array for this port. Plain numbers and lists take its type, unless they cannot."""
        array = np.asarray(value)
        if not hasattr(value, "dtype") and np.can_cast(array.dtype, self.dtype, "same_kind"):
            converted = array.astype(self.dtype)
            array = converted if self.dtype.kind == "f" or (converted == array).all() else array
        is_text = {array.dtype.kind, self.dtype.kind} <= set("SUO") and self.dtype.kind == "S"
        if array.dtype != self.dtype and not is_text:
            raise ValueError(f"{name!r} must be of type {self.dtype}, not {array.dtype}")
        allowed = self.stored_shape if may_resize else self.shape
        sizes = zip(allowed, array.shape, strict=False)
        if array.ndim != len(allowed) or any(size not in (-1, given) for size, given in sizes):
            raise ValueError(f"{name!r} must have shape {list(allowed)}, not {list(array.shape)}")
        return array


@dataclass(frozen=True)
class Signature:
    subgraph: int
    inputs: dict[str, Port]
    outputs: dict[str, Port]

    def allocate(self, interpreter: Any, shapes: Mapping[str, Shape]) -> None:
        """Costs next to nothing where the inputs have these shapes already."""
        wrapper = interpreter._interpreter
        for name, shape in shapes.items():
            sizes = np.array(shape, np.int32)
            wrapper.ResizeInputTensor(self.inputs[name].index, sizes, False, self.subgraph)
        wrapper.AllocateTensors(self.subgraph)

    def invoke(self, interpreter: Any, inputs: Mapping[str, Array]) -> None:
        wrapper = interpreter._interpreter
        for name, array in inputs.items():
            if array.size:
                wrapper.SetTensor(self.inputs[name].index, array, self.subgraph)
        wrapper.Invoke(self.subgraph)

    def output(self, interpreter: Any, name: str) -> Array:
        array: Array = interpreter.get_tensor(self.outputs[name].index, self.subgraph)
        return array


def read_signatures(interpreter: Any) -> dict[str | None, Signature]:
    """A model without any has one of the name None, in which the tensors go by their own names."""
    signatures: dict[str | None, Signature] = {}
    for name in interpreter.get_signature_list():
        runner = interpreter.get_signature_runner(name)
        ports = _ports(runner.get_input_details()), _ports(runner.get_output_details())
        signatures[name] = Signature(runner._subgraph_index, *ports)
    if not signatures:
        ends = interpreter.get_input_details(), interpreter.get_output_details()
        signatures[None] = Signature(0, *(_ports({d["name"]: d for d in each}) for each in ends))
    return signatures


def _ports(details: Mapping[str, Mapping[str, Any]]) -> dict[str, Port]:
    return {
        name: Port(
            index=int(detail["index"]),
            shape=tuple(detail["shape"].tolist()),
            stored_shape=tuple(detail["shape_signature"].tolist()),
            dtype=np.dtype(detail["dtype"]),
            quantization=tuple(detail["quantization"]),
        )
        for name, detail in details.items()
    }
