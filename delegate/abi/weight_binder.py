"""A delegate that claims no nodes, and only points tensors at weights outside their model.

An `Interpreter` takes a whole file or bytes, and never part of a file. With this delegate, it can
load a model without its weights, and read the weights from the memory-mapped bundle that holds
them.
"""

from collections.abc import Mapping
from typing import NoReturn

from tflite_gl.abi import structs
from tflite_gl.abi.callbacks import native_delegate
from tflite_gl.abi.subgraph import Subgraph
from tflite_gl.errors import DelegateError
from tflite_gl.kernels.logical.tensor import Array

Constants = Mapping[tuple[int, int], Array]
"""The bytes of each constant tensor, keyed by (subgraph index, tensor index)."""


class WeightBinder:
    """A delegate that points constant tensors at arrays outside the model.

    It must come first in `experimental_delegates`. The interpreter keeps the arrays alive.
    """

    def __init__(self, constants: Constants) -> None:
        self._constants, self._native = constants, native_delegate(self)
        self.has_bound = False

    def _get_native_delegate_pointer(self) -> int:
        return self._native

    def open_subgraph(self, native: Subgraph) -> "WeightBinder":
        # The runtime does not offer every subgraph to a delegate, so all are bound with the first.
        if native.is_first:
            with native.all_subgraphs() as members:
                contexts = [structs.Context.from_address(member.address) for member in members]
                for (number, index), data in self._constants.items():
                    _bind(contexts[number].tensors[index], data)
            self.has_bound = True
        return self

    def claim(self) -> tuple[int, ...]:
        return ()

    def open_partition(self, subgraph: object, nodes: object, outputs: object) -> NoReturn:
        raise AssertionError("no node was claimed")


def _bind(tensor: structs.Tensor, data: Array) -> None:
    """Makes a tensor a constant with this data, unless the model gave it data of its own."""
    if tensor.allocation_type == structs.ARENA_ALLOCATION:
        if data.nbytes < tensor.bytes:
            raise DelegateError("a tensor's data is smaller than its shape")
        tensor.allocation_type, tensor.data = structs.READ_ONLY_ALLOCATION, data.ctypes.data
