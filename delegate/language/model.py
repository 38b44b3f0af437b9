"""A language model, and conversations with it."""

import os
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

from tflite_gl.api import GLDelegate
from tflite_gl.errors import BadFileError
from tflite_gl.files.opening import opened
from tflite_gl.language.bundle import Bundle
from tflite_gl.language.decoder import Decoder
from tflite_gl.language.feeds import Embedder
from tflite_gl.language.layout import EMBEDDERS, read_layout
from tflite_gl.language.sampling import Sampler, require_number
from tflite_gl.language.streaming import TextStream
from tflite_gl.language.template import ChatTemplate, Message
from tflite_gl.stock.signatures import read_signatures

# No tokenizer has longer tokens, so a text of more cannot fit, and need not be read.
_MAX_TOKEN_CHARACTERS = 256


@dataclass
class Speeds:
    """Of the latest answer. The prompt's last token counts as decoded."""

    prefilled_tokens: int = 0
    prefill_seconds: float = 0
    decoded_tokens: int = 0
    decoding_seconds: float = 0


class LanguageModel:
    """A `.litertlm` bundle on the GPU. It needs the extra `text`.

    Args:
        path: The bundle.
        delegate: The `GLDelegate` to run it on. The default is a new one.
        progress: Called with the share of the bundle that has been read, from 0 to 1.

    Raises:
        ValueError: The file is no bundle, is damaged, or holds no decoder of a known form.
    """

    __module__ = "tflite_gl"

    def __init__(
        self,
        path: str | os.PathLike[str],
        delegate: GLDelegate | None = None,
        *,
        progress: Callable[[float], object] = lambda _: None,
    ) -> None:
        with opened(Path(path)) as file:
            bundle = Bundle(file, Path(path))
            self._metadata, self._tokenizer = bundle.metadata, bundle.tokenizer()
            self._decoder = self._load(bundle, delegate or GLDelegate(), progress)
        self._start = self._tokens_of(self._metadata.start_token)
        stops = [tokens for each in self._metadata.stop_tokens if (tokens := self._tokens_of(each))]
        self._stop_tokens = {tokens[0] for tokens in stops if len(tokens) == 1}
        texts = (each.token_str for each in self._metadata.stop_tokens)
        self._stop_texts = [
            *filter(None, texts),
            *(self._tokenizer.decode(t) for t in stops if t[1:]),
        ]
        ends = (self._tokenizer.decode(tokens) for tokens in (self._start, *stops[:1], []))
        self._template = ChatTemplate(self._metadata, next(ends), next(ends))
        self.speeds = Speeds()

    def _load(
        self, bundle: Bundle, delegate: GLDelegate, progress: Callable[[float], object]
    ) -> Decoder:
        total, done = sum(section.size for section in bundle.models.values()), 0

        def advance(size: int) -> None:
            nonlocal done
            done += size
            progress(done / total)

        models = {name: bundle.interpreter(name, delegate, advance) for name in bundle.models}
        try:
            signatures = read_signatures(models["prefill_decode"])
            layout = read_layout(signatures, bundle.metadata, bundle.executor)
            needed = {n: model for n, model in EMBEDDERS.items() if n in layout.steps[1].inputs}
            if missing := set(needed.values()) - models.keys():
                raise ValueError(f"the bundle lacks its {missing.pop()}")
            embedders = {name: Embedder(models[model], delegate) for name, model in needed.items()}
        except ValueError as error:
            raise BadFileError(f"{bundle.path}: {error}") from None
        self.context = layout.context
        """The most tokens that a prompt and its answer may have together."""
        padding = [*self._tokens_of(bundle.metadata.pad_token), 0][0]
        return Decoder(models["prefill_decode"], delegate, layout, embedders, padding)

    def generate(
        self,
        prompt: str,
        max_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
    ) -> Iterator[str]:
        """Continues a text, piece by piece. Settings default to the bundle's, or else to greedy."""
        sampler = Sampler(self._metadata, temperature, top_k, top_p, seed)
        tokens = self._checked(self._encode(prompt), max_tokens)
        stream = TextStream(self._tokenizer, self._stop_texts, tokens)
        return self._continue(tokens, max_tokens, sampler, stream)

    def chat(self, system: str | None = None) -> "Chat":
        """A new conversation, with an optional system prompt."""
        return Chat(self, system)

    def warm_up(
        self,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
    ) -> None:
        """Compiles the shaders and uploads the weights now, and not in the first answer."""
        sampler = Sampler(self._metadata, temperature, top_k, top_p, None)
        self._decoder.warm_up(for_logits=sampler.needs_logits)

    def _tokens_of(self, token: Any) -> list[int]:
        given = [each for each in token.token_ids.ids if each >= 0]
        return given or self._tokenizer.encode(token.token_str)

    def _encode(self, text: str) -> list[int]:
        if not isinstance(text, str):
            raise TypeError(f"a prompt must be a str, not {type(text).__name__}")
        if len(text) > _MAX_TOKEN_CHARACTERS * self.context:
            raise ValueError(f"the text is far longer than the context of {self.context:,} tokens")
        tokens = self._tokenizer.encode(text.encode(errors="replace").decode())
        return tokens if tokens[: len(self._start)] == self._start else self._start + tokens

    def _checked(self, tokens: list[int], max_tokens: int | None) -> list[int]:
        require_number("max_tokens", max_tokens, Integral, 0)
        if not tokens:
            raise ValueError("the prompt is empty")
        if len(tokens) > self.context:
            sizes = f"{len(tokens):,} tokens, and the model's context holds {self.context:,}"
            raise ValueError(f"the text has {sizes}")
        return tokens

    def _continue(
        self, tokens: list[int], max_tokens: int | None, sampler: Sampler, stream: TextStream
    ) -> Iterator[str]:
        """Appends each new token to `tokens`."""
        decoder, for_logits, began = self._decoder, sampler.needs_logits, time.perf_counter()
        count = decoder.prefill(tokens[:-1], for_logits=for_logits)
        speeds = self.speeds = Speeds(count, time.perf_counter() - began)
        while speeds.decoded_tokens != max_tokens and not stream.has_stopped:
            if len(tokens) > self.context:
                message = f"the answer was cut off: the context of {self.context:,} tokens is full"
                warnings.warn(message, RuntimeWarning, stacklevel=2)
                break
            began = time.perf_counter()
            predicted = decoder.predict(tokens, for_logits=for_logits)
            token = sampler.choose(predicted) if for_logits else int(predicted[0])
            speeds.decoded_tokens += 1
            speeds.decoding_seconds += time.perf_counter() - began
            if token in self._stop_tokens:
                break
            tokens.append(token)
            if piece := stream.add(token):
                yield piece
        if piece := stream.end():
            yield piece


