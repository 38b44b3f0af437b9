"""Run an unchanged Python program, with the delegate added to each Interpreter that it makes."""

import argparse
import importlib.util
import json
import runpy
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tflite_gl.cli.common import CommandError, given_options
from tflite_gl.cli.inspect import summarize
from tflite_gl.patching import Injection


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--report", action="store_true", help="print the delegate's report at the end"
    )
    parser.add_argument(
        "--profile", action="store_true", help="the same, with each dispatch's time"
    )
    parser.add_argument("-m", dest="is_module", action="store_true", help="PROGRAM is a module")
    parser.add_argument("program", metavar="PROGRAM", help="a script, or with -m a module")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, metavar="ARGS")


def prepare(arguments: argparse.Namespace) -> Callable[[], None]:
    """Checks the command, and returns the call that runs the program as Python would."""
    name = arguments.program
    injection = Injection(given_options(arguments) | {"profile": arguments.profile})
    if arguments.is_module:
        sys.path.insert(0, str(Path.cwd()))
        if importlib.util.find_spec(name.partition(".")[0] or "?") is None:
            raise CommandError(f"{name}: No such module")
        start = partial(runpy.run_module, name, run_name="__main__", alter_sys=True)
    elif Path(name).exists():
        sys.path.insert(0, str(Path(name).resolve().parent))
        start = partial(runpy.run_path, name, run_name="__main__")
    else:
        raise CommandError(f"{name}: No such file or directory")

    def program() -> None:
        sys.argv = [name, *arguments.arguments]
        injection.install()
        try:
            start()
        finally:
            _report(injection, arguments)

    return program


def _report(injection: Injection, arguments: argparse.Namespace) -> None:
    """On standard error, since standard output is the program's."""
    delegate = injection.made
    if arguments.json:
        print(json.dumps(delegate and summarize(delegate)), file=sys.stderr)
    elif arguments.report or arguments.profile:
        text = delegate.report() if delegate else "tflite-gl: this process made no Interpreter"
        print(text, file=sys.stderr)
