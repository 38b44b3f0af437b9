"""Decides how far a GPU result may be from the CPU's, and whether that check is conclusive."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tflite_gl.kernels.logical.tensor import Array

# If the allowed error exceeds this share of the largest value, nearly any answer would pass. The
# share is lower for floats, which often mix magnitudes, as a detector's boxes and scores do.
_LOOSE_FOR_FLOATS, _LOOSE_FOR_INTEGERS = 0.05, 0.25
_FLOAT16_SHARE = 4e-3
# A masked entry lies below this, and this many times as far from zero as any other value.
_MASKED, _GAP_BEFORE_MASKED = -5e3, 50


def masked_entries(values: Array) -> Array:
    """Returns a bool array that marks masked entries, such as an attention mask produces.

    A masked entry is one to which a value such as -1e4, -1e9 or finfo.min has been added.
    """
    if values.dtype.kind != "f":
        return np.zeros(values.shape, bool)
    is_low = np.isfinite(values) & (values < _MASKED)
    others = float(np.abs(values[np.isfinite(values) & ~is_low]).max(initial=0))
    return np.asarray(is_low & (_widened(values) < -_GAP_BEFORE_MASKED * others))


def largest_error(actual: Array, expected: Array) -> float:
    """Returns the largest absolute difference, or inf if shapes, NaNs or infinities differ."""
    if actual.shape != expected.shape:
        return np.inf
    differs = (actual != expected) & ((actual == actual) | (expected == expected))
    if actual.dtype.kind not in "biufc":
        return np.inf if differs.any() else 0.0
    with np.errstate(all="ignore"):
        gaps = np.abs(_widened(actual[differs]) - _widened(expected[differs]))
    if actual.dtype.kind in "iu":
        gaps = np.maximum(gaps, 1)  # 64-bit integers can differ by less than a double resolves
    return float(np.nan_to_num(gaps, nan=np.inf, posinf=np.inf).max(initial=0))


def _widened(values: Array) -> Array:
    return values.astype(np.result_type(values.dtype, np.float64))


@dataclass(frozen=True)
class Comparison:
    """The result of comparing one of the GPU's tensors with the CPU's."""

    error: float
    allowed: float
    doubt: str | None
    """The reason why the check is inconclusive, even if the error is within what is allowed."""

    @property
    def fails(self) -> bool:
        return self.error > self.allowed


class Expectation:
    """The CPU back ends' results for one tensor, and the GPU's error tolerance derived from them.

    The first result is the reference. `share` is the default tolerance, as a fraction of the
    tensor's largest magnitude. `asked` is the user's `--tolerance`, which overrides it.
    """

    def __init__(
        self,
        on_cpu: Sequence[Array],
        quantization: tuple[float, int],
        share: float,
        asked: float | None,
    ) -> None:
        self._expected = expected = on_cpu[0]
        self._usual = self._allowed = 0.0
        self.is_loose = self._is_all_nan = False
        self._masked = masked_entries(expected)
        share = max(share, _FLOAT16_SHARE) if expected.dtype == np.float16 else share
        self._masked_share = share if asked is None else asked
        if expected.dtype.kind not in "biufc":
            return
        self._is_all_nan = bool(expected.size and (expected != expected).all())
        finite = _widened(expected[np.isfinite(expected) & ~self._masked])
        largest = float(np.abs(finite).max(initial=1e-3))
        if asked is not None:
            self._usual = self._allowed = asked * largest
            return
        scale, zero_point = quantization
        is_float = expected.dtype.kind in "fc"
        self._usual = share * largest if is_float else float(scale > 0)
        spreads = [2 * self._error_of(other) for other in on_cpu[1:]]
        self._allowed = max([self._usual, *filter(np.isfinite, spreads)])
        reach = float(np.abs(finite - zero_point).max(initial=0))
        loose = reach * (_LOOSE_FOR_FLOATS if is_float else _LOOSE_FOR_INTEGERS)
        self.is_loose = self._is_all_nan or self._allowed > max(self._usual, loose)

    def _error_of(self, actual: Array) -> float:
        """Returns the largest error, ignoring masked entries whose relative error is small."""
        expected = self._expected
        if self._masked.any() and actual.shape == expected.shape:
            is_near = np.isclose(_widened(actual), expected, rtol=self._masked_share, atol=0)
            actual = np.where(self._masked & is_near, expected, actual)
        return largest_error(actual, expected)

    def compare(self, actual: Array) -> Comparison:
        error = self._error_of(actual)
        if self._is_all_nan and not error:
            return Comparison(error, self._allowed, "it is all NaN on the CPU too")
        if not self.is_loose or error > self._allowed:
            return Comparison(error, self._allowed, None)
        # A result this close to the reference needs none of the room that the other back ends make.
        if error <= self._usual:
            return Comparison(error, self._usual, None)
        doubt = "the CPU's back ends disagree so much that nearly any answer would pass"
        return Comparison(error, self._allowed, doubt)
