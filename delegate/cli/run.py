"""Run an unchanged Python program, with the delegate added to each Interpreter that it makes."""

import argparse
import atexit
import importlib.util
import json
import os
import runpy
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from tflite_gl.cli.common import CommandError, Exit, given_options
from tflite_gl.injection.activity import ACTIVITY, COMPILED_MODEL, NO_INTERPRETER
from tflite_gl.injection.journal import Journal, empty_summary
from tflite_gl.options import PREFERENCES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--report", action="store_true", help="print the delegate's report at the end"
    )
    parser.add_argument(
        "--profile", action="store_true", help="like --report, with each dispatch's time"
    )
    parser.add_argument(
        "--fallback",
        action="store_true",
        help="with no usable driver, or if delegation fails, warn once and use the CPU",
    )
    parser.add_argument(
        "--only-if-faster",
        action="store_true",
        help="time each model once on the GPU and the CPU, remember the result, and use the faster",
    )
    parser.add_argument(
        "--prefer",
        choices=PREFERENCES,
        default="latency",
        help="cpu_time uses whichever takes less CPU time, and implies --only-if-faster",
    )
    parser.add_argument("-m", dest="is_module", action="store_true", help="PROGRAM is a module")
    parser.add_argument("program", metavar="PROGRAM", help="a script, or with -m a module")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, metavar="ARGS")


def prepare(arguments: argparse.Namespace) -> Callable[[], None]:
    """Validates the arguments, and returns a function that runs the program as Python would."""
    name = arguments.program
    options = given_options(arguments) | ({"profile": True} if arguments.profile else {})
    form = "json" if arguments.json else "text" if arguments.report or arguments.profile else None
    run = Journal(options, arguments.fallback, arguments.only_if_faster, arguments.prefer, form)
    if arguments.is_module:
        sys.path.insert(0, str(Path.cwd()))
        if importlib.util.find_spec(name.partition(".")[0] or "?") is None:
            raise CommandError(f"{name}: No such module")
        start = partial(runpy.run_module, name, run_name="__main__", alter_sys=True)
    elif _is_a_model(Path(name)):
        raise CommandError(f"{name}: `run` takes a Python program; for a model, try `bench`")
    elif Path(name).exists():
        sys.path.insert(0, str(Path(name).resolve().parent))
        start = partial(runpy.run_path, name, run_name="__main__")
    else:
        raise CommandError(f"{name}: No such file or directory")

    def program() -> None:
        sys.argv = [name, *arguments.arguments]
        handler = _ExitHandler(run)
        # Register this before the program's own handlers, so that it runs after them and after the
        # last thread has ended.
        atexit.register(handler.finish)
        run.lead()
        try:
            start()
        except BaseException as error:
            handler.has_failed = not isinstance(error, SystemExit) or bool(error.code)
            handler.has_crashed = not isinstance(error, SystemExit)
            raise

    return program


def _is_a_model(path: Path) -> bool:
    if not os.path.isfile(path):  # noqa: PTH113 - unlike Path, it never raises
        return False
    with path.open("rb") as file:
        head = file.read(8)
    return head[4:] == b"TFL3" or head == b"LITERTLM" or path.suffix == ".task"


class _ExitHandler:
    """Prints warnings and the report at exit, on standard error, and applies `--strict`."""

    def __init__(self, run: Journal) -> None:
        self._run = run
        self.has_failed = self.has_crashed = False

    def finish(self) -> None:
        if os.getpid() != self._run.leader:
            return
        own, children = self._run.entry(), self._run.collect()
        is_strict = self._run.options.get("strict")
        complaint = None
        if any(entry["compiled_model"] for entry in (own, *children)):
            # Otherwise the program has been warned, or has ended with the error.
            complaint = COMPILED_MODEL if is_strict and not self.has_failed else None
        elif not (ACTIVITY.made_interpreter or children or self.has_crashed):
            complaint = NO_INTERPRETER
        if complaint:
            print(f"tflite-gl: {complaint}", file=sys.stderr)
        self._report(own["report"], [entry for entry in children if entry["report"]])
        if complaint and is_strict and not self.has_failed:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(Exit.FAILED)  # an exit handler has no other way to set the code

    def _report(self, own: Any, children: list[dict[str, Any]]) -> None:
        if self._run.report == "json":
            others = [{"process": entry["process"], **entry["report"]} for entry in children]
            result = (own or empty_summary()) | {"children": others} if own or others else None
            print(json.dumps(result), file=sys.stderr)
            return
        if own:
            print(own, file=sys.stderr)
        for entry in children:
            print(f"In process {entry['process']}:\n{entry['report']}", file=sys.stderr)
