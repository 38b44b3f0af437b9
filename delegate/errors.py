"""The exception types that all parts of tflite-gl share."""

import contextlib
import threading
from collections.abc import Iterator


class GLUnavailableError(ValueError):
    """No usable OpenGL driver was found. The message says what was tried and what to install."""

    __module__ = "tflite_gl"


class BadFileError(ValueError):
    """A model or an input cannot be used. The message names the file and the cause."""


class MissingPackageError(ImportError):
    """An optional package is not installed. The message says what to install."""


class DelegateError(RuntimeError):
    """A failure of the delegate, whose message is ready to show to a user."""


class GLError(DelegateError):
    """The OpenGL driver reported an error."""


class UnsupportedError(DelegateError):
    """A node cannot be computed correctly on the GPU. The message is the reason."""


class MisfitError(UnsupportedError):
    """A node's shapes are incompatible, so the CPU could not run it either."""


class TooLargeError(UnsupportedError):
    """A node has a tensor that the device cannot hold."""


def require(condition: object, reason: str) -> None:
    """Raises UnsupportedError, which leaves the node on the CPU, unless the condition holds."""
    if not condition:
        raise UnsupportedError(reason)


def require_fit(condition: object, reason: str) -> None:
    """Raises MisfitError, for a node's incompatible shapes, unless the condition holds."""
    if not condition:
        raise MisfitError(reason)


# Only text crosses the runtime's C interface, where each of our errors becomes a RuntimeError.
# The type of a callback's exception waits here, for the thread that called the runtime.
_failed_callback = threading.local()
_CALLBACK_PREFIX = "tflite-gl: "


def record_callback_error(error: BaseException) -> str:
    """Notes that a callback raised an exception, and returns the message to give the runtime."""
    _failed_callback.kind = type(error)
    if isinstance(error, DelegateError):
        return f"{_CALLBACK_PREFIX}{error}"
    return f"{_CALLBACK_PREFIX}{type(error).__name__}: {error}".removesuffix(": ")


@contextlib.contextmanager
def typed_callback_errors() -> Iterator[None]:
    """Wraps a call into TFLite, so that a failure in a delegate callback has its own type.

    Ctrl-C in a callback is raised as KeyboardInterrupt, and any other failure there as
    DelegateError. The runtime's own errors pass through unchanged.
    """
    _failed_callback.kind = None
    try:
        yield
    except (RuntimeError, ValueError) as error:
        kind, _failed_callback.kind = _failed_callback.kind, None
        if kind is None:
            raise
        raise (kind() if kind is KeyboardInterrupt else DelegateError(str(error))) from None


def cause_of(error: Exception) -> str:
    """Returns the first line of an error that the runtime raised."""
    return (str(error).strip().splitlines() or ["failed"])[0].removeprefix(_CALLBACK_PREFIX)
