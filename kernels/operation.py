"""What every operation offers."""

from abc import ABC, abstractmethod

from tflite_gl.kernels.codegen.dispatch import Dispatch, Site
from tflite_gl.kernels.logical.tensor import FLOAT32, INT32, Array, DType, Tensor


class Operation(ABC):
    """A computation with one result. Its inputs and its result are never empty."""

    @property
    @abstractmethod
    def inputs(self) -> list[Tensor]: ...

    @abstractmethod
    def result(self) -> Tensor:
        """A new tensor of the result's shape and type."""

    @abstractmethod
    def lower(self, site: Site) -> list[Dispatch]: ...

    def fold(self) -> Array | None:
        """The result's elements, given constant inputs. None leaves the work to the shader."""
        return None


def accumulator(dtype: DType) -> DType:
    """The type in which sums of this type are kept."""
    if dtype.itemsize >= 4:
        return dtype
    return FLOAT32 if dtype.kind == "f" else INT32
