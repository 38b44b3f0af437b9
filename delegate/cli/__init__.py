"""The `tflite-gl` command."""

import argparse
import contextlib
import importlib
import io
import json
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NoReturn

from tflite_gl import GLUnavailableError, __version__
from tflite_gl.cli.common import CommandError, Exit, add_delegate_flags, print_json
from tflite_gl.errors import BadFileError, DelegateError, MissingPackageError
from tflite_gl.files.opening import bundled_models
from tflite_gl.injection.journal import leave_run
from tflite_gl.text import printable

_COMMANDS = ("doctor", "inspect", "verify", "bench", "tune", "run", "chat")
_Execute = Callable[[argparse.Namespace], int]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise CommandError(f"{message} (see `{self.prog} --help`)")


def _parser(argv: Sequence[str]) -> argparse.ArgumentParser:
    parser = _Parser(
        prog="tflite-gl", description="Run TensorFlow Lite models on an OpenGL ES 3.1 GPU."
    )
    parser.add_argument("--version", action="version", version=f"tflite-gl {__version__}")
    json_help = "print one JSON object in place of the tables"
    parser.add_argument("--json", action="store_true", help=json_help)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    # Import only the requested command, so that `run` adds little to its program's start-up time.
    asked = next((word for word in argv if word != "--json"), None)
    for name in [asked] if asked in _COMMANDS else _COMMANDS:
        module = importlib.import_module(f"{__name__}.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.add_argument(
            "--json", action="store_true", default=argparse.SUPPRESS, help=json_help
        )
        module.add_arguments(command)
        add_delegate_flags(command)
        command.set_defaults(module=module)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    try:
        arguments = _parser(argv).parse_args(argv)
        if arguments.command != "run":
            return _execute(arguments)
        program = arguments.module.prepare(arguments)
    except CommandError as error:
        return _fail(str(error), error.code)
    except BadFileError as error:
        return _fail(str(error), Exit.BAD_INPUT)
    except (GLUnavailableError, MissingPackageError) as error:
        return _fail(str(error), Exit.UNAVAILABLE)
    except KeyboardInterrupt:
        return _fail("interrupted", Exit.INTERRUPTED)
    except OSError as error:
        return _fail_to_write(error)
    # Run the program outside the handlers above, so that its errors reach the user unchanged.
    program()
    return Exit.OK


def _execute(arguments: argparse.Namespace) -> int:
    leave_run()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    execute = partial(_execute_once, arguments.module.execute)
    members = bundled_models(arguments.model) if "model" in arguments else []
    with warnings.catch_warnings():
        # The commands name the renderer themselves.
        warnings.filterwarnings("ignore", "tflite-gl is running on")
        code = _execute_for_each(execute, arguments, members) if members else execute(arguments)
    print(end="", flush=True)
    return code


def _execute_once(execute: _Execute, arguments: argparse.Namespace) -> int:
    try:
        return int(execute(arguments))
    except CommandError as error:
        return _fail(str(error), error.code)
    except BadFileError as error:
        return _fail(str(error), Exit.BAD_INPUT)
    except DelegateError as error:
        return _fail(str(error), Exit.FAILED)
    except MemoryError as error:
        return _fail(f"the model or its input is too large for memory. {error}", Exit.BAD_INPUT)


def _execute_for_each(execute: _Execute, arguments: argparse.Namespace, members: list[Path]) -> int:
    """Runs the command on each model in a bundle, and returns the worst exit code."""
    codes, results = [], []
    for member in members:
        own = argparse.Namespace(**vars(arguments) | {"model": member})
        label = "_".join(member.relative_to(arguments.model).parts).removesuffix(".tflite")
        for flag in ("shaders", "trace"):
            if path := getattr(arguments, flag, None):
                inside = flag == "shaders"
                place = (
                    path / f"model_{label}" if inside else f"{path.with_suffix('')}.{label}.json"
                )
                setattr(own, flag, Path(place))
        if not arguments.json:
            codes.append(execute(own))
            print()
            continue
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            codes.append(execute(own))
        result = json.loads(printed.getvalue() or "{}")
        results.append({"model": str(member), **result, "exit_code": codes[-1]})
    if arguments.json:
        print_json({"bundle": str(arguments.model), "models": results})
    # A mismatch or an error must not hide behind a model that could not be judged.
    return max(codes, key=lambda code: 0.5 if code == Exit.CANNOT_TELL else code)


def _fail(message: str, code: Exit) -> int:
    line = " ".join(message.strip().split("\n"))
    print(f"tflite-gl: {printable(line)}", file=sys.stderr)
    return int(code)


def _fail_to_write(error: OSError) -> int:
    """Reports an OSError. If it names no file, it came from writing to standard output."""
    if error.filename:
        return _fail(f"{error.filename}: {error.strerror}", Exit.BAD_INPUT)
    if error.errno is None:  # a library raised it, not a system call
        return _fail(str(error), Exit.FAILED)
    # Redirect standard output, or Python would fail again when it flushes at exit.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if isinstance(error, BrokenPipeError):
        return int(Exit.CLOSED_PIPE)
    return _fail(f"the output cannot be written: {error.strerror}", Exit.BAD_INPUT)
