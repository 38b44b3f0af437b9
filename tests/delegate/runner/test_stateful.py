"""Tests `stateful_runner` against stock signature runners, whose state is fed back by hand."""

import gc

import numpy as np
import pytest

from kit.data import values
from kit.models import Graph, T, const, result
from support.decoders import signed
from support.gl import spy
from support.running import assert_close, delegated, plans, reference
from tflite_gl import GLDelegate

CACHE = (1, 600, 2, 8)
TABLE = values((10, 16), seed=3)


def attending(length):
    """Builds a model that writes its tokens' vectors into a cache, and sums the cache."""
    tokens, at, cache = T(np.zeros(length, np.int32)), T(np.int32(0)), T(values(CACHE))
    graph = Graph(given_inputs=[tokens, at, cache])
    rows = graph.op("RESHAPE", graph.op("GATHER", const(TABLE), tokens), [1, length, 2, 8])
    starts = graph.op("PACK", 0, at, 0, 0, valuesCount=4, out=result("int32", shape=(4,)))
    new = graph.op("DYNAMIC_UPDATE_SLICE", cache, rows, starts, out=result(shape=CACHE))
    graph.outputs = [new] if length > 1 else [new, graph.op("SUM", graph.op("TANH", new), [1])]
    return graph


DECODER = signed(
    [attending(3), attending(1)],
    {
        "prefill": (["tokens", "at", "cache"], ["cache"]),
        "decode": (["tokens", "at", "cache"], ["cache", "sum"]),
    },
)
STEPS = [("prefill", [1, 2, 3], 0), ("decode", [7], 3), ("decode", [4], 4), ("decode", [9], 1)]


def decoder(new_delegate=GLDelegate, **options):
    delegate = new_delegate(**options)
    interpreter = delegated(DECODER, delegate)
    return delegate, interpreter, delegate.stateful_runner(interpreter)


def stock(interpreter, signature, **inputs):
    return interpreter.get_signature_runner(signature)(**inputs)


def assert_decodes(runner, cache):
    theirs = reference(DECODER)
    for signature, tokens, at in STEPS:
        inputs = {"tokens": np.int32(tokens), "at": np.array(at, np.int32)}
        expected, actual = (
            stock(theirs, signature, cache=cache, **inputs),
            runner.run(signature, **inputs),
        )
        cache = expected.pop("cache")
        assert list(actual) == list(expected)
        assert_close(list(actual.values()), list(expected.values()))
    assert_close([runner.read("cache")], [cache])


@pytest.mark.parametrize("exclude", ["", "GATHER", "TANH", "SUM", "DYNAMIC_UPDATE_SLICE"])
def test_signatures_share_state_that_starts_at_zero(new_delegate, exclude):
    _, _, runner = decoder(new_delegate, exclude=exclude)
    assert_decodes(runner, np.zeros(CACHE, np.float32))
    runner.write("cache", values(CACHE))
    assert_decodes(runner, values(CACHE))
    runner.reset()
    assert not runner.read("cache").any()


def test_a_run_moves_no_state():
    delegate, _, runner = decoder(strict=True)
    runner.run("decode", tokens=[1], at=0)
    plan = plans(delegate)[1]
    assert plan.waits == 1
    assert plan.bytes_up + plan.bytes_down < 512


def test_stock_runners_and_other_runners_keep_to_their_own_state(new_delegate):
    delegate, interpreter, runner = decoder(new_delegate, strict=True)
    runner.write("cache", values(CACHE))
    other = delegate.stateful_runner(interpreter)
    elsewhere = delegate.stateful_runner(delegated(DECODER, delegate))
    for each in (other, elsewhere):
        assert_decodes(each, np.zeros(CACHE, np.float32))
    del other, each
    gc.collect()
    inputs = {"tokens": np.int32([5]), "at": np.array(2, np.int32), "cache": values(CACHE, seed=8)}
    ours, theirs = (stock(i, "decode", **inputs) for i in (interpreter, reference(DECODER)))
    assert_close(list(ours.values()), list(theirs.values()))
    interpreter.allocate_tensors()
    assert_decodes(runner, values(CACHE))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r: r.run(tokens=[1], at=0), "name one of the signatures: .*'prefill'"),
        (lambda r: r.run("encode"), "no signature 'encode'"),
        (lambda r: r.run("decode", tokens=[1]), "missing: 'at'"),
        (lambda r: r.run("decode", tokens=[1], at=0, mask=1), "no input 'mask'"),
        (lambda r: r.run("decode", tokens=[1], at=0, cache=0), "'cache' is state"),
        (lambda r: r.run("decode", tokens=[1, 2], at=0), r"shape \[1\], not \[2\]"),
        (lambda r: r.run("decode", tokens=[1.5], at=0), "int32, not float64"),
        (lambda r: r.run("decode", tokens=[2**40], at=0), "int32, not int64"),
        (lambda r: r.run("decode", tokens=np.int64([1]), at=0), "int32, not int64"),
        (lambda r: r.read("sum"), "no state 'sum'"),
        (lambda r: r.write("cache", np.zeros(CACHE)), "float32, not float64"),
        (lambda r: r.write("cache", values((3,))), r"shape \[1, 600, 2, 8\], not \[3\]"),
    ],
)
def test_a_wrong_call_changes_nothing(new_delegate, call, message):
    _, _, runner = decoder(new_delegate)
    runner.write("cache", values(CACHE))
    with pytest.raises(ValueError, match=message):
        call(runner)
    np.testing.assert_array_equal(runner.read("cache"), values(CACHE))


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"past": "cache"}, "no input 'past'"),
        ({"cache": "future"}, "no output 'future'"),
        ({"at": "sum"}, "differ in type"),
        ({"tokens": "sum"}, "one shape in all signatures"),
    ],
)
def test_wrong_pairs(new_delegate, state, message):
    delegate, interpreter, _ = decoder(new_delegate)
    with pytest.raises(ValueError, match=message):
        delegate.stateful_runner(interpreter, state)


