"""Talk with a language model in a .litertlm bundle."""

import argparse
import contextlib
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
from tflite_gl.language.answer import Answer
from tflite_gl.language.chat import Chat
from tflite_gl.language.generation import Speeds
from tflite_gl.text import printable

_SAMPLING = ("temperature", "top_k", "top_p")
_OTHER_SETTINGS = ("max_tokens", "seed", "stop")
# Emoji and several scripts need these characters, and they cannot control a terminal.
_HARMLESS = frozenset("\n\t\N{ZERO WIDTH JOINER}\N{ZERO WIDTH NON-JOINER}\N{NO-BREAK SPACE}\u3000")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    whole = number(int, most=2**31)
    parser.add_argument("bundle", type=Path, metavar="MODEL", help="a .litertlm or .task file")
    parser.add_argument("--prompt", metavar="TEXT", help="answer this one message, and exit")
    parser.add_argument("--system", metavar="TEXT", help="the system prompt")
    parser.add_argument(
        "--no-thinking", action="store_true", help="ask the chat template to turn reasoning off"
    )
    parser.add_argument(
        "--stop", action="append", default=[], metavar="TEXT", help="end an answer at this text"
    )
    parser.add_argument(
        "--image", action="append", default=[], metavar="PATH", help="show it in the first message"
    )
    parser.add_argument("--max-context", type=whole, metavar="N", help="the size of the context")
    parser.add_argument("--max-tokens", type=whole, metavar="N", help="the most in each answer")
    parser.add_argument("--temperature", type=number(float, most=100), help="0 is greedy")
    parser.add_argument("--top-k", type=whole, metavar="K", help="sample among the K likeliest")
    parser.add_argument("--top-p", type=number(float, most=1), metavar="P", help="nucleus sampling")
    parser.add_argument("--seed", type=whole, help="make sampling repeatable")


def execute(arguments: argparse.Namespace) -> Exit:
    if arguments.json and arguments.prompt is None:
        raise CommandError("--json needs --prompt")
    warnings.showwarning = lambda message, *_, **__: _note(str(message))
    warnings.filterwarnings("always", "the answer was cut off")
    settings = {name: getattr(arguments, name) for name in (*_SAMPLING, *_OTHER_SETTINGS)}
    model = _load(arguments, delegate := make_delegate(arguments))
    variables = {"enable_thinking": False} if arguments.no_thinking else {}
    chat = model.chat(arguments.system, variables=variables)
    if arguments.prompt is None:
        _note(f"on {device_of(delegate).renderer}. Ctrl-C stops an answer, and Ctrl-D ends.")
        return _converse(model, chat, settings, arguments)

    with _invalid_input():
        answer = chat.send(arguments.prompt, images=arguments.image, **settings)
    with explained(arguments.bundle):
        if arguments.json:
            ending = {"reasoning": answer.reasoning, "finish_reason": answer.finish_reason}
            print_json({"answer": answer.text, **ending, **vars(model.speeds)})
        else:
            _show(answer, model)
    return Exit.OK


def _load(arguments: argparse.Namespace, delegate: GLDelegate) -> LanguageModel:
    with explained(arguments.bundle), progress() as bar:
        task = bar.add_task("Opening", total=1)
        model = LanguageModel(
            arguments.bundle,
            delegate,
            max_context=arguments.max_context,
            progress=lambda done: bar.update(task, completed=done),
        )
        bar.add_task("Compiling, and uploading the weights", total=None)
        model.warm_up(*(getattr(arguments, name) for name in _SAMPLING))
    return model


def _converse(
    model: LanguageModel, chat: Chat, settings: dict[str, Any], arguments: argparse.Namespace
) -> Exit:
    code, images = Exit.OK, arguments.image
    if images:
        with _invalid_input():  # an unreadable image would otherwise fail every message
            chat.count_tokens("", images=images)
    for line in _lines():
        try:
            with _invalid_input():
                _make_room(chat, line, model.context, settings["max_tokens"])
                answer = chat.send(line, images=images, **settings)
            images = []
            with explained(arguments.bundle):
                _show(answer, model)
        except KeyboardInterrupt:
            _note("interrupted")
        except CommandError as error:
            _note(str(error))
            code = code if sys.stdin.isatty() else error.code
    return code


def _make_room(chat: Chat, text: str, context: int, max_tokens: int | None) -> None:
    """Drops the oldest turns if the context has too little room left for the answer.

    The remaining turns must then be prefilled again. To make that rare, this frees half of the
    context if it can do so without dropping the latest turn.
    """
    before = chat.messages
    system = [message for message in before if message["role"] == "system"]
    turns = before[len(system) :]
    most = context - min(max_tokens or context, context // 4)
    if not turns or chat.count_tokens(text) <= most:
        return
    while turns:
        turns = turns[2:]
        chat.messages = system + turns
        if (count := chat.count_tokens(text)) <= (context // 2 if turns[2:] else most):
            break
    if count > context:
        chat.messages = before  # `send` refuses the message, so nothing is lost for it
    else:
        dropped = (len(before) - len(chat.messages)) // 2
        oldest = f"{dropped} oldest turns were" if dropped > 1 else "oldest turn was"
        _note(f"the context of {context:,} tokens is full, so the {oldest} dropped")


def _lines() -> Iterator[str]:
    sys.stdin.reconfigure(errors="replace")  # type: ignore[union-attr]
    while True:
        if sys.stdin.isatty():
            print("> ", end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()):
            return
        if text := line.removeprefix("\N{BYTE ORDER MARK}").strip():
            yield text


@contextlib.contextmanager
def _invalid_input() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise CommandError(str(error)) from None


def _show(answer: Answer, model: LanguageModel) -> None:
    """Prints the answer to standard output, and its reasoning and speeds to standard error."""
    in_reasoning = False
    try:
        for text, is_reasoning in answer.with_reasoning():
            if in_reasoning and not is_reasoning:
                print(file=sys.stderr)
            in_reasoning = is_reasoning
            safe = "".join(c if c in _HARMLESS else printable(c) for c in text)
            print(safe, end="", file=sys.stderr if is_reasoning else sys.stdout, flush=True)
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
