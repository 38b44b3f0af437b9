"""Defines the base class of all kernels."""

from abc import ABC, abstractmethod
from typing import ClassVar, Generic, TypeVar

from tflite_gl.kernels.codegen.dispatch import Dispatch
from tflite_gl.kernels.codegen.launch import Destination
from tflite_gl.kernels.logical.operations import Operation
from tflite_gl.kernels.target import Target

Computed = TypeVar("Computed", bound=Operation)


class Kernel(ABC, Generic[Computed]):
    """One way to compute a logical operation."""

    name: ClassVar[str]
    computes: ClassVar[type[Operation]]
    tunables: ClassVar[tuple[str, ...]] = ("group_size",)
    """The fields of `Tuning` that the kernel reads, and that may differ from layer to layer."""

    def applies(self, operation: Computed, target: Target) -> bool:
        """Returns whether this kernel can compute the operation correctly."""
        return True

    def pays(self, operation: Computed, target: Target) -> bool:
        """Returns whether this kernel is expected to be faster than those after it in `KERNELS`.

        This decides the choice only if the tuning names no kernel.
        """
        return True

    @abstractmethod
    def lower(self, operation: Computed, destination: Destination) -> list[Dispatch]: ...
