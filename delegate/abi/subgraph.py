"""Accesses one subgraph of a running interpreter through its TfLiteContext."""

import contextlib
import ctypes
from collections.abc import Iterator
from ctypes import POINTER, byref, c_int, c_void_p

import numpy as np

from tflite_gl.abi import structs
from tflite_gl.abi.builtins import BUILTIN_NAMES
from tflite_gl.abi.layout_check import check_node
from tflite_gl.abi.members import find_endpoints
from tflite_gl.abi.model import OMITTED, NodeInfo, TensorInfo
from tflite_gl.abi.options import read_options
from tflite_gl.abi.tensors import read_tensor
from tflite_gl.errors import DelegateError
from tflite_gl.kernels.logical.tensor import Array, DType, Shape

_ReportError = ctypes.CFUNCTYPE(None, c_void_p, ctypes.c_char_p, ctypes.c_char_p)
_IGNORE_ERROR = ctypes.CFUNCTYPE(None)(lambda: None)


class Subgraph:
    """A view of a subgraph's TfLiteContext. It is valid until the runtime destroys the subgraph."""

    def __init__(self, address: int) -> None:
        self.address, self.is_open = address, True
        self._context = structs.Context.from_address(address)

    # The following methods may be called at any time. Tensors and their data move, so they cache
    # nothing.

    def tensor(self, index: int) -> TensorInfo:
        return read_tensor(self._context, index)

    def shape_of(self, index: int) -> Shape:
        return structs.read_ints(self._context.tensors[index].dims)

    def resize(self, index: int, shape: Shape, *, while_running: bool) -> None:
        tensor = self._context.tensors[index]
        if while_running and tensor.allocation_type == structs.ARENA_ALLOCATION:
            if structs.read_ints(tensor.dims) == shape:
                return
            # The arena is already laid out. Making the tensor dynamic also makes the runtime
            # prepare later nodes again.
            tensor.allocation_type, tensor.data = structs.DYNAMIC_ALLOCATION, None
        dims = structs.copy_to_heap(structs.int_array(shape))
        status = self._context.ResizeTensor(self.address, byref(tensor), dims)
        _check(status, f"resize tensor {index}")

    def elements(self, index: int, dtype: DType, count: int) -> Array:
        """Returns a flat view of a tensor's memory, valid until the current callback returns."""
        tensor, size = self._context.tensors[index], count * dtype.itemsize
        if tensor.bytes != size or not tensor.data:
            raise DelegateError(
                f"{self.tensor(index)} holds {tensor.bytes if tensor.data else 0} bytes "
                f"where {size} were prepared for; call allocate_tensors() after a resize"
            )
        return np.frombuffer(structs.memory(tensor.data, size), dtype)

    def report_error(self, message: str) -> None:
        """Gives the runtime an error message.

        The runtime truncates messages near 1,000 bytes, so this cuts at a character boundary first.
        """
        text = message.encode(errors="replace")[:900].decode(errors="ignore").encode()
        _ReportError(self._context.ReportError)(self.address, b"%s\n", text)

    # The following methods may be called only while the delegate is being applied.

    @property
    def interpreter_key(self) -> int:
        """A key that all subgraphs of one live interpreter share, and no other subgraph has."""
        return int(self._context.GetExternalContext(self.address, structs.CPU_BACKEND_CONTEXT))

    @property
    def is_first(self) -> bool:
        """Whether this is subgraph 0, with which an interpreter's delegation begins."""
        first = c_void_p()
        _check(
            self._context.AcquireSubgraphContext(self.address, 0, byref(first)), "find a subgraph"
        )
        self._context.ReleaseSubgraphContext(self.address, 0)
        return first.value == self.address

    def execution_plan(self) -> tuple[int, ...]:
        plan = c_void_p()
        _check(self._context.GetExecutionPlan(self.address, byref(plan)), "list the nodes")
        return structs.read_ints(plan.value)

    def nodes(self) -> list[NodeInfo]:
        return [self._read_node(index) for index in self.execution_plan()]

    def outputs(self) -> set[int]:
        """Returns the outputs that the subgraph's nodes compute, from a partitioning preview."""
        partitions, count = POINTER(structs.DelegateParams)(), c_int()
        nodes = structs.int_array(self.execution_plan())
        preview = self._context.PreviewPartitioning
        _check(preview(self.address, nodes, byref(partitions), byref(count)), "order the nodes")
        found = (structs.read_ints(partitions[i].output_tensors) for i in range(count.value))
        return {index for tensors in found for index in tensors}

    def endpoints(self, nodes: list[NodeInfo]) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Returns the indices of the subgraph's input tensors and output tensors, in order.

        They come from private C++ members. Both tuples are empty if those members cannot be found,
        or if they contradict what the C interface reports.
        """
        inputs, outputs = find_endpoints(self._context) or ((), ())
        computed = {index for node in nodes for index in node.outputs}
        exist = all(OMITTED <= index < self._context.tensors_size for index in inputs + outputs)
        if not exist or OMITTED in outputs or computed.intersection(inputs):
            return (), ()
        return (inputs, outputs) if computed.intersection(outputs) == self.outputs() else ((), ())

    @contextlib.contextmanager
    def all_subgraphs(self) -> Iterator[list["Subgraph"]]:
        """Acquires all of the interpreter's subgraphs, including this one, and yields them."""
        context, members, address = self._context, list[Subgraph](), c_void_p()
        # Only a failed call reveals their number. Silence it, or its message would appear in later
        # errors.
        report_error = context.ReportError
        context.ReportError = ctypes.cast(_IGNORE_ERROR, c_void_p)
        try:
            while not context.AcquireSubgraphContext(self.address, len(members), byref(address)):
                members.append(Subgraph(address.value or 0))
            context.ReportError = report_error
            yield members
        finally:
            context.ReportError = report_error
            for number in range(len(members)):
                context.ReleaseSubgraphContext(self.address, number)

    def abandon(self) -> None:
        """Makes the interpreter safe to destroy. Call it before refusing the model.

        As it undoes delegation, tflite-runtime 2.14 crashes on a float16 tensor that an op other
        than DEQUANTIZE reads. So this relabels such tensors as uint16, which has the same size.
        """
        half, short = map(structs.TYPE_NAMES.index, ("float16", "uint16"))
        with self.all_subgraphs() as members:
            for context in (member._context for member in members):
                for tensor in context.tensors[: context.tensors_size]:
                    tensor.type = short if tensor.type == half else tensor.type

    def raw_node(self, index: int) -> tuple[structs.Node, structs.Registration]:
        node, registration = POINTER(structs.Node)(), POINTER(structs.Registration)()
        get = self._context.GetNodeAndRegistration
        _check(get(self.address, index, byref(node), byref(registration)), f"read node {index}")
        return node.contents, registration.contents

    def _read_node(self, index: int) -> NodeInfo:
        node, registration = self.raw_node(index)
        check_node(self._context, node, registration)
        code, custom_options = registration.builtin_code, b""
        op = BUILTIN_NAMES[code] if code < len(BUILTIN_NAMES) else f"BUILTIN_{code}"
        options = read_options(op, node.builtin_data)
        if op == "CUSTOM":
            name = (registration.custom_name or b"CUSTOM").decode(errors="replace")
            op = f"CUSTOM:{name}" if name in BUILTIN_NAMES else name
            if node.custom_initial_data:
                size = max(node.custom_initial_data_size, 0)
                custom_options = ctypes.string_at(node.custom_initial_data, size)
        tensors = range(self._context.tensors_size)
        return NodeInfo(
            index,
            op,
            registration.version,
            structs.read_ints(node.inputs),
            structs.read_ints(node.outputs),
            tuple(i for i in structs.read_ints(node.intermediates) if i in tensors),
            options,
            custom_options,
        )


def _check(status: int, action: str) -> None:
    if status != structs.OK:
        raise DelegateError(f"the runtime failed to {action}")
