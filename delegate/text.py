"""Makes text from a model or a file safe to print."""


def printable(text: str) -> str:
    """Escapes the characters that a terminal would act on, such as ESC and line breaks."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
