"""A conversation with a language model."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tflite_gl.language.answer import Answer
from tflite_gl.language.escaping import Escaper
from tflite_gl.language.generation import TextGenerator
from tflite_gl.language.messages import Message, read_messages
from tflite_gl.language.template import ChatTemplate, Rendered


class _Turn(NamedTuple):
    prompt: str
    tokens: list[int]
    """The prompt's tokens, to which the answer appends its own."""
    prompt_length: int
    answer: Answer
    reply: dict[str, Any]
    """The answer's entry in `messages`."""


class _Spelling(NamedTuple):
    """A conversation up to the end of an answer, which the model spelt with tokens of its own."""

    by_tokenizer: list[int]
    by_model: list[int]


class Chat:
    """A conversation. Its earlier turns stay in the model's cache until another text is run."""

    def __init__(
        self,
        generator: TextGenerator,
        template: ChatTemplate,
        system: str | None,
        messages: Sequence[Mapping[str, Any]],
    ) -> None:
        earlier = read_messages(messages)
        self.messages: list[dict[str, Any]] = [copy.deepcopy(dict(each)) for each in messages]
        """The conversation as dicts that JSON can hold. A program may edit it between turns."""
        if system:
            # The new system prompt replaces that of a restored conversation.
            has_one = bool(earlier) and earlier[0].role == "system"
            self.messages[:has_one] = [{"role": "system", "content": system}]
        self._generator, self._template = generator, template
        markup = [template.source, *generator.markup]
        self._escaper = Escaper(generator.tokenizer, markup, ())
        self._latest: _Turn | None = None
        self._spellings: list[_Spelling] = []

    def send(
        self,
        text: str,
        max_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        *,
        stop: Sequence[str] = (),
    ) -> Answer:
        """Adds a message to the conversation, and returns the model's answer.

        An earlier answer that is partly read ends where it is. One that has not been started is
        generated first, and can still be read.

        Raises:
            ValueError: The message does not fit the context, or `messages` or an argument is
                invalid. The conversation stays as it was.
        """
        settings = self._generator.settings(max_tokens, (temperature, top_k, top_p, seed), stop)
        message = _user_message(text)
        (prompt, ending), tokens = self._prompt_for(message)
        pieces = self._generator.generate(tokens, settings, (), ending)
        reply = {"role": "assistant", "content": ""}
        answer = Answer(pieces, lambda so_far: reply.update(content=so_far))
        if self._latest:
            self._latest.answer.close()
        self.messages += [message, reply]
        self._latest = _Turn(prompt, tokens, len(tokens), answer, reply)
        return answer

    def count_tokens(self, text: str) -> int:
        """Returns the length of the prompt that `send` would make for this message."""
        return len(self._prompt_for(_user_message(text))[1])

    def _prompt_for(self, message: dict[str, Any]) -> tuple[Rendered, list[int]]:
        read_messages(self.messages)
        if self._latest and any(each is self._latest.reply for each in self.messages):
            self._latest.answer.generate_if_unstarted()
            self._record_spelling(self._latest)
        messages = read_messages([*self.messages, message])
        texts = [part for each in messages for part in each.parts if isinstance(part, str)]
        self._generator.require_length(sum(map(len, texts)))
        prompt, ending = self._template.render([self._escaped(each) for each in messages])
        self._generator.require_length(len(prompt))
        return Rendered(prompt, ending), self._respelt(self._encode(prompt))

    def _escaped(self, message: Message) -> Message:
        parts = [self._escaper.escape(p) if isinstance(p, str) else p for p in message.parts]
        for text in (part for part in parts if isinstance(part, str)):
            self._escaper.require_plain(text)
        return Message(message.role, tuple(parts))

    def _encode(self, prompt: str) -> list[int]:
        return self._generator.with_start(self._escaper.encode(self._escaper.resolve(prompt)))

    def _record_spelling(self, turn: _Turn) -> None:
        """Remembers an answer's tokens, unless some of them were reasoning or a stop text."""
        text = turn.answer.text
        if self._generator.tokenizer.decode(turn.tokens[turn.prompt_length :]) == text:
            tokens = self._encode(turn.prompt + self._escaper.escape(text))
            self._spellings = [each for each in self._spellings if _leads(each, tokens[:-1])]
            self._spellings += [_Spelling(tokens, turn.tokens.copy())] * (tokens != turn.tokens)

    def _respelt(self, tokens: list[int]) -> list[int]:
        """Puts back the tokens that the model chose for its answers, which the cache holds."""
        for spelling in reversed(self._spellings):
            if _leads(spelling, tokens):
                return spelling.by_model + tokens[len(spelling.by_tokenizer) :]
        return tokens


def _leads(spelling: _Spelling, tokens: list[int]) -> bool:
    return tokens[: len(spelling.by_tokenizer)] == spelling.by_tokenizer


def _user_message(text: str) -> dict[str, Any]:
    if not isinstance(text, str):
        raise TypeError(f"a message must be a str, not {type(text).__name__}")
    return {"role": "user", "content": text}
