"""Pipelines asynchronous runs on three threads, which submit, resolve futures and call back.

Runs are submitted in order. A ThreadPoolExecutor would accept no work once the main thread has
returned, and programs often go on reading their cameras on other threads.
"""

import atexit
import logging
import os
import queue
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

MAX_IN_FLIGHT = 8

Start = Callable[[], Callable[[], Any]]
"""A function that submits a run, and returns a function that waits for its result."""
_Callback = Callable[["Future[Any]"], object]
_Tasks = queue.SimpleQueue[Callable[[], object] | None]
_LOG = logging.getLogger("tflite_gl")


class _Progress:
    """Two locks to wait on: one is released when a run ends, and one when its callbacks end.

    They are plain locks because Ctrl-C could leave an Event or a Semaphore stuck.
    """

    def __init__(self) -> None:
        self.running, self.calling_back = threading.Lock(), threading.Lock()
        self.running.acquire()
        self.calling_back.acquire()


class _Run(Future[Any]):
    """A run's future. Its callbacks run on a separate thread, so that they delay no result."""

    def __init__(self, backlog: "set[_Run]") -> None:
        """`backlog` is the pipeline's set of runs whose callbacks have not finished."""
        super().__init__()
        self.progress, self._guard, self._backlog = _Progress(), threading.Lock(), backlog
        self._deferred: deque[_Callback] | None = deque()

    def add_done_callback(self, fn: _Callback) -> None:
        with self._guard:
            # A finished future calls it at once, unless that could overtake other callbacks.
            if self._deferred is not None and (self._backlog or not self.done()):
                self._deferred.append(fn)
                self._backlog.add(self)
                return
        super().add_done_callback(fn)

    def call_back(self) -> None:
        while True:
            with self._guard:
                if not self._deferred:
                    self._deferred = None
                    self._backlog.discard(self)
                    return
                callback = self._deferred.popleft()
            try:
                callback(self)
            except BaseException:  # even sys.exit() must not end the thread that others need
                _LOG.exception("A callback of a runner's future raised")


class _Current(threading.local):
    pipeline: "weakref.ref[Pipeline] | None" = None
    """The pipeline whose callbacks this thread runs."""


_CURRENT, _STARTED = _Current(), weakref.WeakSet["Pipeline"]()
_is_exiting = False


class Pipeline:
    """Starts runs in order, with at most MAX_IN_FLIGHT unfinished at a time.

    A run counts as unfinished until its callbacks have returned.
    """

    def __init__(self) -> None:
        self._lock, self._process = threading.Lock(), os.getpid()
        self._queues: list[_Tasks] = []
        self._latest: deque[_Progress] = deque(maxlen=MAX_IN_FLIGHT)
        self._backlog: set[_Run] = set()
        self._waits_for: Pipeline | None = None
        """The pipeline that a callback of this pipeline is blocked on, for deadlock detection."""

    def add(self, start: Start) -> "Future[Any]":
        self._forget_parent()
        if _is_exiting:
            if self._latest:
                self._wait_out(self._latest[-1])
            return outcome_of(lambda: start()())
        waited_for = None
        while True:
            with self._lock:
                oldest = self._latest[0] if len(self._latest) == MAX_IN_FLIGHT else None
                if oldest is None or oldest is waited_for:
                    return self._enqueue(start)
            self._wait_out(waited_for := oldest)

    def drain(self) -> None:
        """Waits until every submitted run has ended, but not for the runs' callbacks."""
        self._forget_parent()
        if self._latest:
            _wait_for(self._latest[-1].running)

    def finish(self) -> None:
        """Waits for every run so far, and for its callbacks."""
        self._forget_parent()
        if self._latest:
            self._wait_out(self._latest[-1])

    def _forget_parent(self) -> None:
        if self._process != os.getpid():  # a forked child has none of its parent's threads
            Pipeline.__init__(self)

    def _wait_out(self, run: _Progress) -> None:
        """Waits for a run to end, and for its callbacks unless that would deadlock."""
        _wait_for(run.running)
        own = _CURRENT.pipeline() if _CURRENT.pipeline else None
        if own is None:
            _wait_for(run.calling_back)
            return
        # A callback must not wait for callbacks that are, in the end, waiting for it.
        own._waits_for, chain = self, list[Pipeline]()
        try:
            link: Pipeline | None = self
            while link and link not in chain:
                chain.append(link)
                link = link._waits_for
            if own not in chain:
                _wait_for(run.calling_back)
        finally:
            own._waits_for = None

    def _enqueue(self, start: Start) -> _Run:
        self._queues = self._queues or self._start_threads()
        run = _Run(self._backlog)
        self._queues[0].put(partial(self._start, start, run))
        self._latest.append(run.progress)
        return run

    def _start_threads(self) -> list[_Tasks]:
        queues = [_Tasks() for _ in range(3)]
        for name, tasks in zip(("submit", "collect", "callbacks"), queues, strict=True):
            threading.Thread(None, _serve, f"tflite-gl-{name}", (tasks,), daemon=True).start()
            weakref.finalize(self, tasks.put, None).atexit = False
        _STARTED.add(self)
        _finish_at_exit()
        return queues

    def _start(self, start: Start, run: _Run) -> None:
        started = outcome_of(start) if run.set_running_or_notify_cancel() else None
        self._queues[1].put(partial(self._collect, started, run))

    def _collect(self, started: "Future[Any] | None", run: _Run) -> None:
        if started:
            _resolve(run, lambda: started.result()())
        self._queues[2].put(partial(self._call_back, run))
        run.progress.running.release()

    def _call_back(self, run: _Run) -> None:
        _CURRENT.pipeline = weakref.ref(self)
        run.call_back()
        run.progress.calling_back.release()


def outcome_of(call: Callable[[], Any]) -> "Future[Any]":
    """Calls a function now, and returns its result or its error as a finished future."""
    _resolve(future := Future[Any](), call)
    return future


def _resolve(future: "Future[Any]", call: Callable[[], Any]) -> None:
    try:
        result = call()
    except Exception as error:
        future.set_exception(error)
    else:
        future.set_result(result)


def _wait_for(lock: threading.Lock) -> None:
    with lock:
        pass


def _serve(tasks: _Tasks) -> None:
    while task := tasks.get():
        task()
        del task  # or it would keep the interpreter alive


def _finish_at_exit() -> None:
    # Registering again puts it ahead of the handlers that stop each GL thread.
    atexit.unregister(_finish_all)
    atexit.register(_finish_all)
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process():
        from multiprocessing.util import Finalize

        # A forked child skips atexit. This priority puts it before the child's queues close.
        Finalize(None, _finish_all, exitpriority=100)


def _finish_all() -> None:
    """Waits for all runs and callbacks. Any further run happens on the thread that submits it."""
    global _is_exiting
    _is_exiting = True
    for pipeline in list(_STARTED):
        pipeline.finish()
