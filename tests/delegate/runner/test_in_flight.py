"""Tests `submit`, with several runs in flight."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from kit.data import values
from kit.models import Graph, T, const, result
from support.families import forced_family
from support.gl import device, spy
from support.processes import python
from support.runners import chain, runner_of
from support.running import delegated
from tflite_gl import GLDelegate
from tflite_gl.gl import enums
from tflite_gl.runner.pipeline import MAX_IN_FLIGHT

SHAPE = (40, 30, 6)


@pytest.mark.parametrize("family", ["software", "NVIDIA", "Mali"])
@pytest.mark.parametrize("exclude", ["", "ABS", "SQRT", "NEG"])
def test_each_run_has_its_own_result_though_the_array_is_reused(new_delegate, exclude, family):
    with forced_family(family):
        runner = runner_of(chain(SHAPE, "ABS", "SQRT", "NEG"), new_delegate(exclude=exclude))
    array, futures = np.empty(SHAPE, np.float32), []
    for number in range(20):
        array[:] = -(number**2)
        futures.append(runner.submit(x=array))
    for number, future in enumerate(futures):
        np.testing.assert_allclose(future.result()["y"], np.full(SHAPE, -number), rtol=1e-6)


def test_from_many_threads(delegate):
    runner = runner_of(chain(SHAPE, "NEG"), delegate)

    def work(seed):
        x = values(SHAPE, seed=seed)
        return np.array_equal(
            (runner.submit(x=x).result() if seed % 3 else runner.run(x=x))["y"], -x
        )

    with ThreadPoolExecutor(12) as threads:
        assert all(threads.map(work, range(100)))


def test_runs_take_effect_in_order(delegate):
    x, total = (T(np.float32([0]), name=name) for name in ("x", "total"))
    graph = Graph(given_inputs=[x, total])
    graph.op("ADD", graph.op("MUL", total, const(np.float32([10]))), x, out=result(name="next"))
    runner = delegate.stateful_runner(delegated(graph, delegate), {"total": "next"})
    for digit in range(1, 7):
        last = runner.submit(x=[digit])
    assert runner.read("total") == 123456
    assert last.result() == {}


def test_an_error_arrives_through_its_future_and_affects_no_other_run(delegate):
    index = T(np.int32([0]), name="index")
    graph = Graph(given_inputs=[index])
    graph.op("GATHER", const(np.float32([5, 6, 7])), index, out=result(name="y"))
    runner = runner_of(graph, delegate)
    first, wrong, last = (runner.submit(index=[n]) for n in (1, 9, 2))
    assert "out of bounds" in str(wrong.exception())
    assert (first.result()["y"], last.result()["y"]) == (6, 7)


@pytest.fixture
def held_fences(monkeypatch):
    """Holds back every fence until an event is set, and counts the fences with a semaphore."""
    gl, release, made = device().gl, threading.Event(), threading.Semaphore(0)
    wait, make = gl.ClientWaitSync, gl.FenceSync

    def waiting(*given):
        return wait(*given) if release.wait(0.001) else enums.TIMEOUT_EXPIRED

    monkeypatch.setattr(gl, "ClientWaitSync", waiting)
    monkeypatch.setattr(gl, "FenceSync", lambda *given: made.release() or make(*given))
    yield release, made
    release.set()


def test_runs_overlap_up_to_a_bound(held_fences):
    (release, made), x = held_fences, values(SHAPE)
    runner = runner_of(chain(SHAPE, "NEG"))
    futures = [runner.submit(x=x) for _ in range(MAX_IN_FLIGHT)]
    assert all(made.acquire(timeout=60) for _ in futures)
    assert not any(future.done() for future in futures)
    with ThreadPoolExecutor(1) as thread:
        one_more = thread.submit(runner.submit, x=x)
        assert not made.acquire(timeout=0.1)
        assert not one_more.done()
        release.set()
        np.testing.assert_array_equal(one_more.result().result()["y"], -x)


@pytest.mark.parametrize("family", ["Intel", "Mali"])
def test_frames_overlap_too(held_fences, family, monkeypatch):
    """Mali's family checks that each dispatch ended, which must not wait for earlier runs."""
    (release, made), calls = held_fences, spy(monkeypatch, "MapBufferRange")
    with forced_family(family):
        delegate = GLDelegate(strict=True)
    runner = runner_of(chain((6, 8, 3), "NEG"), delegate)
    frames = [delegate.frame(np.full((9, 9), n, np.uint8), "gray") for n in range(4)]
    futures = [runner.submit(x=frame.to_tensor((8, 6))) for frame in frames]
    assert all(made.acquire(timeout=60) for _ in futures)
    assert not any(arguments[3] & enums.MAP_READ_BIT for _, arguments in calls)
    release.set()
    assert [round(future.result()["y"].max()) for future in futures] == [0, -1, -2, -3]
    assert not made.acquire(blocking=False), "a frame's conversion needs no fence of its own"


