"""Chooses the next token from the logits."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Sampler:
    """Samples tokens from logits.

    A setting of None takes the bundle's value. If neither gives any setting, sampling is greedy.
    """

    def __init__(
        self,
        metadata: Any,
        temperature: float | None,
        top_k: int | None,
        top_p: float | None,
        seed: int | None,
    ) -> None:
        require_number("temperature", temperature, Real, 0)
        require_number("top_k", top_k, Integral, 0)
        require_number("top_p", top_p, Real, 0, 1)
        require_number("seed", seed, Integral, 0)
        usual = metadata.sampler_params
        samples = usual.type != usual.GREEDY and usual.temperature > 0
        if temperature is None:
            is_asked = top_k is not None or top_p is not None
            temperature = usual.temperature if samples else float(is_asked)
        if top_k is None:
            top_k = max(usual.k, 0) if samples else 0
        if top_p is None:
            top_p = usual.p if samples and usual.p > 0 else 1
        if seed is None and usual.HasField("seed"):
            seed = abs(usual.seed)
        self._temperature, self._top_k, self._top_p = temperature, top_k, top_p
        self._suppressed: Sequence[int] = list(metadata.suppress_tokens.ids)
        self._random = np.random.default_rng(seed)

    @property
    def needs_logits(self) -> bool:
        """Whether sampling needs all the logits. If not, the GPU can return just their argmax."""
        return not self._is_greedy or bool(self._suppressed)

    @property
    def _is_greedy(self) -> bool:
        return self._temperature == 0 or self._top_k == 1

    def choose(self, logits: NDArray[Any]) -> int:
        scores = logits.astype(np.float64)
        scores[[token for token in self._suppressed if 0 <= token < scores.size]] = -np.inf
        if not np.isfinite(scores.max()):
            raise RuntimeError("the model's logits are not finite")
        if self._is_greedy:
            return int(scores.argmax())
        tokens = np.arange(scores.size)
        if 0 < self._top_k < scores.size:
            tokens = np.argpartition(-scores, self._top_k)[: self._top_k]
        if self._top_p < 1:
            tokens = tokens[np.argsort(-scores[tokens], kind="stable")]
        with np.errstate(over="ignore"):
            totals = np.cumsum(np.exp((scores[tokens] - scores.max()) / self._temperature))
        nucleus = totals[np.searchsorted(totals, self._top_p * totals[-1])]
        return int(tokens[np.searchsorted(totals, self._random.random() * nucleus, "right")])


def require_number(name: str, value: Any, kind: Any, least: int, most: float = math.inf) -> None:
    """Raises ValueError unless the value is None, or a finite number of this kind and range."""
    if value is not None and not (
        isinstance(value, kind) and least <= value <= most and value < math.inf
    ):
        noun = "a whole number" if kind is Integral else "a number"
        span = f"from {least} to {most}" if most < math.inf else f"from {least} up"
        raise ValueError(f"{name}={value!r} is not {noun} {span}")
