"""The `tflite-gl` command."""

import argparse
import sys
import warnings
from collections.abc import Sequence

from tflite_gl import GLUnavailableError, __version__
from tflite_gl.cli import bench, doctor, inspect, run, tune, verify
from tflite_gl.cli.common import CommandError, Exit, add_delegate_flags

_COMMANDS = {
    "doctor": doctor,
    "inspect": inspect,
    "verify": verify,
    "bench": bench,
    "tune": tune,
    "run": run,
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tflite-gl", description="Run TensorFlow Lite models on an OpenGL ES 3.1 GPU."
    )
    parser.add_argument("--version", action="version", version=f"tflite-gl {__version__}")
    json_help = "print one JSON object in place of the tables"
    parser.add_argument("--json", action="store_true", help=json_help)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in _COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.add_argument(
            "--json", action="store_true", default=argparse.SUPPRESS, help=json_help
        )
        module.add_arguments(command)
        add_delegate_flags(command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        if arguments.command == "run":
            program = run.prepare(arguments)
        else:
            with warnings.catch_warnings():
                # The commands name the renderer themselves.
                warnings.filterwarnings("ignore", "tflite-gl is running on")
                return int(_COMMANDS[arguments.command].execute(arguments))
    except CommandError as error:
        return _fail(str(error), error.code)
    except GLUnavailableError as error:
        return _fail(str(error), Exit.UNAVAILABLE)
    except KeyboardInterrupt:
        return _fail("interrupted", Exit.INTERRUPTED)
    # Outside the handlers: the program's errors are its own.
    program()
    return Exit.OK


def _fail(message: str, code: Exit) -> int:
    print(f"tflite-gl: {' '.join(message.splitlines())}", file=sys.stderr)
    return int(code)
