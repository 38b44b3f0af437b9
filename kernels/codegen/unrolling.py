"""Chooses how far to unroll a loop whose time goes into waiting for memory.

An unrolled loop has two inner loops: one fetches for each trip, and the next computes. Each trip of
both lies behind its own test for the end. Without those branches, AMD's LLVM moves each fetch next
to its use to save registers, and the waits come back.
"""

from tflite_gl.kernels.logical.expression import Expression, Read, terms
from tflite_gl.kernels.logical.tensor import ceil_div
from tflite_gl.kernels.target import Target

# More copies of a loop's body take too long to compile.
_MAX_UNROLL = 8


def fetch_count(root: Expression) -> int:
    """Returns how many reads of tensors an expression makes. A scalar is a uniform, and is free."""
    return sum(isinstance(term, Read) and not term.is_scalar for term in terms(root))


def unroll_factor(target: Target, trip_count: int, fetches_per_trip: int) -> int:
    """Returns how many trips should start their fetches together, and so share one wait."""
    most = max(target.family.texels_in_flight // max(fetches_per_trip, 1), 1)
    most = min(most, _MAX_UNROLL)
    return ceil_div(trip_count, ceil_div(trip_count, most))
