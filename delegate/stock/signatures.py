"""Runs an interpreter's signatures through the native calls that take a subgraph's index.

The stock signature runner uses the same calls, but always copies every input and every output.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tflite_gl.kernels.logical.tensor import Array, DType, Shape
from tflite_gl.stock.interpreters import native_of, subgraph_of

_NAMES_IN_ERROR = 8


@dataclass(frozen=True)
class Port:
    """Describes an input or an output of a signature."""

    index: int
    tensor_name: str
    shape: Shape
    stored_shape: Shape
    """The shape as the model stores it, with -1 for each dynamic dimension."""
    dtype: DType
    quantization: tuple[float, int]

    @classmethod
    def of(cls, detail: Mapping[str, Any]) -> "Port":
        """Makes a port from an entry of `get_input_details()` or `get_output_details()`."""
        return cls(
            index=int(detail["index"]),
            tensor_name=detail["name"],
            shape=tuple(detail["shape"].tolist()),
            stored_shape=tuple(detail["shape_signature"].tolist()),
            dtype=np.dtype(detail["dtype"]),
            quantization=tuple(detail["quantization"]),
        )

    @property
    def is_quantized(self) -> bool:
        return self.dtype.kind in "iu" and self.quantization[0] > 0

    @property
    def allowed_shape(self) -> Shape:
        """The present shape, which the program may have resized, with -1 for dynamic dimensions."""
        if len(self.stored_shape) != len(self.shape):
            return self.shape
        return tuple(
            -1 if n < 0 else size for n, size in zip(self.stored_shape, self.shape, strict=True)
        )

    def takes(self, shape: Shape) -> bool:
        if len(shape) != len(self.shape):
            return False
        sizes = zip(self.allowed_shape, shape, strict=True)
        return all(size in (-1, given) for size, given in sizes)

    def checked(self, name: str, value: Any, *, may_resize: bool) -> Array:
        """Returns a value as an array for this tensor. Raises ValueError for a wrong shape or type.

        Python numbers and lists are converted to the tensor's type, unless an integer would change.
        """
        if type(value) is np.ndarray and (value.shape, value.dtype) == (self.shape, self.dtype):
            return value
        array = np.asarray(value)
        are_integers = array.dtype.kind in "iu" and self.dtype.kind in "iu"
        is_alike = are_integers or np.can_cast(array.dtype, self.dtype, "same_kind")
        if not hasattr(value, "dtype") and (is_alike or not array.size):
            converted = array.astype(self.dtype)
            array = converted if self.dtype.kind in "fc" or (converted == array).all() else array
        is_text = {array.dtype.kind, self.dtype.kind} <= set("SUO") and self.dtype.kind == "S"
        self.require_fit(name, array.shape, self.dtype if is_text else array.dtype, may_resize)
        return array

    def require_fit(self, name: str, shape: Shape, dtype: DType, may_resize: bool = True) -> None:
        if dtype != self.dtype:
            raise ValueError(f"{name!r} must be of type {self.dtype}, not {dtype}")
        if shape != self.shape and not (may_resize and self.takes(shape)):
            allowed = self.allowed_shape if may_resize else self.shape
            raise ValueError(f"{name!r} must have shape {list(allowed)}, not {list(shape)}")


@dataclass(frozen=True, eq=False)
class Signature:
    """An entry point of a model, with its inputs and outputs in the model's own order."""

    name: str | None
    subgraph: int
    inputs: dict[str, Port]
    outputs: dict[str, Port]

    def present_shape(self, interpreter: Any, name: str) -> Shape:
        return tuple(
            native_of(interpreter).TensorSize(self.inputs[name].index, self.subgraph).tolist()
        )

    def allocate(self, interpreter: Any, shapes: Mapping[str, Shape]) -> None:
        """Resizes the inputs and allocates. This is nearly free if nothing has changed."""
        wrapper = native_of(interpreter)
        for name, shape in shapes.items():
            index = self.inputs[name].index
            if tuple(wrapper.TensorSize(index, self.subgraph)) != shape:
                wrapper.ResizeInputTensor(index, np.array(shape, np.int32), False, self.subgraph)
        # tflite-runtime applies XNNPACK to the primary subgraph only if the index is -1.
        wrapper.AllocateTensors(self.subgraph or -1)

    def invoke(self, interpreter: Any, inputs: Mapping[str, Array]) -> None:
        wrapper = native_of(interpreter)
        for name, array in inputs.items():
            if array.size:
                wrapper.SetTensor(self.inputs[name].index, array, self.subgraph)
        wrapper.Invoke(self.subgraph)

    def output(self, interpreter: Any, name: str) -> Array:
        wrapper, port = native_of(interpreter), self.outputs[name]
        try:
            array: Array = wrapper.GetTensor(port.index, self.subgraph)
        except ValueError:
            # Some runtimes refuse to read a tensor that has no elements.
            if 0 not in (shape := wrapper.TensorSize(port.index, self.subgraph)):
                raise
            return np.zeros(shape, port.dtype)
        return array

    def bound(self, interpreter: Any, inputs: Mapping[str, Array]) -> Callable[[], list[Array]]:
        """Returns a function that sets the inputs, invokes, and reads the outputs."""
        self.allocate(interpreter, {name: array.shape for name, array in inputs.items()})

        def infer() -> list[Array]:
            self.invoke(interpreter, inputs)
            return [self.output(interpreter, name) for name in self.outputs]

        return infer


