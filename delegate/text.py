"""Text from a model or a file, made safe to show."""


def printable(text: str) -> str:
    """Spells out as `repr` does what a terminal would act on: ESC, line breaks, bidi marks."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
