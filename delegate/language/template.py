"""Renders a conversation as a prompt, in the chat format that the model was trained on."""

import json
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tflite_gl.language import rendering
from tflite_gl.language.messages import Message
from tflite_gl.text import printable

_MAX_ERROR_CHARACTERS = 400
# The child limits its own CPU time, except on Windows.
_TIMEOUT_SECONDS = 60

# These give the same prompts as LiteRT-LM's built-in templates, for a bundle that has none.
_GEMMA = """\
{% macro show(message) %}
{% for part in message.content %}{{ part.text | trim if part.type == 'text' else image }}\
{% endfor %}
{% endmacro %}
{% set joined = system_role == 'user' and messages[0].role == 'system' %}
{% for message in (messages[1:] if joined else messages) %}
<start_of_turn>{{ {'assistant': 'model', 'system': system_role}[message.role] or 'user' }}
{{ messages[0].content[0].text + '\n\n' if joined and loop.first }}{{ show(message) }}<end_of_turn>
{% endfor %}
<start_of_turn>model
"""
_AFFIXES = """\
{% for message in messages %}
{{ affixes[message.role][0] }}\
{% for part in message.content %}{{ part.text if part.type == 'text' else image }}{% endfor %}
{{ affixes[message.role][1] }}\
{% endfor %}
{{ affixes.assistant[0] }}"""
_GEMMA_SYSTEM_ROLES = {"gemma3": "user", "gemma3n": "user", "function_gemma": "developer"}


class Rendered(NamedTuple):
    text: str
    """The prompt, up to where the model's answer starts."""
    ending: str
    """The text that the template itself writes after the last message."""


class ChatTemplate:
    """A chat template: the program's own, the bundle's, or a built-in one for the model's type."""

    def __init__(
        self, metadata: Any, source: str | None = None, variables: Mapping[str, Any] | None = None
    ) -> None:
        if not isinstance(source, str | None):
            raise TypeError(f"a template must be a str, not {type(source).__name__}")
        self._owner = "the bundle's" if source is None else "the"
        self.source = metadata.jinja_prompt_template if source is None else source
        try:
            self._variables = json.loads(json.dumps(dict(variables or {})))
        except (TypeError, ValueError) as error:
            raise ValueError(f"`variables` must be a dict that JSON can hold: {error}") from None
        if source is None and not self.source:
            self.source = _built_in(metadata)

    def render(self, messages: Sequence[Message]) -> Rendered:
        """Renders a conversation as a prompt.

        Raises ValueError if the template fails, exceeds a limit or leaves out a message.
        """
        request = {
            "path": [str(folder) for folder in sys.path if folder],
            "source": self.source,
            "variables": self._variables,
            "messages": [message.for_template() for message in messages],
        }
        reply = _render_in_child_process(request)
        if "error" in reply:
            cause = printable(reply["error"][:_MAX_ERROR_CHARACTERS])
            raise ValueError(f"{self._owner} chat template failed: {cause}")
        return Rendered(**reply)


def _built_in(metadata: Any) -> str:
    """Returns the built-in chat template for the model's type.

    For most types, it wraps each message in the prefix and suffix that the bundle gives its role.
    """
    settings: dict[str, Any] = {"image": "<start_of_image>"}
    if role := _GEMMA_SYSTEM_ROLES.get(metadata.llm_model_type.WhichOneof("model_type")):
        source, settings["system_role"] = _GEMMA, role
    else:
        given = metadata.prompt_templates
        roles = {"system": given.system, "user": given.user, "assistant": given.model}
        source, settings["affixes"] = _AFFIXES, {k: (v.prefix, v.suffix) for k, v in roles.items()}
    # A JSON value is also a Jinja literal.
    literals = {name: json.dumps(value, ensure_ascii=False) for name, value in settings.items()}
    return "".join(f"{{% set {name} = {value} %}}" for name, value in literals.items()) + source


def _render_in_child_process(request: Mapping[str, Any]) -> dict[str, str]:
    command = [sys.executable, "-I", "-S", rendering.__file__]
    too_slow = {"error": f"it runs for more than {rendering.MAX_SECONDS} s"}
    try:
        child = subprocess.run(
            command,
            input=json.dumps(request).encode(),
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
            check=False,
            start_new_session=True,  # a Ctrl-C that the program handles must not end the child
        )
    except subprocess.TimeoutExpired:
        return too_slow
    if not child.returncode:
        return dict(json.loads(child.stdout))
    if child.returncode > 0:
        return {"error": child.stderr.decode(errors="replace").strip().rpartition("\n")[2]}
    if child.returncode == -signal.SIGPROF:
        return too_slow
    # Rust aborts when an allocation fails.
    return {"error": f"it needs more than {rendering.MAX_BYTES >> 20} MiB of memory"}
