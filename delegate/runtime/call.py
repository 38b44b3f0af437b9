"""One run of a graph: what the caller gives, and what it gets back."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from tflite_gl.compiler.specs import Key, Routing

_NO_ROUTING = Routing()


@dataclass
class Call:
    """The arguments and results of one run.

    The defaults describe a plain `Interpreter.invoke()`, which uses the interpreter's tensors.
    """

    routing: Routing = _NO_ROUTING
    inputs: dict[Key, Any] = field(default_factory=dict)
    """The arrays and `KeptTensor`s that go straight to the GPU, bypassing the interpreter."""
    textures: dict[Key, Callable[[], int]] = field(default_factory=dict)
    """For each kept tensor, state and bound texture, a function that returns its GL name."""
    takes_outputs: bool = False
    """Whether outputs that no node reads go to `results`, and not to the interpreter."""
    may_overlap: bool = False
    """Whether a plan may return before the GPU has finished, leaving a function in `waits`."""
    has_later_fence: bool = False
    """Whether this run needs no GL fence, because a later run's fence covers it.

    The functions in `waits` must then be called after waiting for that later run.
    """
    results: dict[Key, Any] = field(default_factory=dict)
    waits: list[Callable[[], None]] = field(default_factory=list)

    def wait(self) -> None:
        """Waits until the results are complete. Raises if the run failed."""
        while self.waits:
            self.waits.pop(0)()


_CALLS = ContextVar[Mapping[object, Call] | None]("calls", default=None)


@contextlib.contextmanager
def through_interpreter(calls: Mapping[Any, Call]) -> Iterator[None]:
    """Makes each subgraph's `Call` available to `call_of` on this thread, within the context.

    The interpreter's C++ code lies between a runner and the delegate's callbacks, so a call cannot
    be passed as an argument.
    """
    token = _CALLS.set(calls)
    try:
        yield
    finally:
        _CALLS.reset(token)


def call_of(subgraph: object) -> Call:
    """Returns the `Call` that a runner is making to a subgraph, or else a default `Call`."""
    return (_CALLS.get() or {}).get(subgraph) or Call()
