"""Tells whether the stock interpreter's default back end clearly disagrees with the GPU.

The GPU can match the reference kernels and still give another answer than the one that the user
gets today, which comes from XNNPACK.
"""

from collections.abc import Mapping

import numpy as np

from tflite_gl.checking.comparison import Expectation
from tflite_gl.kernels.logical.tensor import Array

# A difference is clear above this share of the output's largest value. The back ends round
# quantized layers differently, so they drift much further apart on a quantized model.
_CLEAR_SHARE, _CLEAR_SHARE_IF_QUANTIZED = 0.01, 0.25
# On whole int8 models, correct back ends have been seen to differ by up to 23 steps.
_ROUNDING_STEPS = 32


def differs_clearly(
    actual: Array,
    default: Array,
    quantization: tuple[float, int],
    usual_share: float,
    *,
    is_model_quantized: bool,
) -> bool:
    """Returns whether two results for one output differ by more than rounding explains.

    `quantization` is the output's scale and zero point or, for a float output, those of the tensor
    from which it was dequantized. `usual_share` is the GPU's normal error tolerance, as a fraction
    of the output's largest magnitude.
    """
    scale, zero_point = quantization
    share = _CLEAR_SHARE_IF_QUANTIZED if is_model_quantized else _CLEAR_SHARE
    if actual.shape != default.shape:
        return True
    if default.dtype.kind not in "fc":
        if not scale:
            # The distance between two indices means nothing, so count the entries that differ.
            return bool(np.count_nonzero(actual != default) > share * default.size)
        actual, default = ((each.astype(float) - zero_point) * scale for each in (actual, default))
    comparison = Expectation([default], (0, 0), usual_share + share, None).compare(actual)
    return comparison.fails and comparison.error > _ROUNDING_STEPS * scale


def describe_differences(output: str, differences: Mapping[str, float]) -> str:
    """Returns a clause that says how far the GPU's result is from each back end's."""
    *others, last = (
        f"from {name} " + (f"by {error:.3g}" if np.isfinite(error) else "in its NaNs or its shape")
        for name, error in differences.items()
    )
    listing = f"{', '.join(others)} and {last}" if others else last
    return f"the GPU's {output!r} differs {listing}"
