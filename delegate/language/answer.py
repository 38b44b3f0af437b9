"""The answer that `generate` and `send` return."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from typing import Literal

from tflite_gl.language.streaming import Piece

FinishReason = Literal["stop", "length", "context"]


class Answer(Iterator[str]):
    """A model's answer, which is generated while it is read. Iterating yields chunks of text.

    Reading `text`, `reasoning` or `finish_reason` of an answer that has not been started generates
    all of it. Once it has been started, they describe what has been generated so far.
    """

    def __init__(
        self,
        pieces: Generator[Piece, None, FinishReason],
        on_text: Callable[[str], object] = lambda _: None,
    ) -> None:
        self._source, self._on_text, self._unread = pieces, on_text, deque[Piece]()
        self._text = self._reasoning = ""
        self._finish_reason: FinishReason | None = None
        self._is_started = False

    def __next__(self) -> str:
        return next(piece.text for piece in self.with_reasoning() if not piece.is_reasoning)

    def with_reasoning(self) -> Iterator[Piece]:
        """Yields chunks of both the answer and the reasoning, as `(text, is_reasoning)` pairs."""
        while self._unread or self._generate_piece():
            yield self._unread.popleft()

    @property
    def text(self) -> str:
        """The answer, without its reasoning."""
        self.generate_if_unstarted()
        return self._text

    @property
    def reasoning(self) -> str:
        """The reasoning that the model wrote apart from its answer, such as Qwen 3's thoughts."""
        self.generate_if_unstarted()
        return self._reasoning

    @property
    def finish_reason(self) -> FinishReason | None:
        """The reason why the answer ended: "stop", "length" or "context". It is None until then."""
        self.generate_if_unstarted()
        return self._finish_reason

    def generate_if_unstarted(self) -> None:
        """Generates the whole answer, unless it has been started. It can still be iterated."""
        if not self._is_started:
            while self._generate_piece():
                pass

    def close(self) -> None:
        """Stops generating, and keeps the text generated so far."""
        self._source.close()

    def _generate_piece(self) -> bool:
        self._is_started = True
        try:
            piece = next(self._source)
        except StopIteration as end:
            self._finish_reason = self._finish_reason or end.value
            return False
        self._unread.append(piece)
        if piece.is_reasoning:
            self._reasoning += piece.text
        else:
            self._text += piece.text
            self._on_text(self._text)
        return True
