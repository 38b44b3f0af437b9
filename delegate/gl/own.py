"""Runs GL calls in a context that we create, on a dedicated thread.

As a result, the program's own contexts are never touched, Ctrl-C never lands between two GL calls,
and jobs from any number of threads run one after another.

Waking that thread and being woken by it takes about a fifth of the host's time for a small model.
So while it is idle, a caller that would only wait for it may borrow the context instead.
"""

import atexit
import collections
import contextlib
import os
import queue
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from tflite_gl.errors import GLError
from tflite_gl.gl import enums
from tflite_gl.gl.api import GL
from tflite_gl.gl.context import Context, Submit
from tflite_gl.gl.migration import Migration

# While a thread waits for a fence, it looks for new jobs this often.
_POLL_NANOSECONDS = 500_000
_MILLISECOND = 1_000_000

T = TypeVar("T")


class NativeContext(NamedTuple):
    """What a window system, such as EGL or glfw, provides for a context that it made current."""

    gl: GL
    exists: Callable[[], bool] = lambda: True
    """Returns False on the context's thread once the program has destroyed the context."""
    migration: Migration | None = None
    """The means to move the context to another thread, where that is cheap and safe."""


class _Job:
    __slots__ = ("action", "done", "error", "fence", "is_fenced", "result")

    def __init__(self, action: Callable[[], Any] | None, *, is_fenced: bool = False) -> None:
        self.action, self.is_fenced = action, is_fenced
        """A fenced job's action returns the function to run once its fence has signalled."""
        self.fence: int | None = None
        self.result: Any = None
        self.error: BaseException | None = None
        self.done = threading.Lock()
        self.done.acquire()


