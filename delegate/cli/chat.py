"""Talk with a language model in a .litertlm bundle."""

import argparse
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tflite_gl import GLDelegate, LanguageModel
from tflite_gl.cli.common import (
    CommandError,
    Exit,
    explained,
    make_delegate,
    number,
    print_json,
    progress,
)
from tflite_gl.internal import device_of
from tflite_gl.language.model import Chat, Speeds
from tflite_gl.text import printable

_SAMPLING = ("temperature", "top_k", "top_p")
# Emoji and several scripts need these, and a terminal only draws them.
_HARMLESS = frozenset("\n\t\N{ZERO WIDTH JOINER}\N{ZERO WIDTH NON-JOINER}\N{NO-BREAK SPACE}\u3000")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    whole = number(int, most=2**31)
    parser.add_argument("bundle", type=Path, metavar="MODEL", help="a .litertlm file")
    parser.add_argument("--prompt", metavar="TEXT", help="print the answer to this alone, and end")
    parser.add_argument("--system", metavar="TEXT", help="the system prompt")
    parser.add_argument("--max-tokens", type=whole, metavar="N", help="of each answer")
    parser.add_argument("--temperature", type=number(float, most=100), help="0 is greedy")
    parser.add_argument("--top-k", type=whole, metavar="K", help="sample among the K likeliest")
    parser.add_argument("--top-p", type=number(float, most=1), metavar="P", help="nucleus sampling")
    parser.add_argument("--seed", type=whole, help="for sampling that repeats")


def execute(arguments: argparse.Namespace) -> Exit:
    if arguments.json and arguments.prompt is None:
        raise CommandError("--json needs --prompt")
    warnings.showwarning = lambda message, *_, **__: _note(str(message))
    warnings.filterwarnings("always", "the answer was cut off")
    settings = {name: getattr(arguments, name) for name in (*_SAMPLING, "max_tokens", "seed")}
    model = _load(arguments, delegate := make_delegate(arguments))
    chat = model.chat(arguments.system)
    if arguments.prompt is None:
        _note(f"on {device_of(delegate).renderer}. Ctrl-C stops an answer, and Ctrl-D ends.")
        return _converse(model, chat, settings, arguments.bundle)

    pieces = _send(chat, arguments.prompt, settings)
    with explained(arguments.bundle):
        if arguments.json:
            print_json({"answer": "".join(pieces), **vars(model.speeds)})
        else:
            _show(pieces, model)
    return Exit.OK


def _load(arguments: argparse.Namespace, delegate: GLDelegate) -> LanguageModel:
    with explained(arguments.bundle), progress() as bar:
        task = bar.add_task("Reading", total=1)
        model = LanguageModel(
            arguments.bundle, delegate, progress=lambda done: bar.update(task, completed=done)
        )
        bar.add_task("Compiling, and uploading the weights", total=None)
        model.warm_up(*(getattr(arguments, name) for name in _SAMPLING))
    return model


def _converse(model: LanguageModel, chat: Chat, settings: dict[str, Any], path: Path) -> Exit:
    code = Exit.OK
    for line in _lines():
        try:
            pieces = _send(chat, line, settings)
            with explained(path):
                _show(pieces, model)
        except KeyboardInterrupt:
            _note("interrupted")
        except CommandError as error:
            _note(str(error))
            code = code if sys.stdin.isatty() else error.code
    return code


def _lines() -> Iterator[str]:
    sys.stdin.reconfigure(errors="replace")  # type: ignore[union-attr]
    while True:
        if sys.stdin.isatty():
            print("> ", end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()):
            return
        if text := line.removeprefix("\N{BYTE ORDER MARK}").strip():
            yield text


def _send(chat: Chat, text: str, settings: dict[str, Any]) -> Iterator[str]:
    try:
        return chat.send(text, **settings)
    except ValueError as error:
        raise CommandError(str(error)) from None


def _show(pieces: Iterator[str], model: LanguageModel) -> None:
    try:
        for piece in pieces:
            print("".join(c if c in _HARMLESS else printable(c) for c in piece), end="", flush=True)
    finally:
        print(flush=True)
    print(_describe(model.speeds), file=sys.stderr)


def _describe(speeds: Speeds) -> str:
    stages = (
        ("Prefill", speeds.prefilled_tokens, speeds.prefill_seconds),
        ("Decoding", speeds.decoded_tokens, speeds.decoding_seconds),
    )
    return " ".join(
        f"{stage}: {count} tokens, {count / seconds:.1f} a second."
        for stage, count, seconds in stages
        if count
    )


def _note(text: str) -> None:
    print(f"tflite-gl: {printable(text)}", file=sys.stderr)
