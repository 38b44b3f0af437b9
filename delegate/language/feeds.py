"""The inputs of one run of a decoder, but for its state."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tflite_gl.api import GLDelegate
from tflite_gl.language import layout as names
from tflite_gl.language.layout import Layout
from tflite_gl.stock.signatures import Port, Signature, read_signatures


class Embedder:
    """A model of its own that turns tokens into one of the decoder's inputs."""

    def __init__(self, interpreter: Any, delegate: GLDelegate) -> None:
        usable = [s for s in read_signatures(interpreter) if len(s.inputs) == len(s.outputs) == 1]
        self._signatures = {int(np.prod(_only(each.inputs)[1].shape)): each for each in usable}
        if 1 not in self._signatures:
            raise ValueError("its embedder has no signature for one token")
        outputs = [name for each in usable for name in each.outputs]
        self._runner = delegate.runner(interpreter, keep=outputs)

    def embed(self, tokens: Sequence[int], port: Port) -> Any:
        """They stay on the GPU, where one run gives just what the port takes."""
        if len(tokens) in self._signatures:
            kept = self._run(tokens)
            if (kept.shape, kept.dtype) == (port.shape, port.dtype):
                return kept
            return np.asarray(kept, port.dtype).reshape(port.shape)
        rows = {token: np.asarray(self._run([token]), port.dtype) for token in set(tokens)}
        return np.stack([rows[token] for token in tokens]).reshape(port.shape)

    def _run(self, tokens: Sequence[int]) -> Any:
        signature = self._signatures[len(tokens)]
        name, port = _only(signature.inputs)
        given = np.array(tokens, port.dtype).reshape(port.shape)
        return _only(self._runner.run(signature.name, **{name: given}))[1]


def _only(ports: Mapping[str, Any]) -> tuple[str, Any]:
    return next(iter(ports.items()))


def feeds_for(
    signature: Signature,
    tokens: Sequence[int],
    start: int,
    padding: int,
    layout: Layout,
    embedders: Mapping[str, Embedder],
) -> dict[str, Any]:
    """For tokens from a position on, which `padding` fills up to the signature's length."""
    given = names.first_of(names.POSITIONS, signature.inputs)
    assert given is not None
    places, end = np.arange(given.shape[-1]), start + len(tokens)
    padded, is_real = [*tokens, *[padding] * (len(places) - len(tokens))], places < len(tokens)
    # Recurrent layers know padding by its token, or by a position that does not rise.
    positions = (start + places) * (is_real | (not layout.is_recurrent))
    # Padding sees what the last token sees, since a row without any key is slow.
    queries = np.minimum(start + places, end - 1)[:, None]

    feeds: dict[str, Any] = {}
    for name, port in signature.inputs.items():
        value: Any
        if name in names.EMBEDDERS:
            feeds[name] = embedders[name].embed(padded, port)
            continue
        if name in names.TOKENS:
            value = padded
        elif name in names.POSITIONS:
            value = positions
        elif name in names.MASKS:
            value = _as_mask(np.arange(port.shape[-1]) <= queries, port)
        elif name in names.LOCAL_MASKS:
            keys = _local_keys(port.shape[-1], start, len(places), end, layout.ring)
            is_near = keys > queries - (layout.window or 0)
            value = _as_mask((keys >= 0) & (keys <= queries) & is_near, port)
        elif name == names.PARAMETERS:
            value = [start, end, end, *[0] * (port.shape[-1] - 3)]
        elif name == names.VALID:
            value = is_real
        else:
            continue
        feeds[name] = np.asarray(value, port.dtype).reshape(port.shape)
    return feeds


def _local_keys(width: int, start: int, count: int, end: int, ring: int | None) -> NDArray[Any]:
    """The position of each key that a local mask covers. It is negative for an empty slot."""

    def in_ring(written: int, slots: int) -> NDArray[Any]:
        return np.asarray(written - 1 - (written - 1 - np.arange(slots)) % slots)

    if ring and width == ring + count:
        return np.concatenate([in_ring(start, ring), start + np.arange(count)])
    return in_ring(end, ring) if ring and width == ring else np.arange(width)


def _as_mask(is_seen: NDArray[Any], port: Port) -> NDArray[Any]:
    if port.dtype.kind != "f":
        return is_seen
    # Attention skips a key only if no score could outweigh its mask. In float16 that takes -inf.
    lowest = -np.inf if port.dtype == np.float16 else np.finfo(port.dtype).min
    masked = np.full(is_seen.shape, lowest, port.dtype)
    masked[is_seen] = 0
    return masked
