"""The exceptions that the layers share."""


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
    """Refuses the current node with `reason`, unless the condition holds."""
    if not condition:
        raise UnsupportedError(reason)


def require_fit(condition: object, reason: str) -> None:
    """Refuses the current node for its incompatible shapes, unless the condition holds."""
    if not condition:
        raise MisfitError(reason)


# Only text crosses the runtime's C interface, where each of our errors becomes a RuntimeError.
CALLBACK_PREFIX = "tflite-gl: "


def cause_of(error: Exception) -> str:
    """The first line of an error that the runtime raised."""
    return (str(error).strip().splitlines() or ["failed"])[0].removeprefix(CALLBACK_PREFIX)


def is_from_the_delegate(error: Exception) -> bool:
    return CALLBACK_PREFIX in str(error)


def is_interruption(error: Exception) -> bool:
    return f"{CALLBACK_PREFIX}{KeyboardInterrupt.__name__}" in str(error)


def lacks_a_kernel(error: Exception) -> bool:
    """Whether the runtime has none for a node's op, or refuses its types, such as float16."""
    symptoms = ("unresolved custom op", "failed to prepare")
    return not is_from_the_delegate(error) and any(each in str(error) for each in symptoms)
