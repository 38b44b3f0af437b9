"""Chooses the unroll factor of a loop that is limited by memory latency.

An unrolled loop has two inner loops: the first fetches the operands of several iterations, and the
second computes them. In both, each iteration has its own end-of-loop test. Without those branches,
AMD's LLVM moves each fetch next to its use to save registers, so the fetches no longer overlap.
"""

from tflite_gl.kernels.logical.expression import Expression, Read, terms
from tflite_gl.kernels.logical.tensor import ceil_div
from tflite_gl.kernels.target import Target

# More copies of a loop's body take too long to compile.
_MAX_UNROLL = 8


def fetch_count(root: Expression) -> int:
    """Returns how many tensor reads an expression makes, not counting scalars (uniforms)."""
    return sum(isinstance(term, Read) and not term.is_scalar for term in terms(root))


def unroll_factor(target: Target, trip_count: int, fetches_per_trip: int) -> int:
    """Returns how many loop iterations should issue their fetches together, to overlap latency."""
    most = max(target.family.texels_in_flight // max(fetches_per_trip, 1), 1)
    most = min(most, _MAX_UNROLL)
    return ceil_div(trip_count, ceil_div(trip_count, most))
