"""A conversation with a language model."""

import copy
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tflite_gl.language import pictures
from tflite_gl.language.answer import Answer
from tflite_gl.language.escaping import Escaper
from tflite_gl.language.feeds import Token
from tflite_gl.language.generation import TextGenerator
from tflite_gl.language.messages import ImagePart, Message, read_messages
from tflite_gl.language.template import ChatTemplate
from tflite_gl.language.tokenizers import any_of
from tflite_gl.language.vision import PLACEHOLDERS, Vision


class _Prompt(NamedTuple):
    """A conversation as the template rendered it, with its images and its tokens."""

    text: str
    ending: str
    images: list[str]
    """The conversation's image files in base64, in order."""
    tokens: list[Token]


class _Turn(NamedTuple):
    prompt: _Prompt
    tokens: list[Token]
    """A copy of the prompt's tokens, to which the answer appends its own."""
    answer: Answer
    reply: dict[str, Any]
    """The answer's entry in `messages`."""


class _Spelling(NamedTuple):
    """Two tokenizations of a conversation up to an answer's end: re-encoded, and as generated.

    They can differ, because a model may generate a text with other tokens than `encode` gives.
    """

    by_tokenizer: list[Token]
    by_model: list[Token]


class Chat:
    """A conversation with a language model.

    Its earlier turns stay in the KV cache until the model runs on a different text.
    """

    def __init__(
        self,
        generator: TextGenerator,
        vision: Vision,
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
        self._generator, self._vision, self._template = generator, vision, template
        markup = [template.source, *generator.markup, *vision.markup]
        self._escaper = Escaper(generator.tokenizer, markup, PLACEHOLDERS)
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
        images: Sequence[pictures.ImageSource] = (),
    ) -> Answer:
        """Adds a message to the conversation, and returns the model's answer.

        `images` are paths or Pillow images, which come before the text. If the previous answer is
        partly read, it is cut off there. If it has not been started, it is generated in full first,
        and can still be read.

        Raises:
            ValueError: The message does not fit the context, an image cannot be read, or
                `messages` or an argument is invalid. The conversation stays as it was.
        """
        settings = self._generator.settings(max_tokens, (temperature, top_k, top_p, seed), stop)
        message, prompt = self._prepare(text, images)
        pieces = self._generator.generate(tokens := [*prompt.tokens], settings, (), prompt.ending)
        reply = {"role": "assistant", "content": ""}
        answer = Answer(pieces, lambda so_far: reply.update(content=so_far))
        if self._latest:
            self._latest.answer.close()
        self.messages += (message, reply)
        self._latest = _Turn(prompt, tokens, answer, reply)
        return answer

    def count_tokens(self, text: str, *, images: Sequence[pictures.ImageSource] = ()) -> int:
        """Returns the number of tokens in the prompt that `send` would make for this message."""
        return len(self._prepare(text, images)[1].tokens)

    def _prepare(
        self, text: str, images: Sequence[pictures.ImageSource]
    ) -> tuple[dict[str, Any], _Prompt]:
        """Returns the user's new message, and the prompt for the conversation including it."""
        if not isinstance(text, str):
            raise TypeError(f"a message must be a str, not {type(text).__name__}")
        sources = [images] if isinstance(images, pictures.SOURCE_TYPES) else list(images)
        # These tokens keep the embeddings alive until the prompt has them too.
        loaded = [self._vision.load(source) for source in sources]
        parts = [{"type": "image", "blob": blob} for blob, _ in loaded]
        content = [*parts, {"type": "text", "text": text}] if parts else text
        message = {"role": "user", "content": content}
        read_messages(self.messages)
        if latest := self._latest:
            if not any(each is latest.reply for each in self.messages):
                latest.answer.close()  # the program has removed or replaced it
            latest.answer.generate_if_unstarted()
            self._record_spelling(latest)
        return message, self._prompt_for(read_messages([*self.messages, message]))

    def _prompt_for(self, messages: list[Message]) -> _Prompt:
        parts = [part for message in messages for part in message.parts]
        self._generator.require_length(sum(len(part) for part in parts if isinstance(part, str)))
        text, ending = self._template.render([self._escaped(message) for message in messages])
        self._generator.require_length(len(text))
        images = [part.blob for part in parts if isinstance(part, ImagePart)]
        return _Prompt(text, ending, images, self._respelt(self._encode(text, images)))

    def _escaped(self, message: Message) -> Message:
        parts = [self._escaper.escape(p) if isinstance(p, str) else p for p in message.parts]
        for text in (part for part in parts if isinstance(part, str)):
            self._escaper.require_plain(text)
        return Message(message.role, tuple(parts))

    def _encode(self, prompt: str, images: list[str]) -> list[Token]:
        """Tokenizes a prompt, with each image's soft tokens in place of its placeholder."""
        resolved = self._escaper.resolve(prompt)
        encoded = [self._vision.tokens_for(blob) for blob in images]
        *before_images, last = re.split(any_of(PLACEHOLDERS), resolved) if images else [resolved]
        if len(before_images) != len(images):
            raise ValueError(
                f"the chat template shows {len(before_images)} of {len(images)} images"
            )
        tokens = list[Token]()
        for text, soft_tokens in zip(before_images, encoded, strict=True):
            tokens += self._escaper.encode(text + self._vision.opening)
            tokens += [*soft_tokens, *self._escaper.encode(self._vision.closing)]
        return self._generator.with_start([*tokens, *self._escaper.encode(last)])

    def _record_spelling(self, turn: _Turn) -> None:
        """Records the tokens that the model generated for an answer, for `_respelt` to restore.

        An answer is skipped if some of its tokens were reasoning or a stop string.
        """
        prompt, text = turn.prompt, turn.answer.text
        generated = [each for each in turn.tokens[len(prompt.tokens) :] if isinstance(each, int)]
        if self._generator.tokenizer.decode(generated) == text:
            tokens = self._encode(prompt.text + self._escaper.escape(text), prompt.images)
            self._spellings = [each for each in self._spellings if _is_prefix(each, tokens[:-1])]
            if tokens != turn.tokens:
                self._spellings.append(_Spelling(tokens, turn.tokens.copy()))

    def _respelt(self, tokens: list[Token]) -> list[Token]:
        """Returns `tokens` with each earlier answer in the tokens that the model generated.

        The KV cache holds those tokens, so it can be reused.
        """
        for spelling in reversed(self._spellings):
            if _is_prefix(spelling, tokens):
                return spelling.by_model + tokens[len(spelling.by_tokenizer) :]
        return tokens


def _is_prefix(spelling: _Spelling, tokens: list[Token]) -> bool:
    return tokens[: len(spelling.by_tokenizer)] == spelling.by_tokenizer
