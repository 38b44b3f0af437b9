"""The callbacks of a runner's futures: all run, in order, and none can stop the others."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.processes import python
from support.runners import chain, runner_of
from tflite_gl.runner.pipeline import MAX_IN_FLIGHT


@pytest.fixture
def runner(delegate):
    return runner_of(chain((1,), "NEG"), delegate)


def submit(runner, number, callback):
    """Submits a run that cannot end before its callback has been added."""
    with runner._lock:
        future = runner.submit(x=[number])
        future.add_done_callback(callback)
    return future


def test_a_callback_may_wait_for_many_later_runs(runner):
    seen, ended = [], threading.Event()

    def many_more(_):
        futures = [runner.submit(x=[number]) for number in range(3 * MAX_IN_FLIGHT)]
        seen.extend(-future.result(60)["y"][0] for future in futures)
        ended.set()

    submit(runner, 0, many_more)
    assert ended.wait(60)
    assert seen == list(range(3 * MAX_IN_FLIGHT))


def test_two_runners_callbacks_may_submit_to_each_other(delegate):
    runners, both = (
        [runner_of(chain((1,), "NEG"), delegate) for _ in range(2)],
        threading.Barrier(2),
    )
    ended = threading.Semaphore(0)

    def flood(other):
        both.wait(60)
        [other.submit(x=[1]) for _ in range(3 * MAX_IN_FLIGHT)][-1].result(60)
        ended.release()

    for own, other in (runners, runners[::-1]):
        submit(own, 0, lambda _, other=other: flood(other))
    assert all(ended.acquire(timeout=60) for _ in runners)


def test_a_callback_that_exits_stops_nothing(runner, caplog):
    ended = threading.Event()
    submit(runner, 1, lambda _: sys.exit(3))
    assert submit(runner, 2, lambda _: ended.set()).result(60)["y"] == -2
    assert ended.wait(60)
    assert "SystemExit: 3" in caplog.text


def test_a_slow_callback_holds_submit_back_but_no_result(runner):
    release, order = threading.Event(), []
    futures = [submit(runner, 0, lambda _: release.wait(60) and order.append(0))]
    for number in range(1, MAX_IN_FLIGHT):
        futures.append(runner.submit(x=[number]))
        assert futures[-1].result(60)["y"] == -number
        futures[-1].add_done_callback(lambda _, number=number: order.append(number))
    with ThreadPoolExecutor(1) as thread:
        one_more = thread.submit(runner.submit, x=[9])
        assert not release.wait(0.1)
        assert (one_more.done(), order) == (False, [])
        release.set()
        one_more.result(60).result(60)
    runner._shared.pipeline.finish()
    assert order == list(range(MAX_IN_FLIGHT))


def test_a_finished_future_calls_back_at_once(runner):
    future, seen = runner.submit(x=[1]), []
    future.result(60)
    future.add_done_callback(seen.append)
    assert seen == [future]


PROGRAM = """
import multiprocessing, time
from support.runners import *
def work():
    first, second = (runner_of(chain((1,), "NEG")) for _ in range(2))
    def show(future):
        time.sleep(0.005)
        print(int(future.result()["y"][0]), flush=True)
    def pass_on(future):
        second.submit(x=future.result()["y"]).add_done_callback(show)
    for number in range(60):
        first.submit(x=[number]).add_done_callback(pass_on)
"""


@pytest.mark.parametrize(
    "ending", ["work()", "multiprocessing.get_context('fork').Process(target=work).start()"]
)
def test_every_callback_has_run_before_the_process_exits(ending):
    assert list(map(int, python(PROGRAM + ending).split())) == list(range(60))
