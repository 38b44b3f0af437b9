"""A result that a float can hold comes out exactly, so that a FLOOR or CAST after it is right."""

import numpy as np
import pytest

from kit.data import values
from kit.models import VALID, Graph, T, const, result, single
from support.cases.registry import stand_in
from support.rough import rough_gpu
from support.running import check, delegated, reference, run

pytestmark = pytest.mark.usefixtures("any_gpu")
WHOLE = np.arange(1, 257, dtype=np.float32)


def computed(op, *inputs, **options):
    graph = single(op, *(np.ascontiguousarray(x) for x in inputs), **options)
    return run(delegated(graph), graph.feeds)[0]


def any_floats(count=20_000, seed=0):
    """Returns random positive floats, of every normal exponent."""
    return values((count,), "int32", 0x00800000, 0x7F7FFFFF, seed).view(np.float32)


def assert_rounded(actual, exact, share_of_misses):
    """Asserts that results are within one ULP of the exact ones, and nearly always the nearest."""
    expected = exact.astype(np.float32)
    misses = np.abs(actual.view(np.int32).astype(np.int64) - expected.view(np.int32))
    assert misses.max() <= 1
    assert misses.mean() <= share_of_misses


def test_the_rough_mode_is_rough():
    graph = single("SOFTMAX", values((50, 7)), beta=1.0)
    with rough_gpu():
        (rough,) = run(delegated(graph), graph.feeds)
    (expected,) = run(reference(graph), graph.feeds)
    assert 2.5e-7 < np.abs(rough / expected - 1).max() < 3e-6


def test_whole_quotients():
    divisors, quotients = np.meshgrid(WHOLE, WHOLE)
    np.testing.assert_array_equal(computed("DIV", divisors * quotients, divisors), quotients)


def test_every_quotient_is_correctly_rounded():
    a, b = any_floats(), -any_floats(seed=1)
    exact = a.astype(float) / b
    normal = (np.abs(exact) > 2e-38) & (np.abs(exact) < 3e38)
    assert_rounded(computed("DIV", a[normal], b[normal]), exact[normal], 0)


def test_roots_are_the_cpus_to_the_bit():
    x = np.concatenate([WHOLE**2, any_floats(), np.nextafter(np.float32([1, 2, 4]), 0, dtype="f")])
    np.testing.assert_array_equal(computed("SQRT", x), np.sqrt(x))
    np.testing.assert_array_equal(computed("RSQRT", x), np.float32(1) / np.sqrt(x))


def test_powers_that_a_float_can_hold():
    bases, exponents = np.meshgrid(np.arange(-300, 301) / 4, np.arange(-126.0, 128))
    with np.errstate(all="ignore"):
        exact = bases**exponents
        held = (exact.astype(np.float32) == exact) & (np.abs(exact) > 2e-38)
    actual = computed("POW", np.float32(bases[held]), np.float32(exponents[held]))
    assert held.sum() > 3000
    np.testing.assert_array_equal(actual, exact[held])


def test_whole_roots_by_pow_and_cbrt():
    for degree in (2, 3):
        powers, exponent = WHOLE**degree, np.float32([1 / degree])
        assert_rounded(computed("POW", powers, exponent), powers.astype(float) ** exponent, 0.02)
    np.testing.assert_array_equal(computed("POW", WHOLE**2, np.float32([1.5])), WHOLE**3)
    with stand_in("STABLEHLO_CBRT"):
        np.testing.assert_array_equal(computed("STABLEHLO_CBRT", -(WHOLE**3), custom=b""), -WHOLE)


def test_exp_log_and_pow_are_nearly_always_the_nearest_float():
    x = values((20_000,), low=-87, high=88)
    assert_rounded(computed("EXP", x), np.exp(x.astype(float)), 0.005)
    near_one = np.float32(1 + np.arange(-3000, 3000) * 2.0**-23)
    for bases in (any_floats(), values((20_000,), low=0.5), near_one[near_one != 1]):
        logs = np.log(bases.astype(float))
        assert_rounded(computed("LOG", bases), logs, 0.005)
        exponents = np.float32(x[: len(logs)] / logs)
        assert_rounded(computed("POW", bases, exponents), np.exp(exponents * logs), 0.03)


@pytest.mark.parametrize("base", [2, 3, 10])
def test_digits_counted_by_logarithms(base):
    graph, powers = Graph(), np.float32(float(base) ** np.arange(30))
    ratio = graph.op("DIV", graph.op("LOG", powers), const(np.log(base), np.float32))
    graph.op("CAST", graph.op("FLOOR", ratio), out=result("int32"))
    check(graph)


@pytest.mark.parametrize("count", [3, 7, 41, 47])
def test_the_mean_of_equal_values(count):
    x = np.tile(WHOLE, (1, count, 1, 1))
    window = {"filterHeight": count, "filterWidth": 1, "strideH": 1, "strideW": 1, "padding": VALID}
    graph, x = Graph(), T(x)
    graph.outputs = [graph.op(op, x, **window) for op in ("AVERAGE_POOL_2D", "L2_POOL_2D")]
    graph.outputs.append(graph.op("MEAN", x, [1]))
    for mean in run(delegated(graph), graph.feeds):
        np.testing.assert_array_equal(mean.reshape(-1), WHOLE)


@pytest.mark.parametrize(
    ("op", "x", "expected"),
    [
        ("LOGISTIC", [0, 20, 100, -200], [0.5, 1, 1, 0]),
        ("TANH", [0, 10, -100], [0, 1, -1]),
        ("HARD_SWISH", [*WHOLE[2:], 1.5, -3], [*WHOLE[2:], 1.125, 0]),
        ("GELU", [0, 7, 41], [0, 7, 41]),
        ("ELU", [0, -50], [0, -1]),
        ("EXP", [0], [1]),
        ("LOG", [1], [0]),
        ("COS", [0, np.pi], [1, -1]),
        ("SIN", [0, np.pi / 2], [0, 1]),
        ("L2_NORMALIZATION", WHOLE[:, None], np.ones((256, 1))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_whole_results_of_other_functions(op, x, expected):
    np.testing.assert_array_equal(computed(op, np.float32(x)), expected)


@pytest.mark.parametrize("op", ["SIN", "COS"])
def test_waves_at_any_distance_from_zero(op):
    x = np.concatenate([any_floats(), -any_floats(seed=1), values((9000,), low=-2e7, high=2e7)])
    np.testing.assert_allclose(computed(op, x), getattr(np, op.lower())(x.astype(float)), 4e-7)


def test_int64_is_rounded_to_a_float_once():
    ties = [2**40 + 2**16, 2**40 + 2**16 + 1, 2**40 + 3 * 2**16, -(2**63), 2**63 - 1, 0, -1]
    x = np.concatenate([np.int64(ties), values((640,), "int64") >> np.arange(640) % 64])
    np.testing.assert_array_equal(computed("CAST", x, out=result()), x.astype(np.float32))
