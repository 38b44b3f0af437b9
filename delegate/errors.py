"""The exceptions that cross between layers."""


class GLUnavailableError(ValueError):
    """No usable OpenGL driver was found. The message says what was tried and what to install."""

    __module__ = "tflite_gl"


class DelegateError(RuntimeError):
    """A failure whose message is complete for a user, who meets it as a RuntimeError."""


class GLError(DelegateError):
    """The driver failed."""


class UnsupportedError(DelegateError):
    """A node cannot be computed right on the GPU. The message is the reason."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise UnsupportedError(reason)
