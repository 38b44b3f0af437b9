"""What the commands share: exit codes, the delegate's flags, and output."""

import argparse
import json
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from tflite_gl import GLDelegate, GLUnavailableError
from tflite_gl import options as delegate_options
from tflite_gl.internal import device_of


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    BAD_INPUT = 2
    UNAVAILABLE = 3
    INTERRUPTED = 130


class CommandError(Exception):
    """Ends the command with one line, and no traceback."""

    def __init__(self, message: str, code: Exit = Exit.BAD_INPUT) -> None:
        super().__init__(message)
        self.code = code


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
        "--exclude", action="append", metavar="OPS", help="ops to leave on the CPU, with commas"
    )
    group.add_argument("--cache-dir", metavar="DIR", help="'none' turns the cache off")
    group.add_argument("--limits", choices=delegate_options.LIMITS, help="default: device")


def given_options(arguments: argparse.Namespace) -> dict[str, Any]:
    given = {
        name: value for name in _OPTION_NAMES if (value := getattr(arguments, name)) is not None
    }
    if "exclude" in given:
        try:
            given["exclude"] = delegate_options.op_names(",".join(given["exclude"]))
        except ValueError as error:
            raise CommandError(str(error)) from None
    return given


def make_delegate(arguments: argparse.Namespace, **overrides: Any) -> GLDelegate:
    try:
        return GLDelegate(**given_options(arguments) | overrides)
    except GLUnavailableError:
        raise
    except ValueError as error:
        raise CommandError(str(error)) from None


def renderer_of(delegate: GLDelegate) -> str:
    return device_of(delegate).renderer


def progress() -> Progress:
    """On standard error, and only where that is a terminal."""
    console = Console(stderr=True)
    return Progress(console=console, transient=True, disable=not console.is_terminal)


def print_json(result: object) -> None:
    print(json.dumps(result, indent=2))


def say(text: str = "") -> None:
    Console(markup=False, highlight=False, soft_wrap=True).print(text)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A heading that starts with '>' aligns its column to the right."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in headings:
        justify: Any = "right" if heading.startswith(">") else "left"
        table.add_column(heading.lstrip(">"), justify=justify, overflow="fold")
    for row in rows:
        table.add_row(*map(str, row))
    console = Console(markup=False, highlight=False)
    # A pipe has no width, and whatever reads it wants whole lines.
    console.width = console.width if console.is_terminal else 200
    console.print(table)
