"""Runs GL calls on a dedicated thread, where our context is always current.

As a result, the program's own contexts are never touched, Ctrl-C never lands between two GL calls,
and jobs from any number of threads run one after another.
"""

import atexit
import collections
import contextlib
import os
import queue
import sys
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from tflite_gl.errors import GLError
from tflite_gl.gl import enums
from tflite_gl.gl.api import GL

# While the thread waits for a fence, it looks for new jobs this often.
_POLL_NANOSECONDS = 500_000
_MILLISECOND = 1_000_000

T = TypeVar("T")
Factory = Callable[[], "Context"]

FORK_MESSAGE = (
    "this process was made by fork after its parent had started the GPU driver, which does not "
    "survive that. Start processes with multiprocessing's 'spawn' or 'forkserver' method, or "
    "create the first GLDelegate after the fork"
)


class Units(NamedTuple):
    """The number of binding points of each kind that a job uses, starting at 0."""

    samplers: int
    images: int
    storage_buffers: int
    uniform_blocks: int


class Context(ABC):
    """An OpenGL context that runs jobs, which are functions that make GL calls."""

    gl: GL
    kind: str

    def __init__(self) -> None:
        self._process = os.getpid()

    def run(self, job: Callable[[], T]) -> T:
        """Runs a job with the context current, and returns only when it has ended."""
        self.require_same_process()
        return self._run(job)

    def run_fenced(self, submit: Callable[[], Callable[[], None]]) -> None:
        """Runs `submit`, waits for the GPU, and then runs the function that `submit` returned."""
        self.run(lambda: submit()())

    def start_fenced(self, submit: Callable[[], Callable[[], None]]) -> Callable[[], None]:
        """Starts `run_fenced` without waiting for the GPU.

        Returns a function that blocks until the job has finished.
        """
        self.run_fenced(submit)
        return lambda: None

    def require_same_process(self) -> None:
        if os.getpid() != self._process:
            raise GLError(FORK_MESSAGE)

    @abstractmethod
    def _run(self, job: Callable[[], T]) -> T: ...

    def borrow(self, units: Units) -> None:  # noqa: B027
        """Saves the GL bindings that a job will change, so that they can be restored afterwards.

        This does nothing unless the context belongs to the calling program.
        """

    @abstractmethod
    def later(self, cleanup: Callable[[], object]) -> None:
        """Queues a function that deletes a GL object. Any thread or finalizer may call this."""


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
    """A context that we create, and keep current on a dedicated thread."""

    def __init__(
        self, kind: str, make_current: Callable[[], tuple[GL, Callable[[], bool]]]
    ) -> None:
        """Starts the thread, and calls `make_current` on it.

        `make_current` returns the GL functions, and a function that tells whether the context still
        exists.
        """
        super().__init__()
        self.kind = kind
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._fenced = collections.deque[_Job]()
        """The jobs that are waiting for their fences, oldest first."""
        self._busy = threading.Lock()
        self._exists: Callable[[], bool] = lambda: True
        self._exiting, self._fence_timeout = False, _POLL_NANOSECONDS
        self._thread = threading.Thread(target=self._serve, name="tflite-gl", daemon=True)
        self._thread.start()
        try:
            self.gl, self._exists = self.run(make_current)
        except BaseException:
            self._jobs.put(None)
            raise
        atexit.register(self._drain_at_exit)

    def _run(self, job: Callable[[], T]) -> T:
        if threading.get_ident() == self._thread.ident:
            return job()  # a nested job would deadlock if it were queued
        result: T = self._wait_for(_Job(job))
        return result

    def run_fenced(self, submit: Callable[[], Callable[[], None]]) -> None:
        self.require_same_process()
        if threading.get_ident() == self._thread.ident:
            submit()()
        else:
            self._wait_for(_Job(submit, is_fenced=True))

    def start_fenced(self, submit: Callable[[], Callable[[], None]]) -> Callable[[], None]:
        collecting = _Job(None)
        self.run(lambda: self._fence(collecting, submit()))
        return lambda: self._wait_for(collecting, is_queued=True)

    def _wait_for(self, pending: _Job, *, is_queued: bool = False) -> Any:
        if sys.is_finalizing():
            raise GLError("Python is shutting down")
        try:
            may_start = not self._exiting or threading.current_thread() is threading.main_thread()
            if may_start and not is_queued:
                self._jobs.put(pending)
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

    def later(self, cleanup: Callable[[], object]) -> None:
        if not self._exiting:
            self._jobs.put(_Job(cleanup))

    def _withdraw(self, job: _Job) -> None:
        """Cancels a job that has not started.

        A job that has started may be writing to tensors, so this waits for it to finish instead.
        """
        while True:
            with contextlib.suppress(KeyboardInterrupt):
                with self._busy:
                    if not job.fence:
                        job.action = None
                        return
                time.sleep(_POLL_NANOSECONDS / 1e9)

    def _serve(self) -> None:
        while True:
            if self._fenced:
                self._collect_oldest(self._fence_timeout * self._jobs.empty())
                if self._jobs.empty():
                    continue
            if not (job := self._jobs.get()):
                return
            with self._busy:
                self._execute(job)
            if not job.fence:
                job.done.release()
            del job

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
        with self._busy:
            self._fenced.popleft().fence = None
            self._execute(job)
        job.done.release()

    def _execute(self, job: _Job) -> None:
        action, job.action = job.action, None
        try:
            if not self._exists():
                self.gl.lost = True
                raise GLError("the OpenGL context was lost: the program terminated glfw")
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
            idle = _Job(None)
            self._jobs.put(idle)
            idle.done.acquire()
            while self._fenced or self._busy.locked():
                time.sleep(_POLL_NANOSECONDS / 1e9)
