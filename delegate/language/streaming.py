"""From tokens as they come to pieces of text, up to a stop."""

from collections.abc import Sequence

from tflite_gl.language.tokenizers import Tokenizer

# Whether a token starts with a space can depend on the one before it.
_CONTEXT_TOKENS = 4
_INCOMPLETE = "\N{REPLACEMENT CHARACTER}"


class TextStream:
    """It holds back half a character, and whatever may turn out to be the start of a stop text."""

    def __init__(self, tokenizer: Tokenizer, stops: Sequence[str], before: Sequence[int]) -> None:
        self._tokenizer, self._stops = tokenizer, stops
        self._decoded, self._pending = list(before[-_CONTEXT_TOKENS:]), list[int]()
        self._held = ""
        self.has_stopped = False

    def add(self, token: int) -> str:
        self._pending.append(token)
        return self._release(is_last=False)

    def end(self) -> str:
        return "" if self.has_stopped else self._release(is_last=True)

    def _release(self, *, is_last: bool) -> str:
        known = self._tokenizer.decode(self._decoded)
        text = self._tokenizer.decode(self._decoded + self._pending)
        if not is_last and (text.endswith(_INCOMPLETE) or len(text) <= len(known)):
            return ""
        self._decoded, self._pending = self._pending, []
        text = self._held + text[len(known) :]
        if found := [text.index(stop) for stop in self._stops if stop in text]:
            self.has_stopped = True
            return text[: min(found)]
        starts = range(len(text) if not is_last else 0)
        cut = next(
            (n for n in starts if any(s.startswith(text[n:]) for s in self._stops)), len(text)
        )
        self._held = text[cut:]
        return text[:cut]
