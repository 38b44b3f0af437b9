"""Builds the inputs of one run of a decoder, other than its state."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tflite_gl.language import layout as names
from tflite_gl.language.embedder import Embedder
from tflite_gl.language.layout import Layout
from tflite_gl.stock.signatures import Port, Signature


@dataclass(frozen=True, eq=False)
class EncodedImage:
    """An image's embeddings. Instances are compared by identity."""

    rows: NDArray[Any]
    length: int
    """The number of rows that encode the image. Any further row is an end-of-image embedding."""


class SoftToken(NamedTuple):
    """A prompt token that has no id, and takes its embedding from a row of an `EncodedImage`."""

    image: EncodedImage
    row: int

    @property
    def rows_after(self) -> int:
        """The number of later rows of the same image."""
        return max(self.image.length - self.row - 1, 0)


Token = int | SoftToken


def feeds_for(
    signature: Signature,
    tokens: Sequence[Token],
    start: int,
    padding: int,
    layout: Layout,
    embedders: Mapping[str, Embedder],
) -> dict[str, Any]:
    """Returns a decoder's inputs for tokens from position `start`, padded to the signature."""
    given = names.first_of(names.POSITIONS, signature.inputs)
    assert given is not None
    places, end = np.arange(given.shape[-1]), start + len(tokens)
    # An image's positions look up token 0 in any table, as they do in LiteRT-LM.
    ids = [0 if isinstance(token, SoftToken) else token for token in tokens]
    padded, is_real = [*ids, *[padding] * (len(places) - len(ids))], places < len(ids)
    # Recurrent layers recognize padding by its token, or by a position that does not rise.
    positions = (start + places) * (is_real | (not layout.is_recurrent))
    # Padding tokens get the last token's mask, since a fully masked row is slow.
    queries = np.minimum(start + places, end - 1)[:, None]

    def last_keys(mask: str) -> NDArray[Any]:
        """Returns the last position that each query sees: its own, or the end of its image."""
        if mask not in layout.bidirectional_masks:
            return queries
        ahead = np.array([t.rows_after if isinstance(t, SoftToken) else 0 for t in tokens])
        return np.asarray(np.minimum(queries + ahead[queries - start], end - 1))

    feeds: dict[str, Any] = {}
    for name, port in signature.inputs.items():
        value: Any
        if name in names.EMBEDDERS:
            value = embedders[name].embed(padded)
            if name == names.EMBEDDINGS:
                _insert_images(value, tokens)
        elif name in names.TOKENS:
            value = padded
        elif name in names.POSITIONS:
            value = positions
        elif name in names.MASKS:
            value = _as_mask(np.arange(port.shape[-1]) <= last_keys(name), port)
        elif name in names.LOCAL_MASKS:
            keys = _local_keys(port.shape[-1], start, len(places), end, layout.ring)
            is_near = np.abs(keys - queries) < (layout.window or 0)
            value = _as_mask((keys >= 0) & (keys <= last_keys(name)) & is_near, port)
        elif name == names.PARAMETERS:
            value = [start, end, end, *[0] * (port.shape[-1] - 3)]
        elif name == names.VALID:
            value = is_real
        else:
            continue
        feeds[name] = np.asarray(value, port.dtype).reshape(port.shape)
    return feeds


def _insert_images(embeddings: NDArray[Any], tokens: Sequence[Token]) -> None:
    for place, token in enumerate(tokens):
        if isinstance(token, SoftToken):
            embeddings[place] = token.image.rows[token.row]


def _local_keys(width: int, start: int, count: int, end: int, ring: int | None) -> NDArray[Any]:
    """Returns the token position of each key under a sliding-window mask, negative if unused."""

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
