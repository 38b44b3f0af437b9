import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tflite_gl.kernels.logical.views import permuted, strided, strides_of


@st.composite
def views_of(draw, size):
    """Draws a transposed, stepped and broadcast slice of some shape of the given size."""
    shape = []
    for _ in range(2):
        shape.append(draw(st.sampled_from([n for n in range(1, size + 1) if size % n == 0])))
        size //= shape[-1]
    shape.append(size)
    ranges = [range(draw(st.integers(0, n - 1)), n, draw(st.integers(1, 2))) for n in shape]
    axes = [(len(r), r.step * stride) for r, stride in zip(ranges, strides_of(shape), strict=True)]
    axes = draw(st.permutations([*axes, (draw(st.integers(1, 3)), 0)]))
    offset = sum(r.start * stride for r, stride in zip(ranges, strides_of(shape), strict=True))
    return strided(*zip(*axes, strict=True), offset)


@settings(max_examples=400)
@given(st.data())
def test_a_composed_view_selects_the_same_elements(data):
    inner = data.draw(views_of(72))
    outer, elements = data.draw(views_of(inner.size)), np.arange(72)
    if joined := outer.then(inner):
        assert np.array_equal(joined.apply(elements, 0), outer.apply(inner.apply(elements, 0), 0))


def test_a_transpose_and_its_inverse_cancel():
    shape = (2, 3, 5)
    both = permuted((5, 2, 3), (1, 2, 0)).then(permuted(shape, (2, 0, 1)))
    assert both.is_identity(math.prod(shape))
