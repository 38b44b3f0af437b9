"""Where GL calls run: on a thread of ours, whose context is always current.

The host's threads never have their own contexts touched, Ctrl-C never lands between two GL calls,
and jobs from any number of threads run one after another.
"""

import atexit
import os
import queue
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from tflite_gl.errors import GLError
from tflite_gl.gl.api import GL

T = TypeVar("T")
Factory = Callable[[], "Context"]

FORK_MESSAGE = (
    "this process was made by fork after its parent had started the GPU driver, which does not "
    "survive that. Start processes with multiprocessing's 'spawn' or 'forkserver' method, or "
    "create the first GLDelegate after the fork"
)


class Units(NamedTuple):
    """How many binding points of each kind a job uses, counting from the first."""

    samplers: int
    images: int
    storage_buffers: int
    uniform_blocks: int


class Context(ABC):
    """An OpenGL context, and the way to get work done on it."""

    gl: GL
    kind: str

    def __init__(self) -> None:
        self._process = os.getpid()

    def run(self, job: Callable[[], T]) -> T:
        """Runs a job with the context current, and returns only when it has ended."""
        if os.getpid() != self._process:
            raise GLError(FORK_MESSAGE)
        return self._run(job)

    @abstractmethod
    def _run(self, job: Callable[[], T]) -> T: ...

    def borrow(self, units: Units) -> None:  # noqa: B027
        """A job calls this before it binds to these. A context of our own has nothing to save."""

    @abstractmethod
    def later(self, cleanup: Callable[[], object]) -> None:
        """Queues the deletion of a GL object. Safe on any thread, and inside a finalizer."""


@dataclass
class _Job:
    action: Callable[[], Any] | None
    done: threading.Lock = field(default_factory=threading.Lock)
    result: Any = None
    error: BaseException | None = None


class OwnContext(Context):
    """A context that `make_current` makes current on a new thread."""

    def __init__(
        self, kind: str, make_current: Callable[[], tuple[GL, Callable[[], bool]]]
    ) -> None:
        """`make_current` also returns a test of whether the context still exists."""
        super().__init__()
        self.kind = kind
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._busy = threading.Lock()
        self._exists: Callable[[], bool] = lambda: True
        self._exiting = False
        self._thread = threading.Thread(target=self._serve, name="tflite-gl", daemon=True)
        self._thread.start()
        try:
            self.gl, self._exists = self.run(make_current)
        except BaseException:
            self._jobs.put(None)
            raise
        atexit.register(self._quiesce)

    def _run(self, job: Callable[[], T]) -> T:
        if sys.is_finalizing():
            raise GLError("Python is shutting down")
        if threading.current_thread() is self._thread:
            return job()  # from inside another job, which would wait for it forever
        pending = _Job(job)
        pending.done.acquire()
        try:
            if not self._exiting or threading.current_thread() is threading.main_thread():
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
        result: T = pending.result
        return result

    def later(self, cleanup: Callable[[], object]) -> None:
        if not self._exiting:
            self._jobs.put(_Job(cleanup))

    def _withdraw(self, job: _Job) -> None:
        """Waits out a job that has started: it may be writing to the interpreter's memory."""
        job.action = None
        while True:
            try:
                with self._busy:
                    return
            except KeyboardInterrupt:
                continue

    def _serve(self) -> None:
        while job := self._jobs.get():
            with self._busy:
                self._execute(job)
            if job.done.locked():
                job.done.release()
            del job

    def _execute(self, job: _Job) -> None:
        action, job.action = job.action, None
        try:
            if not self._exists():
                self.gl.lost = True
                raise GLError("the OpenGL context was lost: the program terminated glfw")
            job.result = action() if action else None
        except BaseException as error:
            job.error = error

    def _quiesce(self) -> None:
        """Keeps the driver idle while exit unloads it. Daemon threads that invoke now just wait."""
        self._exiting = True
        if os.getpid() == self._process:
            idle = _Job(None)
            idle.done.acquire()
            self._jobs.put(idle)
            idle.done.acquire()