class OwnContext(Context):
    """A context that we create, and whose jobs a dedicated thread runs."""

    def __init__(self, kind: str, make_current: Callable[[], NativeContext]) -> None:
        """Starts the thread, and calls `make_current` on it."""
        super().__init__()
        self.kind = kind
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._fenced = collections.deque[_Job]()
        """The jobs that are waiting for their fences, oldest first."""
        self._executing, self._holding = threading.Lock(), threading.Lock()
        self._holder: int | None = None
        """The identifier of the thread that has the context, and so has locked `_holding`."""
        self._exists: Callable[[], bool] = lambda: True
        self._migration: Migration | None = None
        self._is_idle = False
        """Whether the GL thread neither has the context nor is waiting for it."""
        self._exiting, self._fence_timeout = False, _POLL_NANOSECONDS
        threading.Thread(target=self._serve, name="tflite-gl", daemon=True).start()

        def start() -> None:
            self.gl, self._exists, self._migration = make_current()

        try:
            self.run(start)
        except BaseException:
            self._jobs.put(None)
            raise
        atexit.register(self._drain_at_exit)

    def _run(self, job: Callable[[], T]) -> T:
        if threading.get_ident() == self._holder:
            return job()  # a nested job would deadlock if it were queued
        result: T = self._wait_for(_Job(job), self._enqueue)
        return result

    def run_fenced(self, submit: Submit, *, is_interruptible: bool = False) -> None:
        self.require_same_process()
        if threading.get_ident() == self._holder:
            submit()()
        else:
            start = self._start_here if is_interruptible else self._enqueue
            self._wait_for(_Job(submit, is_fenced=True), start)

    def start_fenced(self, submit: Submit) -> Callable[[], None]:
        collecting = _Job(None)
        self.run(lambda: self._fence(collecting, submit()))
        return lambda: self._wait_for(collecting, lambda _: None)

    def later(self, cleanup: Callable[[], object]) -> None:
        if not self._exiting:
            self._jobs.put(_Job(cleanup))

    def _wait_for(self, pending: _Job, start: Callable[[_Job], None]) -> Any:
        if sys.is_finalizing():
            raise GLError("Python is shutting down")
        try:
            start(pending)
            pending.done.acquire()
        except BaseException:
            self._withdraw(pending)
            raise
        error, pending.error = pending.error, None
        try:
            if error:
                raise error
        finally:
            # The traceback holds this frame, and a cycle would keep the job's GL objects alive.
            del error
        return pending.result

    def _enqueue(self, job: _Job) -> None:
        if not self._exiting or threading.current_thread() is threading.main_thread():
            self._jobs.put(job)

    def _start_here(self, job: _Job) -> None:
        """Runs a fenced job on this thread if it can borrow the context, or else queues the job.

        If other jobs arrive meanwhile, the GL thread takes over the wait for the fence.
        """
        migration, is_free = self._migration, self._is_idle and not self._holding.locked()
        if not (migration and is_free and migration.suits_this_thread()):
            self._enqueue(job)
            return
        # Ctrl-C can land anywhere in here. So all that must be undone is in this one frame.
        with self._holding:
            try:
                if self._exiting or not migration.acquire():
                    self._enqueue(job)
                    return
                self._holder = threading.get_ident()
                self._start(job)
                while self._fenced and self._is_idle:
                    self._collect_oldest(self._fence_timeout)
            except BaseException:
                self._fenced.clear()
                raise
            finally:
                self._holder = None
                migration.release()

    def _withdraw(self, job: _Job) -> None:
        """Cancels a job that has not started.

        A job that has started may be writing to tensors, so this waits for it to finish instead.
        """
        while True:
            with contextlib.suppress(KeyboardInterrupt):
                with self._executing:
                    if job not in self._fenced:
                        job.action = None
                        return
                time.sleep(_POLL_NANOSECONDS / 1e9)

    def _serve(self) -> None:
        while job := self._jobs.get():
            self._is_idle = False
            with self._holding:
                if self._migration and not self._migration.acquire():
                    self._exists = lambda: False
                self._holder = threading.get_ident()
                self._start(job)
                del job  # or it would keep its GL objects alive
                self._serve_while_fenced()
                self._holder = None
                if self._migration:
                    self._migration.release()
                self._is_idle = True

    def _serve_while_fenced(self) -> None:
        """Collects the fenced jobs as they finish, and meanwhile starts those that arrive."""
        while self._fenced:
            self._collect_oldest(self._fence_timeout * self._jobs.empty())
            if not self._jobs.empty() and (job := self._jobs.get()):
                self._start(job)
                del job

    def _start(self, job: _Job) -> None:
        with self._executing:
            self._execute(job)
        if job not in self._fenced:
            job.done.release()

    def _fence(self, job: _Job, collect: Callable[[], None]) -> None:
        job.fence = self.gl.FenceSync(enums.SYNC_GPU_COMMANDS_COMPLETE, 0)
        if not job.fence:
            self.gl.check("running the model")
            raise GLError("the driver could not make a fence")
        job.action, job.is_fenced = collect, False
        if self._fenced:
            self.gl.Flush()  # only the oldest fence is waited for, and so flushed
        self._fenced.append(job)

    def _collect_oldest(self, nanoseconds: int) -> None:
        job, gl = self._fenced[0], self.gl
        if self._exists():
            start = time.perf_counter_ns()
            status = gl.ClientWaitSync(job.fence, enums.SYNC_FLUSH_COMMANDS_BIT, nanoseconds)
            if status == enums.TIMEOUT_EXPIRED:
                # Mesa's Direct3D 12 driver (WSL2) rounds a timeout down to whole milliseconds.
                # A shorter one returns at once, and this thread would spin.
                if time.perf_counter_ns() - start < nanoseconds // 2:
                    self._fence_timeout = _MILLISECOND
                return
            gl.DeleteSync(job.fence)
        with self._executing:
            self._execute(self._fenced.popleft())
        job.done.release()

    def _execute(self, job: _Job) -> None:
        action, job.action = job.action, None
        try:
            if not self._exists():
                self.gl.lost = True
                library = "glfw" if self.kind == "glfw" else "its EGL display"
                raise GLError(f"the OpenGL context was lost: the program terminated {library}")
            if action and job.is_fenced:
                self._fence(job, action())
            elif action:
                job.result = action()
        except BaseException as error:
            job.error = error

    def _drain_at_exit(self) -> None:
        """Drains the queue at exit, so that the driver is idle while it is unloaded.

        Daemon threads that invoke after this block forever.
        """
        self._exiting = True
        if os.getpid() == self._process:
            self._jobs.put(last := _Job(None))
            last.done.acquire()
            with self._holding:
                pass
