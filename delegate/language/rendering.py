"""Renders a chat template with MiniJinja, set up as LiteRT-LM sets it up.

A template is a program from a downloaded file, and MiniJinja cannot limit its memory. So this file
runs as a script in a child process with limits. It reads a JSON request from standard input, and
writes a JSON reply. It imports nothing from tflite_gl, so that it starts quickly.
"""

import json
import re
import signal
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

MAX_SECONDS, MAX_BYTES, MAX_CHARACTERS = 1, 2**27, 2**23
# MiniJinja charges fuel for each instruction. Most endless loops end here, well within the time.
_MAX_FUEL = 8_000_000
# The roles whose content is a string, in the order in which the forms are tried. LiteRT-LM passes
# every content as a list of parts, and most of Hugging Face's templates take only strings.
_FORMS = (
    *("", "system user assistant"),
    *("system", "assistant", "user", "system assistant", "system user", "user assistant"),
)
_SHORT_PROBE_MESSAGES = 4
# A probe shows this text only if the template prints a whole list of parts as if it were a string.
_LIST_MARKER = "70000000"

Messages = list[dict[str, Any]]
Renderer = Callable[[Messages], str]


class _LimitError(Exception):
    """The template exceeded a limit, so trying it with other inputs is pointless."""


def _renderer(source: str, variables: Mapping[str, Any]) -> Renderer:
    """Compiles a template, and returns a function that renders messages or raises ValueError."""
    from minijinja import Environment

    environment = Environment(
        # Hugging Face's `generation` tags only mark text for training.
        templates={"template": re.sub(r"\{%-? *(end)?generation *-?%\}", "", source)},
        filters={"tojson": _to_json, "lstrip": str.lstrip, "rstrip": str.rstrip},
        tests={"none": lambda value: value is None},  # an undefined value arrives as None too
        globals={"raise_exception": _raise_exception, "strftime_now": _strftime_now},
        finalizer=lambda value: _to_json(value) if isinstance(value, bool) else NotImplemented,
        fuel=_MAX_FUEL,
        debug=False,
        keep_trailing_newline=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    # LiteRT-LM adds the start token itself, and leaves both of these texts empty.
    defaults = {"bos_token": "", "eos_token": "", "add_generation_prompt": True}
    context = {**defaults, "now": int(time.time()), **variables}

    def render(messages: Messages) -> str:
        try:
            text: str = environment.render_template("template", **{**context, "messages": messages})
        except MemoryError:
            raise _LimitError(f"it needs more than {MAX_BYTES >> 20} MiB of memory") from None
        except Exception as error:  # a template can raise whatever its expressions do
            if getattr(error, "kind", "") == "OutOfFuel":
                raise _LimitError(f"it takes more than {_MAX_FUEL:,} steps") from None
            raise ValueError(getattr(error, "message", error)) from None
        if len(text) > MAX_CHARACTERS:
            raise _LimitError(f"it writes more than {MAX_CHARACTERS:,} characters")
        return text

    return render


def _to_json(value: object, ensure_ascii: bool = False, **keywords: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, default=list, **keywords)


def _raise_exception(message: str) -> NoReturn:
    raise ValueError(message)


def _strftime_now(form: str) -> str:
    return time.strftime(form, time.gmtime())


def _in_form(messages: Messages, string_roles: list[str], assistant: str) -> Messages:
    """Returns the messages in one of the formats that templates expect.

    The assistant's role is named `assistant`, and the content of each role in `string_roles` is one
    string instead of a list of parts.
    """

    def content(message: dict[str, Any]) -> Any:
        if message["role"] in string_roles:
            return "".join(part.get("text", "<start_of_image>") for part in message["content"])
        return message["content"]

    roles = {"assistant": assistant}
    return [{"role": roles.get(m["role"], m["role"]), "content": content(m)} for m in messages]


def _marker(number: int) -> str:
    """Returns the unique text that replaces a message's text in a trial rendering.

    It has only digits, which survive the template's `upper` and `trim` filters.
    """
    return f"7{number + 1:06}7"


def _probe(messages: Messages) -> Messages:
    """Returns the conversation with a `_marker` as each message's text, for a trial rendering."""

    def marked(part: dict[str, str], number: int) -> dict[str, str]:
        return {**part, "text": _marker(number), "probe": _LIST_MARKER} if "text" in part else part

    return [
        {**message, "content": [marked(part, number) for part in message["content"]]}
        for number, message in enumerate(messages)
    ]


def _names_for_assistant(render: Renderer, probe: Messages, string_roles: list[str]) -> list[str]:
    """Returns the role names to try for the assistant, in order.

    "model" comes first if the template recognizes only that name.
    """

    def rendered_as(name: str) -> str | None:
        try:
            return render(_in_form(probe[:_SHORT_PROBE_MESSAGES], string_roles, name))
        except ValueError:
            return None

    knows_only_model = rendered_as("assistant") == rendered_as("stranger") != rendered_as("model")
    return ["model", "assistant"] if knows_only_model else ["assistant", "model"]


def _render_in_full(render: Renderer, messages: Messages) -> dict[str, str]:
    """Renders the messages in the first message format for which the template omits none.

    Returns the prompt as "text", and what the template adds after the last message as "ending".
    """
    probe, omission, failure = _probe(messages), "", ""
    for string_roles in map(str.split, _FORMS):
        for assistant in _names_for_assistant(render, probe, string_roles):
            try:
                text = render(_in_form(probe, string_roles, assistant))
            except ValueError as error:
                # The form with only strings gets furthest, so its error is the most telling.
                failure = str(error) if len(string_roles) == 3 else failure
                continue
            shown = set(re.findall(r"(?=(7\d{6}7))", text))
            if missing := [m for n, m in enumerate(messages) if _marker(n) not in shown]:
                omission = f"it leaves out the text of the {missing[0]['role']} message"
            elif _LIST_MARKER not in text:
                return {
                    "text": render(_in_form(messages, string_roles, assistant)),
                    "ending": text.rpartition(_marker(len(messages) - 1))[2],
                }
    raise ValueError(omission or failure or "it prints a message as a list")


def _limit_this_process() -> None:
    """Makes the system end this process if it exceeds a limit. Windows has no such limits."""
    if sys.platform != "win32":
        import resource

        for kind, limit in ((resource.RLIMIT_AS, MAX_BYTES), (resource.RLIMIT_CORE, 0)):
            if not 0 <= resource.getrlimit(kind)[0] <= limit:
                resource.setrlimit(kind, (limit, limit))
        signal.setitimer(signal.ITIMER_PROF, MAX_SECONDS)


def main() -> None:
    request = json.load(sys.stdin)
    sys.path += request["path"]
    render = _renderer(request["source"], request["variables"])
    _limit_this_process()
    try:
        reply = _render_in_full(render, request["messages"])
    except (ValueError, _LimitError) as error:
        reply = {"error": str(error)}
    sys.stdout.write(json.dumps(reply))


if __name__ == "__main__":
    main()
