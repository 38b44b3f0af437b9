"""Exit codes, delegate flags and printing, which all of the commands share.

`run` imports this before its program starts, so the heavy imports wait until they are needed.
"""

from __future__ import annotations

import argparse
import contextlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import tflite_gl
from tflite_gl import options as delegate_options
from tflite_gl.errors import BadFileError, cause_of, typed_callback_errors
from tflite_gl.text import printable

if TYPE_CHECKING:
    from rich.progress import Progress

Number = TypeVar("Number", int, float)


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    BAD_INPUT = 2
    UNAVAILABLE = 3
    CANNOT_TELL = 4
    INTERRUPTED = 130
    CLOSED_PIPE = 141


class CommandError(Exception):
    """An error that ends the command with a one-line message and no traceback."""

    def __init__(self, message: str, code: Exit = Exit.BAD_INPUT) -> None:
        super().__init__(message)
        self.code = code


def number(kind: type[Number], most: int) -> Callable[[str], Number]:
    """Returns an argparse type that accepts numbers from 0 to `most`."""

    def parse(text: str) -> Number:
        try:
            if 0 <= kind(text) <= most:
                return kind(text)
        except ValueError:
            pass
        noun = "a whole number" if kind is int else "a number"
        raise argparse.ArgumentTypeError(f"{text!r} is not {noun} from 0 to {most:,}")

    return parse


seconds = number(float, most=86_400)

_OPTION_NAMES = ("precision", "device", "context", "strict", "exclude", "cache_dir", "limits")


def add_delegate_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the delegate's options")
    group.add_argument("--precision", choices=delegate_options.PRECISIONS, help="default: fp32")
    group.add_argument("--device", help="an index, or part of a renderer's name")
    group.add_argument("--context", choices=delegate_options.CONTEXTS, help="default: auto")
    group.add_argument(
        "--strict", action="store_true", default=None, help="fail if a node stays on the CPU"
    )
    group.add_argument(
        "--exclude", action="append", metavar="OPS", help="comma-separated ops to leave on the CPU"
    )
    group.add_argument("--cache-dir", metavar="DIR", help="'none' turns the cache off")
    group.add_argument("--limits", choices=delegate_options.LIMITS, help="default: device")


def given_options(arguments: argparse.Namespace) -> dict[str, Any]:
    given = {
        name: value for name in _OPTION_NAMES if (value := getattr(arguments, name)) is not None
    }
    if "exclude" in given:
        given["exclude"] = ",".join(given["exclude"])
    try:
        return delegate_options.checked(given)
    except ValueError as error:
        raise CommandError(str(error)) from None


def make_delegate(arguments: argparse.Namespace, **overrides: Any) -> tflite_gl.GLDelegate:
    try:
        return tflite_gl.GLDelegate(**given_options(arguments) | overrides)
    except tflite_gl.GLUnavailableError:
        raise
    except ValueError as error:
        raise CommandError(str(error)) from None


@contextlib.contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turns the runtime's errors into a one-line message that names the model."""
    try:
        with typed_callback_errors():
            yield
    except BadFileError:
        raise
    except (RuntimeError, ValueError) as error:
        raise CommandError(f"{path}: {cause_of(error)}", Exit.FAILED) from None


def progress() -> Progress:
    """Returns a progress bar on standard error, which is shown only in a terminal."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    console.quiet = not console.is_terminal  # older versions of rich print a line even if disabled
    return Progress(console=console, transient=True, disable=not console.is_terminal)


def print_json(result: object) -> None:
    print(json.dumps(result, indent=2, allow_nan=False))


def say(text: str = "") -> None:
    """Prints text, with any control characters other than line breaks escaped."""
    print("\n".join(map(printable, text.split("\n"))))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints a table. A heading that starts with '>' aligns its column to the right."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in headings:
        justify: Any = "right" if heading.startswith(">") else "left"
        table.add_column(heading.lstrip(">"), justify=justify, overflow="fold")
    for row in rows:
        table.add_row(*(printable(str(cell)) for cell in row))
    console = Console(markup=False, highlight=False, emoji=False)
    # A pipe has no width, and whatever reads it wants whole lines.
    console.width = console.width if console.is_terminal else 200
    # If rich printed the table itself, a closed pipe would exit with 1, which means a mismatch.
    with console.capture() as captured:
        console.print(table)
    print(captured.get(), end="")
