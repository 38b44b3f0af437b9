"""A conversation as the text that its model was trained on."""

import datetime
import json
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

from jinja2 import TemplateError
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tflite_gl.text import printable

_MAX_CHARACTERS = 2**24


class Message(NamedTuple):
    role: str
    """system, user or assistant"""
    content: str


class ChatTemplate:
    """The bundle's Jinja template, or else its prefix and suffix for each role."""

    def __init__(self, metadata: Any, start_text: str, end_text: str) -> None:
        self._source, self._affixes = metadata.jinja_prompt_template, metadata.prompt_templates
        self._names = {"bos_token": start_text, "eos_token": end_text}

    def render(self, messages: Sequence[Message]) -> str:
        """Up to where the model's answer starts."""
        if not self._source:
            return self._with_affixes(messages)
        # Templates that were made from affixes know the assistant as "model".
        roles = {} if "assistant" in self._source or "model" not in self._source else _AS_MODEL
        turns = [{"role": roles.get(role, role), "content": text} for role, text in messages]
        try:
            template, text = _Sandbox().from_string(self._source, self._names), ""
            for piece in template.generate(messages=turns, add_generation_prompt=True):
                if len(text := text + piece) > _MAX_CHARACTERS:
                    _fail("its text is too long")
        except Exception as error:  # a template can raise whatever its expressions do
            raise ValueError(
                f"the bundle's chat template failed: {printable(str(error))}"
            ) from None
        return text

    def _with_affixes(self, messages: Sequence[Message]) -> str:
        text = ""
        for role, content in messages:
            role = _AS_MODEL.get(role, role)
            affixes = getattr(self._affixes, role if self._affixes.HasField(role) else "user")
            text += affixes.prefix + content + affixes.suffix
        return text + str(self._affixes.model.prefix)


_AS_MODEL = {"assistant": "model"}


class _Sandbox(ImmutableSandboxedEnvironment):
    """With the settings and helpers that Hugging Face's templates count on."""

    intercepted_binops = frozenset(("*", "**"))

    def __init__(self) -> None:
        super().__init__(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        self.globals |= {"raise_exception": _fail, "strftime_now": _strftime_now}
        self.filters["tojson"] = _to_json

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        sizes = [
            abs(each) if isinstance(each, int | float) else len(each) for each in (left, right)
        ]
        if sizes[0] * sizes[1] > (_MAX_CHARACTERS if operator == "*" else 2**10):
            _fail(f"a result of {operator} is too large")
        return super().call_binop(context, operator, left, right)


def _fail(message: str) -> NoReturn:
    raise TemplateError(message)


def _strftime_now(form: str) -> str:
    return datetime.datetime.now().astimezone().strftime(form)


def _to_json(value: object, ensure_ascii: bool = False, **keywords: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **keywords)
