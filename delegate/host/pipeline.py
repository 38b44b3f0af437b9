"""Runs in flight: one thread submits them in order, one collects them, and one resolves futures.

It has no ThreadPoolExecutor, which takes no work once the main thread has returned. Programs often
leave their cameras to other threads.
"""

import atexit
import os
import queue
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

MAX_IN_FLIGHT = 8

Start = Callable[[], Callable[[], Any]]
"""Submits a run, and returns the call that waits for its result."""
_Tasks = queue.SimpleQueue[Callable[[], object] | None]


class Pipeline:
    def __init__(self) -> None:
        self._room, self._lock = threading.Semaphore(MAX_IN_FLIGHT), threading.Lock()
        self._queues: list[_Tasks] = []
        self._latest = threading.Event()
        self._latest.set()
        self._process, self._is_exiting = os.getpid(), False

    def add(self, start: Start) -> "Future[Any]":
        if self._is_exiting:
            return outcome_of(lambda: start()())
        future, done = Future[Any](), threading.Event()
        self._room.acquire()
        with self._lock:
            self._queues = self._queues or self._start_threads()
            self._queues[0].put(partial(self._start, start, future, done))
            self._latest = done
        return future

    def drain(self) -> None:
        """Waits until every run so far has taken effect."""
        self._latest.wait()

    def _start_threads(self) -> list[_Tasks]:
        queues = [_Tasks() for _ in range(3)]
        for name, tasks in zip(("submit", "collect", "resolve"), queues, strict=True):
            threading.Thread(None, _serve, f"tflite-gl-{name}", (tasks,), daemon=True).start()
            weakref.finalize(self, tasks.put, None).atexit = False
        at_exit = partial(_finish_runs, weakref.ref(self))
        atexit.register(at_exit)
        weakref.finalize(self, atexit.unregister, at_exit).atexit = False
        return queues

    def _start(self, start: Start, future: "Future[Any]", done: threading.Event) -> None:
        started = outcome_of(start) if future.set_running_or_notify_cancel() else None
        self._queues[1].put(partial(self._collect, started, future, done))

    def _collect(
        self, started: "Future[Any] | None", future: "Future[Any]", done: threading.Event
    ) -> None:
        if started:
            # Callbacks have a thread of their own, so that they may use the runner.
            ended = outcome_of(lambda: started.result()())
            self._queues[2].put(partial(self._resolve, future, ended))
        done.set()
        self._room.release()

    def _resolve(self, future: "Future[Any]", ended: "Future[Any]") -> None:
        if error := ended.exception():
            future.set_exception(error)
        else:
            future.set_result(ended.result())


def outcome_of(call: Callable[[], Any]) -> "Future[Any]":
    """Calls it now, and gives its result or its error as a future that is done."""
    future = Future[Any]()
    try:
        future.set_result(call())
    except Exception as error:
        future.set_exception(error)
    return future


def _serve(tasks: _Tasks) -> None:
    while task := tasks.get():
        task()
        del task  # or it would keep the interpreter alive


def _finish_runs(reference: "weakref.ref[Pipeline]") -> None:
    """Exit must not stop a thread that is inside the interpreter."""
    if (pipeline := reference()) and pipeline._process == os.getpid():
        pipeline._is_exiting = True
        pipeline.drain()
