"""Runs in flight: one thread submits them in order, one collects them, and one resolves futures.

It has no ThreadPoolExecutor, which takes no work once the main thread has returned. Programs often
leave their cameras to other threads.
"""

import atexit
import os
import queue
import threading
import weakref
from collections import deque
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
        self._lock = threading.Lock()
        self._queues: list[_Tasks] = []
        self._latest: deque[threading.Lock] = deque(maxlen=MAX_IN_FLIGHT)
        """Each is held until its run ends. Ctrl-C could leave an Event or a Semaphore stuck."""
        self._process, self._is_exiting = os.getpid(), False

    def add(self, start: Start) -> "Future[Any]":
        if self._is_exiting:
            return outcome_of(lambda: start()())
        future, running = Future[Any](), threading.Lock()
        running.acquire()
        with self._lock:
            if len(self._latest) == MAX_IN_FLIGHT:
                _wait_for(self._latest[0])
            self._queues = self._queues or self._start_threads()
            self._queues[0].put(partial(self._start, start, future, running))
            self._latest.append(running)
        return future

    def drain(self) -> None:
        """Waits until every run so far has taken effect."""
        if self._latest:
            _wait_for(self._latest[-1])

    def _start_threads(self) -> list[_Tasks]:
        queues = [_Tasks() for _ in range(3)]
        for name, tasks in zip(("submit", "collect", "resolve"), queues, strict=True):
            threading.Thread(None, _serve, f"tflite-gl-{name}", (tasks,), daemon=True).start()
            weakref.finalize(self, tasks.put, None).atexit = False
        at_exit = partial(_finish_runs, weakref.ref(self))
        atexit.register(at_exit)
        weakref.finalize(self, atexit.unregister, at_exit).atexit = False
        return queues

    def _start(self, start: Start, future: "Future[Any]", running: threading.Lock) -> None:
        started = outcome_of(start) if future.set_running_or_notify_cancel() else None
        self._queues[1].put(partial(self._collect, started, future, running))

    def _collect(
        self, started: "Future[Any] | None", future: "Future[Any]", running: threading.Lock
    ) -> None:
        if started:
            # Callbacks have a thread of their own, so that they may use the runner.
            ended = outcome_of(lambda: started.result()())
            self._queues[2].put(partial(self._resolve, future, ended))
        running.release()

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


def _wait_for(running: threading.Lock) -> None:
    with running:
        pass


def _serve(tasks: _Tasks) -> None:
    while task := tasks.get():
        task()
        del task  # or it would keep the interpreter alive


def _finish_runs(reference: "weakref.ref[Pipeline]") -> None:
    """Exit must not stop a thread that is inside the interpreter."""
    if (pipeline := reference()) and pipeline._process == os.getpid():
        pipeline._is_exiting = True
        pipeline.drain()