def read_signatures(interpreter: Any) -> list[Signature]:
    """Returns a model's signatures in subgraph order, or `primary_signature` if it has none."""
    primary, signatures = primary_signature(interpreter), []
    for name in interpreter.get_signature_list():
        runner = interpreter.get_signature_runner(name)
        inputs, outputs = _ports(runner.get_input_details()), _ports(runner.get_output_details())
        if not subgraph_of(runner):
            inputs, outputs = _ordered(inputs, primary.inputs), _ordered(outputs, primary.outputs)
        signatures.append(Signature(name, subgraph_of(runner), inputs, outputs))
    return sorted(signatures, key=lambda signature: signature.subgraph) or [primary]


def primary_signature(interpreter: Any) -> Signature:
    """Returns the signature that `invoke()` runs. It has no name, and uses the tensors' names."""
    ends = interpreter.get_input_details(), interpreter.get_output_details()
    return Signature(None, 0, *(_by_tensor_name(details) for details in ends))


def _ports(details: Mapping[str, Mapping[str, Any]]) -> dict[str, Port]:
    return {name: Port.of(detail) for name, detail in details.items()}


def _by_tensor_name(details: Iterable[Mapping[str, Any]]) -> dict[str, Port]:
    """Returns a `Port` for each tensor, by name. A repeated name gets "#position" appended."""
    ports: dict[str, Port] = {}
    for position, port in enumerate(map(Port.of, details)):
        name = port.tensor_name
        ports[f"{name}#{position}" if name in ports else name] = port
    return ports


def _ordered(ports: dict[str, Port], like: dict[str, Port]) -> dict[str, Port]:
    places = {port.index: place for place, port in enumerate(like.values())}
    return dict(sorted(ports.items(), key=lambda item: places.get(item[1].index, len(places))))


def require_among(name: str, names: Iterable[str | None], kind: str) -> None:
    if name not in names:
        raise ValueError(f"there is no {kind} {name!r}; choose from {listed(names)}")


def listed(names: Iterable[str | None]) -> str:
    shown = [repr(name) for name in dict.fromkeys(names)]
    rest = f" and {len(shown) - _NAMES_IN_ERROR} more" * (len(shown) > _NAMES_IN_ERROR)
    return (", ".join(shown[:_NAMES_IN_ERROR]) or "none") + rest
