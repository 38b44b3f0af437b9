"""Runs a decoder over tokens, and keeps track of what its cache holds."""

import contextlib
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tflite_gl.api import GLDelegate
from tflite_gl.errors import typed_callback_errors
from tflite_gl.language.embedder import Embedder
from tflite_gl.language.feeds import SoftToken, Token, feeds_for
from tflite_gl.language.layout import Layout

# A run of this many tokens takes about twice as long as a run of one token.
_TOKENS_FOR_TWICE_THE_TIME = 8
# Prefill and decode sum in different orders, so their logits differ by this share of the largest.
_ROUNDING = 2e-3


class Decoder:
    """A decoder with one KV cache. Each call reuses the longest prefix that the cache holds."""

    def __init__(
        self,
        interpreter: Any,
        delegate: GLDelegate,
        layout: Layout,
        embedders: Mapping[str, Embedder],
        padding: int,
    ) -> None:
        self._interpreter, self._delegate, self._layout = interpreter, delegate, layout
        self._embedders, self._padding, self._lock = embedders, padding, threading.Lock()
        self.context = layout.context
        self._runner: Any = None
        self._runners: dict[bool, Any] = {}
        """Two runners that share a KV cache: True's returns logits, and False's their argmax."""
        self._is_invalid = False
        self._cached: list[Token] = []
        self._may_pad: bool | None = None if layout.is_recurrent else True
        """Whether a prefill may be padded, or None until `_padding_is_harmless` has run."""

    def prefill(self, tokens: Sequence[Token], *, for_logits: bool) -> int:
        """Makes the cache hold exactly these tokens. Returns how many of them had to be run."""
        with self._using(for_logits):
            return self._bring_to(tokens)

    def predict(self, tokens: Sequence[Token], *, for_logits: bool) -> Any:
        """Returns the next token's logits if `for_logits` is set, and otherwise their argmax."""
        with self._using(for_logits):
            self._bring_to(tokens[:-1])
            return self._run(tokens[-1:], 1)["logits"].reshape(-1)

    def warm_up(self, *, for_logits: bool) -> None:
        """Compiles the programs, and uploads the weights."""
        with self._using(for_logits):
            for length in (n for n in self._layout.steps if n <= self._layout.context):
                self._cached = []
                self._run([self._padding], length)
            self._clear()

    @contextlib.contextmanager
    def _using(self, for_logits: bool) -> Iterator[None]:
        with self._lock, typed_callback_errors():
            if self._is_invalid and self._runner:
                self._clear()
            self._is_invalid = True  # until the call has ended, since Ctrl-C can come anywhere
            if self._may_pad is None:
                self._may_pad = self._padding_is_harmless()
            self._choose_runner(for_logits)
            yield
            self._is_invalid = False

    def _choose_runner(self, for_logits: bool) -> None:
        if not self._runners:
            runner = self._delegate.stateful_runner(self._interpreter, self._layout.state)
            self._runners = {True: runner, False: runner.returning(argmax=["logits"])}
        self._runner = self._runners[for_logits]

    def _clear(self) -> None:
        self._cached = []
        self._runner.reset()

    def _bring_to(self, tokens: Sequence[Token]) -> int:
        layout, cached = self._layout, self._cached
        if tokens[: len(cached)] != cached:
            pairs = enumerate(zip(tokens, cached, strict=False))
            shared = next((place for place, (a, b) in pairs if a != b), len(tokens))
            # Later keys are masked and then overwritten, but a wrapped ring has lost earlier keys.
            if layout.is_recurrent or len(cached) > (layout.ring or layout.context):
                self._clear()
            else:
                del cached[shared:]
        count = len(tokens) - len(self._cached)
        while rest := tokens[len(self._cached) :]:
            self._run(*self._next_run(rest))
        return count

    def _next_run(self, rest: Sequence[Token]) -> tuple[Sequence[Token], int]:
        """Chooses the tokens to run next, and the length of the signature that runs them."""
        if self._layout.is_recurrent and self._padding in rest:
            # A recurrent model's prefill skips the pad token, so that one is decoded alone.
            rest = rest[: max(rest.index(self._padding), 1)]
        length = self._length_for(len(rest)) if rest[1:] else 1
        last = rest[:length][-1]
        if self._layout.bidirectional_masks and isinstance(last, SoftToken) and last.rows_after:
            # An image's tokens see each other only within one run, so try not to split the image.
            start, size = length - 1 - last.row, last.image.length
            if start > 0 and size <= max(self._layout.steps):
                return self._next_run(rest[:start])
            fitting = [n for n in self._layout.steps if self._fits(n, len(rest))]
            length = min((n for n in fitting if n >= start + size), default=max(fitting))
        return rest[:length], length

    def _length_for(self, count: int) -> int:
        """Chooses how many tokens the next run takes, among the sizes that the signatures offer.

        The size with the least estimated time for each of the `count` pending tokens wins.
        """
        fitting = (length for length in self._layout.steps if self._fits(length, count))
        return min(fitting, key=lambda n: (n + _TOKENS_FOR_TWICE_THE_TIME) / min(n, count))

    def _fits(self, length: int, count: int) -> bool:
        layout, start, is_padded = self._layout, len(self._cached), count < length
        if length == 1:
            return True
        if start + length > layout.context or (is_padded and not self._may_pad):
            return False
        if layout.ring is None or start + length <= layout.ring:
            return True
        # In a full ring, a chunk overwrites keys that its own queries still need. So the model
        # must attend before it writes, and the chunk must have no padding to displace more keys.
        widths = (port.shape[-1:] for port in layout.steps[length].inputs.values())
        looks_first = (layout.ring + length,) in widths
        return looks_first and not is_padded and start % layout.ring + length <= layout.ring

    def _run(self, tokens: Sequence[Token], length: int) -> Any:
        signature, start = self._layout.steps[length], len(self._cached)
        feeds = feeds_for(signature, tokens, start, self._padding, self._layout, self._embedders)
        outputs = self._runner.run(signature.name, **feeds)
        self._cached += tokens
        return outputs

    def _padding_is_harmless(self) -> bool:
        """Tests whether the recurrent layers ignore padding, which no bundle's metadata says."""
        layout = self._layout
        length = min(
            (n for n in layout.steps if 2 < n < (layout.ring or layout.context)), default=0
        )
        if not length:
            return False
        self._choose_runner(True)
        tokens, logits = [token for token in range(5, 9) if token != self._padding], []
        for runs in ([(tokens[:2], length)], [(tokens[:1], 1), (tokens[1:2], 1)]):
            for run in runs:
                self._run(*run)
            logits.append(self._run(tokens[2:3], 1)["logits"].astype(np.float32))
            self._clear()
        return bool(np.abs(logits[0] - logits[1]).max() <= _ROUNDING * np.abs(logits[1]).max())
