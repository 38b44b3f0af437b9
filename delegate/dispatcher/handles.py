"""Resolves a subgraph's handles to resource variables."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tflite_gl.errors import UnsupportedError
from tflite_gl.kernels.logical.tensor import Tensor


@dataclass(frozen=True)
class Handles:
    """A subgraph's variable handles. Both mappings are keyed by the handle's tensor index."""

    variables: Mapping[int, Tensor] = field(default_factory=dict)
    refusals: Mapping[int, str] = field(default_factory=dict)
    """For each handle that is not in `variables`, the reason why it stays on the CPU."""

    def variable(self, handle: int) -> Tensor:
        if handle not in self.variables:
            unknown = "its handle does not come from a VAR_HANDLE"
            raise UnsupportedError(self.refusals.get(handle, unknown))
        return self.variables[handle]