def test_a_conversion_that_the_driver_drops_is_an_error(monkeypatch):
    gl, fates = device().gl, []
    dispatch = gl.DispatchCompute
    monkeypatch.setattr(gl, "DispatchCompute", lambda *at: (fates and fates.pop()) or dispatch(*at))
    with forced_family("Mali"):
        delegate = GLDelegate(strict=True)
    runner = runner_of(chain((6, 8, 3), "NEG"), delegate)
    image = delegate.frame(np.ones((9, 9), np.uint8), "gray").to_tensor((8, 6))
    for run in (runner.run, lambda x: runner.submit(x=x).result()):
        assert round(run(x=image)["y"].max()) == -1
        fates.append("dropped")
        with pytest.raises(RuntimeError, match="did not finish the run"):
            run(x=image)


def test_submit_does_not_wait_for_a_run_that_has_the_interpreter(delegate):
    runner = runner_of(chain((1,), "NEG"), delegate)
    runner.run(x=[1])
    with ThreadPoolExecutor(1) as thread, runner._lock:
        future = thread.submit(runner.submit, x=[2]).result(60)
    assert future.result()["y"] == -2


def test_two_interpreters_overlap(held_fences):
    (release, made), x, delegate = held_fences, values(SHAPE), GLDelegate()
    runners = [runner_of(chain(SHAPE, "NEG"), delegate) for _ in range(2)]
    with ThreadPoolExecutor(2) as threads:
        runs = [threads.submit(runner.run, x=x) for runner in runners]
        both_wait = all(made.acquire(timeout=60) for _ in runs)
        release.set()
    assert both_wait
    assert all(np.array_equal(run.result()["y"], -x) for run in runs)


def test_a_callback_may_use_the_runner(delegate):
    runner, seen, ended = runner_of(chain((2,), "NEG"), delegate), [], threading.Event()

    def again(future):
        seen.extend(runner.run(x=future.result()["y"])["y"])
        ended.set()

    runner.submit(x=[1, 2]).add_done_callback(again)
    assert ended.wait(60)
    assert seen == [1, 2]


def test_a_dropped_runner_finishes_its_runs_and_then_goes():
    before, delegate, x = set(threading.enumerate()), GLDelegate(), values(SHAPE)
    interpreter = delegated(chain(SHAPE, "NEG"), delegate)
    runner, alive = delegate.runner(interpreter), weakref.ref(interpreter)
    last = [runner.submit(x=x) for _ in range(6)][-1]
    threads = [each for each in set(threading.enumerate()) - before if "gl-" in each.name]
    del runner, interpreter, delegate
    np.testing.assert_array_equal(last.result()["y"], -x)
    for thread in threads:
        gc.collect()
        thread.join(60)
    assert len(threads) == 3
    assert not any(thread.is_alive() for thread in threads)
    assert alive() is None


PROGRAM = """
import os, signal, threading, time
from support.runners import *
runner, x = runner_of(chain((300, 300, 8), "TANH", "EXP")), np.zeros((300, 300, 8), "f")
def feed(count=10**9):
    return [runner.submit(x=x) and None for _ in range(count)]
"""
ENDINGS = {
    "runs in flight": "feed(20); print(1.0)",
    "a daemon": "threading.Thread(target=feed, daemon=True).start(); feed(9); print(1.0)",
    "a thread that outlasts the script": """
def late():
    threading.main_thread().join()
    print(runner.submit(x=x).result()["y"].max())
feed(1); threading.Thread(target=late).start()""",
    "Ctrl-C": """
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
for delay in (0.01, 0.03, 0.2):
    try:
        threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT)).start()
        feed()
    except KeyboardInterrupt:
        pass
print(runner.run(x=x)["y"].max())""",
    "fork": """
feed(8)
if not os.fork():
    try:
        feed(1)
    except RuntimeError as error:
        print(float("fork" in str(error)))
else:
    os.wait()""",
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_program_ends_well(ending):
    assert python(PROGRAM + ENDINGS[ending]) == "1.0\n"
