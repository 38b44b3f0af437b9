"""The bounds that interval analysis proves hold for any input."""

import random

import numpy as np

from tflite_gl.graph.movement import cut_axis
from tflite_gl.graph.ranges import range_of
from tflite_gl.graph.value import GraphBuilder
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.kernels.logical.tensor import FLOAT32, INT32
from tflite_gl.numerics.casts import cast
from tflite_gl.numerics.floats import larger, smaller

INPUTS = np.float32([*np.arange(-12, 12, 0.25), np.nan, np.inf, -np.inf, 3e38, -3e9, 2**31])


def random_indices(x, seed):
    """Builds int32 values from clamps, selections and arithmetic."""
    rng = random.Random(seed)

    def number():
        return rng.randint(-6, 6)

    def guarded(v):
        tested = rng.choice([v, v, v, cut_axis(v, 0, range(v.size)[::-1]), v + 1])
        low = rng.choice([tested >= number(), tested > number()])
        return (low & rng.choice([tested < number(), tested <= number()])).choose(v, number())

    steps = [
        guarded,
        lambda v: v.clip(*sorted([number(), number()])),
        lambda v: smaller(larger(v, number()), number()),
        lambda v: larger(v.builder.constant(number(), v.dtype), v),
        lambda v: (v < number()).choose(v + number(), v),
        lambda v: v * rng.choice([number(), 2**30]) - v,
        lambda v: v.apply(Function.FLOOR) if v.dtype == FLOAT32 else v.astype(FLOAT32),
        lambda v: cast(v, INT32),
    ]
    for step in rng.choices(steps, k=rng.randint(1, 5)):
        x = step(x)
    return cast(x, INT32)


def test_no_value_leaves_its_proved_range():
    proved = 0
    for seed in range(400):
        builder = GraphBuilder(capacity=2**20)
        low, high = range_of(random_indices(builder.placeholder(INPUTS.shape, FLOAT32), seed))
        folded = random_indices(builder.constant(INPUTS), seed).data
        assert low <= folded.min() <= folded.max() <= high, f"seed {seed}"
        proved += high - low < 1000
    assert proved > 100
