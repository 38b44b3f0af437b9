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
    """The arguments of one run. The defaults are a stock invoke, in the interpreter's memory."""

    routing: Routing = _NO_ROUTING
    inputs: dict[Key, Any] = field(default_factory=dict)
    """The arrays and kept tensors that go straight to the GPU."""
    textures: dict[Key, Callable[[], int]] = field(default_factory=dict)
    """For each kept tensor, state and bound texture, a function that returns its GL name."""
    takes_outputs: bool = False
    """Whether outputs that no node reads go to `results`, and not to the interpreter."""
    may_overlap: bool = False
    """Whether a plan may return before the GPU has finished, leaving a function in `waits`."""
    has_later_fence: bool = False
    """Whether the fence of a later run covers this one, whose `waits` are called after that."""
    results: dict[Key, Any] = field(default_factory=dict)
    waits: list[Callable[[], None]] = field(default_factory=list)

    def wait(self) -> None:
        """Waits until the results are complete. Raises if the run failed."""
        while self.waits:
            self.waits.pop(0)()


_CALLS = ContextVar[Mapping[object, Call] | None]("calls", default=None)


@contextlib.contextmanager
def through_interpreter(calls: Mapping[Any, Call]) -> Iterator[None]:
    """Hands each subgraph its call, across the interpreter's C++ code on this thread."""
    token = _CALLS.set(calls)
    try:
        yield
    finally:
        _CALLS.reset(token)


def call_of(subgraph: object) -> Call:
    """Returns the call that a runner is making to a subgraph, or else that of a stock invoke."""
    return (_CALLS.get() or {}).get(subgraph) or Call()
