"""An interpreter's signatures, through the calls of its wrapper that take a subgraph's index.

The stock signature runner uses the same calls, but always copies every input and every output.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tflite_gl.kernels.logical.tensor import Array, DType, Shape

_NAMES_IN_ERROR = 8


@dataclass(frozen=True)
class Port:
    """An input or an output."""

    index: int
    tensor_name: str
    shape: Shape
    stored_shape: Shape
    """With -1 for each dynamic dimension."""
    dtype: DType
    quantization: tuple[float, int]

    @classmethod
    def of(cls, detail: Mapping[str, Any]) -> "Port":
        """From an entry of `get_input_details()` or its like."""
        return cls(
            index=int(detail["index"]),
            tensor_name=detail["name"],
            shape=tuple(detail["shape"].tolist()),
            stored_shape=tuple(detail["shape_signature"].tolist()),
            dtype=np.dtype(detail["dtype"]),
            quantization=tuple(detail["quantization"]),
        )

    def takes(self, shape: Shape) -> bool:
        sizes = zip(self.stored_shape, shape, strict=False)
        return len(shape) == len(self.shape) and all(size in (-1, given) for size, given in sizes)

    def checked(self, name: str, value: Any, *, may_resize: bool) -> Array:
        """An array for this port. Plain numbers and lists take its type, unless they cannot."""
        if type(value) is np.ndarray and (value.shape, value.dtype) == (self.shape, self.dtype):
            return value
        array = np.asarray(value)
        if not hasattr(value, "dtype") and np.can_cast(array.dtype, self.dtype, "same_kind"):
            converted = array.astype(self.dtype)
            array = converted if self.dtype.kind == "f" or (converted == array).all() else array
        is_text = {array.dtype.kind, self.dtype.kind} <= set("SUO") and self.dtype.kind == "S"
        self.require_fit(name, array.shape, self.dtype if is_text else array.dtype, may_resize)
        return array

    def require_fit(self, name: str, shape: Shape, dtype: DType, may_resize: bool = True) -> None:
        if dtype != self.dtype:
            raise ValueError(f"{name!r} must be of type {self.dtype}, not {dtype}")
        if shape != self.shape and not (may_resize and self.takes(shape)):
            allowed = self.stored_shape if may_resize else self.shape
            raise ValueError(f"{name!r} must have shape {list(allowed)}, not {list(shape)}")


@dataclass(frozen=True, eq=False)
class Signature:
    """A way into a model, with its ports in the model's own order."""

    name: str | None
    subgraph: int
    inputs: dict[str, Port]
    outputs: dict[str, Port]

    def allocate(self, interpreter: Any, shapes: Mapping[str, Shape]) -> None:
        """Costs next to nothing where the inputs have these shapes already."""
        wrapper = interpreter._interpreter
        for name, shape in shapes.items():
            index = self.inputs[name].index
            if tuple(wrapper.TensorSize(index, self.subgraph)) != shape:
                wrapper.ResizeInputTensor(index, np.array(shape, np.int32), False, self.subgraph)
        # For the primary subgraph, tflite-runtime applies XNNPACK only when none is named.
        wrapper.AllocateTensors(self.subgraph or -1)

    def invoke(self, interpreter: Any, inputs: Mapping[str, Array]) -> None:
        wrapper = interpreter._interpreter
        for name, array in inputs.items():
            if array.size:
                wrapper.SetTensor(self.inputs[name].index, array, self.subgraph)
        wrapper.Invoke(self.subgraph)

    def output(self, interpreter: Any, name: str) -> Array:
        wrapper, port = interpreter._interpreter, self.outputs[name]
        try:
            array: Array = wrapper.GetTensor(port.index, self.subgraph)
        except ValueError:
            # Some runtimes refuse to read a tensor that has no elements.
            if 0 not in (shape := wrapper.TensorSize(port.index, self.subgraph)):
                raise
            return np.zeros(shape, port.dtype)
        return array

    def bound(self, interpreter: Any, inputs: Mapping[str, Array]) -> Callable[[], list[Array]]:
        """One inference as a program does it: inputs in, invoke, outputs out."""
        self.allocate(interpreter, {name: array.shape for name, array in inputs.items()})

        def infer() -> list[Array]:
            self.invoke(interpreter, inputs)
            return [self.output(interpreter, name) for name in self.outputs]

        return infer


def read_signatures(interpreter: Any) -> list[Signature]:
    """In the order of their subgraphs. A model without any has its primary one."""
    primary, signatures = primary_signature(interpreter), []
    for name in interpreter.get_signature_list():
        runner = interpreter.get_signature_runner(name)
        inputs, outputs = _ports(runner.get_input_details()), _ports(runner.get_output_details())
        if not runner._subgraph_index:
            inputs, outputs = _ordered(inputs, primary.inputs), _ordered(outputs, primary.outputs)
        signatures.append(Signature(name, runner._subgraph_index, inputs, outputs))
    return sorted(signatures, key=lambda signature: signature.subgraph) or [primary]


def primary_signature(interpreter: Any) -> Signature:
    """That of `invoke()`. It has no name, and its tensors go by their own."""
    ends = interpreter.get_input_details(), interpreter.get_output_details()
    return Signature(None, 0, *(_by_tensor_name(details) for details in ends))


def _ports(details: Mapping[str, Mapping[str, Any]]) -> dict[str, Port]:
    return {name: Port.of(detail) for name, detail in details.items()}


def _by_tensor_name(details: Iterable[Mapping[str, Any]]) -> dict[str, Port]:
    """A name that comes again gets its position added."""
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
        raise ValueError(f"there is no {kind} {name!r}; the choice is: {listed(names)}")


def listed(names: Iterable[str | None]) -> str:
    shown = [repr(name) for name in dict.fromkeys(names)]
    rest = f" and {len(shown) - _NAMES_IN_ERROR} more" * (len(shown) > _NAMES_IN_ERROR)
    return (", ".join(shown[:_NAMES_IN_ERROR]) or "none") + rest
