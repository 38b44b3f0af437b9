"""The interface of an OpenGL context, whether we made it or the calling program did."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from tflite_gl.errors import GLError
from tflite_gl.gl.api import GL

T = TypeVar("T")
Factory = Callable[[], "Context"]
Submit = Callable[[], Callable[[], None]]
"""A job that starts work on the GPU, and returns the function that collects its results."""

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

    def run_fenced(self, submit: Submit, *, is_interruptible: bool = False) -> None:
        """Runs `submit`, waits for the GPU, and then runs the function that `submit` returned.

        Pass `is_interruptible` if Ctrl-C may abandon the job at any point without harm.
        """
        self.run(lambda: submit()())

    def start_fenced(self, submit: Submit) -> Callable[[], None]:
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
