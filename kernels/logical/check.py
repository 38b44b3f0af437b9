"""A run-time check that a kernel makes beside its own work."""

from typing import NamedTuple

from tflite_gl.kernels.logical.expression import Expression
from tflite_gl.kernels.logical.tensor import Tensor


class Check(NamedTuple):
    """Sets `flag` to 1 if `condition` holds for any of `size` elements, and otherwise leaves it."""

    condition: Expression
    size: int
    flag: Tensor