def test_an_interpreter_of_another_delegate():
    delegate, own, _ = decoder()
    for interpreter in (delegated(DECODER), reference(DECODER)):
        with pytest.raises(ValueError, match="not made with this delegate"):
            delegate.stateful_runner(interpreter)
    delegate.stateful_runner(own)


@pytest.mark.parametrize("exclude", ["", "SUM"])
def test_state_that_would_change_its_shape(new_delegate, exclude):
    delegate, interpreter, _ = decoder(new_delegate, exclude=exclude)
    with pytest.raises(RuntimeError, match=r"\[1, 600, 2, 8\] cannot become \[1, 2, 8\]"):
        delegate.stateful_runner(interpreter, {"cache": "sum"}).run("decode", tokens=[1], at=0)


def test_a_failed_run_asks_for_a_reset(new_delegate):
    _, _, runner = decoder(new_delegate)
    with pytest.raises(RuntimeError, match=r"(?s)out of bounds.*needs a reset"):
        runner.run("decode", tokens=[10], at=0)
    for call in (lambda: runner.run("decode", tokens=[1], at=0), lambda: runner.read("cache")):
        with pytest.raises(RuntimeError, match=r"call reset\(\)"):
            call()
    runner.reset()
    assert_decodes(runner, np.zeros(CACHE, np.float32))


def streaming(dtype="float32", scale=None, zero=0):
    """Builds a model with no signature, whose two states delay its input by two frames."""

    def named(name, data=None):
        return T(data, scale, zero, dtype=dtype, shape=(2, 5), name=name)

    frame, last, older = (named(name, values((2, 5), dtype)) for name in ("frame", "last", "older"))
    graph = Graph(given_inputs=[frame, last, older])
    moves = {"delayed": older, "next_older": last, "next_last": frame}
    graph.outputs = [graph.op("RESHAPE", x, [2, 5], out=named(name)) for name, x in moves.items()]
    return graph


@pytest.mark.parametrize(
    ("dtype", "scale", "zero"),
    [("float32", None, 0), ("int8", 0.5, -7), ("int64", None, 0), ("bool", None, 0)],
)
def test_a_model_without_signatures_goes_by_its_tensors_names(delegate, dtype, scale, zero):
    interpreter = delegated(streaming(dtype, scale, zero), delegate)
    with pytest.raises(ValueError, match="pass state="):
        delegate.stateful_runner(interpreter)
    runner = delegate.stateful_runner(interpreter, {"last": "next_last", "older": "next_older"})
    frames = [values((2, 5), dtype, seed=n) for n in range(4)]
    silence = np.full((2, 5), zero, dtype)
    delayed = [runner.run(frame=frame)["delayed"] for frame in frames]
    assert_close(delayed, [silence, silence, *frames[:2]], tolerance=0)
    assert_close([runner.read("older"), runner.read("last")], frames[2:], tolerance=0)


def test_state_that_a_later_partition_reads_is_not_changed_too_soon(new_delegate):
    x, total = T(values((1, 4)), signature=(1, -1)), T(values((1, 1)))
    graph = Graph(given_inputs=[x, total])
    new = graph.op("ADD", total, graph.op("SUM", x, [1], keepDims=True), out=result(shape=(1, 1)))
    graph.outputs = [new, graph.op("ADD", graph.op("NEG", new, out=result(shape=(1, 1))), total)]
    content = signed([graph], {"main": (["x", "total"], ["total", "change"])})
    delegate = new_delegate(exclude="NEG")
    runner = delegate.stateful_runner(delegated(content, delegate))
    for size in (4, 7, 4):
        assert runner.run(x=np.ones((1, size), np.float32))["change"] == -size
    assert runner.read("total") == 15


@pytest.mark.parametrize("exclude", ["", "ADD"])
def test_a_returned_array_is_not_the_state(new_delegate, exclude):
    x, total = T(values((1,))), T(values((1,)))
    graph = Graph(given_inputs=[x, total])
    graph.outputs = [graph.op("ADD", total, x, out=result(shape=(1,)))] * 3
    content = signed([graph], {"main": (["x", "total"], ["total", "y", "z"])})
    runner = (delegate := new_delegate(exclude=exclude)).stateful_runner(
        delegated(content, delegate)
    )
    for expected in (1, 2, 3):
        outputs = runner.run(x=[1])
        outputs["y"] *= 100
        assert (outputs["y"], outputs["z"]) == (100 * expected, expected)


def test_runners_that_differ_in_argmax_share_state_that_never_leaves_the_gpu(monkeypatch):
    _, _, plain = decoder(strict=True)
    greedy, theirs = plain.returning(argmax=["sum"]), decoder()[2]
    expected = [theirs.run("decode", tokens=[at], at=at)["sum"] for at in range(4)]
    calls = spy(monkeypatch, "MapBufferRange")
    for at, runner in enumerate([plain, greedy, plain, greedy]):
        wanted = expected[at] if runner is plain else expected[at].argmax(-1).astype(np.int32)
        assert_close([runner.run("decode", tokens=[at], at=at)["sum"]], [wanted])
    assert max(arguments[2] for _, arguments in calls) < 512