class Chat:
    """A conversation. Its earlier turns stay in the model's cache, until another text is run."""

    def __init__(self, model: LanguageModel, system: str | None) -> None:
        self._model, self._messages = model, [Message("system", system)] if system else []
        self._text, self._tokens = "", list[int]()
        """The conversation as the model has seen and written it."""

    def send(
        self,
        text: str,
        max_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
    ) -> Iterator[str]:
        """The answer, piece by piece. One that is broken off counts as far as it came.

        Raises:
            ValueError: It does not fit the context. The conversation is as it was.
        """
        if not isinstance(text, str):
            raise TypeError(f"a message must be a str, not {type(text).__name__}")
        model, messages = self._model, [*self._messages, Message("user", text)]
        sampler = Sampler(model._metadata, temperature, top_k, top_p, seed)
        prompt = model._template.render(messages)
        tokens = model._checked(self._tokens_for(prompt), max_tokens)
        return self._answer(messages, prompt, tokens, max_tokens, sampler)

    def _tokens_for(self, prompt: str) -> list[int]:
        """An answer keeps the tokens that the model chose, which the tokenizer might not."""
        tokens = self._model._encode(prompt)
        if not self._text or not prompt.startswith(self._text):
            return tokens
        earlier = self._model._encode(self._text)
        return (
            self._tokens + tokens[len(earlier) :] if tokens[: len(earlier)] == earlier else tokens
        )

    def _answer(
        self,
        messages: list[Message],
        prompt: str,
        tokens: list[int],
        max_tokens: int | None,
        sampler: Sampler,
    ) -> Iterator[str]:
        model, answer, start = self._model, "", len(tokens)
        stream = TextStream(model._tokenizer, model._stop_texts, ())
        for piece in model._continue(tokens, max_tokens, sampler, stream):
            answer += piece
            self._messages = [*messages, Message("assistant", answer)]
            # Tokens that a stop text has swallowed are no part of the conversation.
            is_whole = model._tokenizer.decode(tokens[start:]) == answer
            self._text, self._tokens = (prompt + answer, tokens.copy()) if is_whole else ("", [])
            yield piece
        self._messages = [*messages, Message("assistant", answer)]
