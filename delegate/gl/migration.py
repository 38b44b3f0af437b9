"""Moves an EGL context between threads, and tells which threads may take it."""

import contextlib
import ctypes
import importlib
import os
import signal
import threading
from collections.abc import Callable
from functools import partial

from tflite_gl.gl import enums
from tflite_gl.gl.api import GL
from tflite_gl.gl.native import EGL

# `signal.getsignal` converts its result to an enum, which is too slow to do in every run.
_handler_of = importlib.import_module("_signal").getsignal
_OTHER_SIGNALS = [int(number) for number in signal.valid_signals() - {signal.SIGINT}]


class Migration:
    """Moves the context that is current when this is constructed.

    `acquire` makes it current on the calling thread, and returns whether that succeeded. `release`
    undoes that. Both are C functions, so Ctrl-C cannot interrupt them.
    """

    def __init__(self, egl: EGL, gl: GL) -> None:
        make_current = egl.function("MakeCurrent", 4, ctypes.c_uint)
        surfaceless = partial(make_current, egl.call("GetCurrentDisplay"), None, None)
        self.acquire = partial(surfaceless, egl.current_context())
        self.release = partial(surfaceless, None)
        self._main_thread = threading.main_thread().ident
        # Each of these returns a null pointer unless the calling thread has a context.
        self._context_queries: list[Callable[[], object]] = [partial(gl.GetString, enums.VERSION)]
        # libglvnd does not see an OSMesa context, which shares this library with Mesa's drivers.
        with contextlib.suppress(OSError, AttributeError):
            query = ctypes.PyDLL("libglapi.so.0", os.RTLD_NOLOAD)._glapi_get_context
            query.restype = ctypes.c_void_p
            self._context_queries.append(query)

    def suits_this_thread(self) -> bool:
        """Returns whether the calling thread can make our GL calls without the program noticing.

        It must have no context of its own, and no signal handler may run on it between two calls.
        """
        for query in self._context_queries:
            if query():
                return False
        return threading.get_ident() != self._main_thread or not _has_handlers()


def _has_handlers() -> bool:
    """Returns whether the program handles any signal in Python, other than by the usual Ctrl-C."""
    interrupt = _handler_of(signal.SIGINT)
    is_replaced = callable(interrupt) and interrupt is not signal.default_int_handler
    return is_replaced or any(map(callable, map(_handler_of, _OTHER_SIGNALS)))
