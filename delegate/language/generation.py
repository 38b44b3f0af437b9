"""The loop that generates tokens, which `generate` and conversations share."""

import time
import warnings
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

from tflite_gl.language.answer import FinishReason
from tflite_gl.language.decoder import Decoder
from tflite_gl.language.feeds import Token
from tflite_gl.language.sampling import Sampler, require_number
from tflite_gl.language.streaming import Markers, Piece, TextStream
from tflite_gl.language.tokenizers import Tokenizer

# No tokenizer has longer tokens, so a text beyond this ratio cannot fit and need not be tokenized.
_MAX_TOKEN_CHARACTERS = 256


@dataclass
class Speeds:
    """The token counts and times of one answer. The prompt's last token counts as decoded."""

    prefilled_tokens: int = 0
    prefill_seconds: float = 0
    decoded_tokens: int = 0
    decoding_seconds: float = 0


class Settings(NamedTuple):
    """The validated settings for generating one answer."""

    max_tokens: int | None
    sampler: Sampler
    markers: Markers


class TextGenerator:
    """A decoder together with its tokenizer, and the bundle's start and stop tokens."""

    def __init__(self, decoder: Decoder, tokenizer: Tokenizer, metadata: Any) -> None:
        self.decoder, self.tokenizer, self.metadata = decoder, tokenizer, metadata
        self.speeds = Speeds()
        self._start = tokenizer.tokens_of(metadata.start_token)
        stops = [tokens for each in metadata.stop_tokens if (tokens := tokenizer.tokens_of(each))]
        self._stop_tokens = {tokens[0] for tokens in stops if len(tokens) == 1}
        ends = [each.token_str for each in metadata.stop_tokens]
        ends += [tokenizer.decode(tokens) for tokens in stops if len(tokens) > 1]
        channels = {each.start: each.end for each in metadata.channels if each.start}
        self._markers = Markers(ends, (), channels)
        self.markup = [*map(tokenizer.decode, (self._start, *stops)), *channels, *channels.values()]
        """The bundle's delimiters: its start token, its stop tokens and its reasoning tags."""

    def settings(
        self, max_tokens: int | None, sampling: Sequence[Any], stop: str | Sequence[str] | None
    ) -> Settings:
        """Validates one call's settings. `sampling` is the temperature, top_k, top_p and seed."""
        require_number("max_tokens", max_tokens, Integral, 0)
        stops = [stop] if isinstance(stop, str) else [*(stop or ())]
        if not all(isinstance(text, str) and text for text in stops):
            raise ValueError("`stop` must be a list of texts, none of them empty")
        sampler = Sampler(self.metadata, *sampling)
        return Settings(max_tokens, sampler, self._markers._replace(stops=stops))

    def require_length(self, characters: int) -> None:
        """Raises ValueError if a text is so much longer than the context that it cannot fit.

        This check saves tokenizing such a text.
        """
        if characters > _MAX_TOKEN_CHARACTERS * (context := self.decoder.context):
            raise ValueError(f"the text is far longer than the context of {context:,} tokens")

    def with_start(self, tokens: Sequence[Token]) -> list[Token]:
        has_start = tokens[: len(self._start)] == self._start
        return [*tokens] if has_start else [*self._start, *tokens]

    def generate(
        self, tokens: list[Token], settings: Settings, before: Sequence[int], ending: str
    ) -> Generator[Piece, None, FinishReason]:
        """Validates the prompt now, and returns a generator of the answer's text chunks.

        The generator appends each new token to `tokens`. `before` and `ending` go to `TextStream`.
        """
        if not tokens:
            raise ValueError("the prompt is empty")
        if len(tokens) > (context := self.decoder.context):
            sizes = f"{len(tokens):,} tokens, and the model's context holds {context:,}"
            raise ValueError(f"the text has {sizes}")
        stream = TextStream(self.tokenizer, settings.markers, before, ending)
        return self._pieces(tokens, settings, stream)

    def _pieces(
        self, tokens: list[Token], settings: Settings, stream: TextStream
    ) -> Generator[Piece, None, FinishReason]:
        decoder, sampler, began = self.decoder, settings.sampler, time.perf_counter()
        count = decoder.prefill(tokens[:-1], for_logits=sampler.needs_logits)
        speeds = self.speeds = Speeds(count, time.perf_counter() - began)
        reason: FinishReason = "length"
        while speeds.decoded_tokens != settings.max_tokens and not stream.has_stopped:
            if len(tokens) > decoder.context:
                cause = f"the context of {decoder.context:,} tokens is full"
                warnings.warn(f"the answer was cut off: {cause}", RuntimeWarning, stacklevel=2)
                reason = "context"
                break
            began = time.perf_counter()
            predicted = decoder.predict(tokens, for_logits=sampler.needs_logits)
            token = sampler.choose(predicted) if sampler.needs_logits else int(predicted[0])
            speeds.decoded_tokens += 1
            speeds.decoding_seconds += time.perf_counter() - began
            if token in self._stop_tokens:
                reason = "stop"
                break
            tokens.append(token)
            yield from stream.add(token)
        yield from stream.end()
        return "stop" if stream.has_stopped else reason
