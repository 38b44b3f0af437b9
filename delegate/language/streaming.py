"""Decodes tokens, as they are generated, into chunks of the answer and of its reasoning."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tflite_gl.language.tokenizers import Tokenizer, any_of

# Whether a token starts with a space can depend on the tokens before it.
_CONTEXT_TOKENS = 4
_INCOMPLETE = "\N{REPLACEMENT CHARACTER}"


class Piece(NamedTuple):
    text: str
    is_reasoning: bool


class Markers(NamedTuple):
    """The stop strings that end an answer, and the tags that enclose its reasoning."""

    ends: Sequence[str] = ()
    """The bundle's stop strings, which end generation even inside the reasoning."""
    stops: Sequence[str] = ()
    """The caller's stop strings, which are ignored inside the reasoning."""
    channels: Mapping[str, str] = {}
    """Maps each tag that opens a section of reasoning to the tag that closes it."""


class TextStream:
    """Decodes tokens incrementally into chunks of answer and reasoning text.

    It holds back an incomplete character, and text that may begin a stop string or a tag.

    Args:
        tokenizer: The model's tokenizer.
        markers: The texts to look for.
        before: The tokens that the text continues.
        ending: The end of the prompt, where a template may have opened a channel already.
    """

    def __init__(
        self, tokenizer: Tokenizer, markers: Markers, before: Sequence[int] = (), ending: str = ""
    ) -> None:
        self._tokenizer, self._markers = tokenizer, markers
        self._decoded, self._pending = list(before[-_CONTEXT_TOKENS:]), list[int]()
        self._held = ""
        opened = (
            end
            for start, end in markers.channels.items()
            if start in ending and not (end and end in ending.rpartition(start)[2])
        )
        self._channel_end = next(opened, None)
        """The tag that closes the current section of reasoning, or None outside reasoning."""
        self.has_stopped = False

    def add(self, token: int) -> list[Piece]:
        self._pending.append(token)
        return self._release(is_last=False)

    def end(self) -> list[Piece]:
        """Ends the stream, and returns the chunks of text that were still held back."""
        return [] if self.has_stopped else self._release(is_last=True)

    def _release(self, *, is_last: bool) -> list[Piece]:
        known = self._tokenizer.decode(self._decoded)
        text = self._tokenizer.decode(self._decoded + self._pending)
        if not is_last and (text.endswith(_INCOMPLETE) or len(text) <= len(known)):
            return []
        self._decoded, self._pending = self._pending, []
        text, pieces = self._held + text[len(known) :], list[Piece]()
        while not self.has_stopped and (found := re.search(any_of(self._awaited()), text)):
            pieces.append(self._piece(text[: found.start()]))
            self._pass(found[0])
            text = "" if self.has_stopped else text[found.end() :]
        starts, awaited = range(0 if is_last else len(text)), self._awaited()
        cut = next((n for n in starts if any(m.startswith(text[n:]) for m in awaited)), len(text))
        self._held = text[cut:]
        return [piece for piece in (*pieces, self._piece(text[:cut])) if piece.text]

    def _piece(self, text: str) -> Piece:
        return Piece(text, self._channel_end is not None)

    def _awaited(self) -> list[str]:
        ends, stops, channels = self._markers
        others = [*stops, *channels] if self._channel_end is None else [self._channel_end]
        return list(filter(None, [*ends, *others]))

    def _pass(self, marker: str) -> None:
        if marker == self._channel_end:
            self._channel_end = None
        elif marker in self._markers.ends or marker in self._markers.stops:
            self.has_stopped = True
        else:
            self._channel_end = self._markers.channels[marker]
