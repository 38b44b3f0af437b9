"""Infers a decoder's state tensors and context length from its signatures and metadata."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tflite_gl.stock.signatures import Port, Signature

# Exporters have used several names for each input.
TOKENS, POSITIONS = ("tokens", "token_ids"), ("input_pos", "positions")
MASKS = ("mask", "attn_mask", "mask_global")
LOCAL_MASKS = ("local_mask", "mask_local", "attn_mask_local", "local_attn_mask")
EMBEDDINGS = "embeddings"
EMBEDDERS = {EMBEDDINGS: "embedder", "per_layer_embeddings": "per_layer_embedder"}
"""Maps each of a decoder's embedding inputs to the bundle's model that computes it."""
PARAMETERS, VALID = "param_tensor", "valid_mask"
_KNOWN = {*TOKENS, *POSITIONS, *MASKS, *LOCAL_MASKS, *EMBEDDERS, PARAMETERS, VALID}
# This is ATTENTION_MASK_TYPE_VISION_BIDIRECTIONAL in the executor's metadata.
_VISION_BIDIRECTIONAL = 3


@dataclass(frozen=True)
class Layout:
    """A decoder's interface: its signatures, its state tensors and its context length."""

    steps: Mapping[int, Signature]
    """The signatures, by the number of tokens that each takes. `steps[1]` is `decode`."""
    state: Mapping[str, str]
    """Maps each input that is state to the output that is its next value."""
    context: int
    ring: int | None
    """The length of the ring buffers in which sliding-window layers keep their keys."""
    window: int | None
    is_recurrent: bool
    """Whether some state summarizes all tokens so far, and so cannot be rolled back."""
    bidirectional_masks: frozenset[str]
    """The names of the mask inputs in which an image's tokens all attend to each other."""


def read_layout(signatures: list[Signature], metadata: Any, executor: Any) -> Layout:
    """Returns a decoder's layout. Raises ValueError if its signatures are of an unknown form."""
    decode = next((each for each in signatures if each.name == "decode"), None)
    if decode is None or "logits" not in decode.outputs or _length_of(decode) != 1:
        raise ValueError("its model has no signature `decode` from one token to its logits")
    steps = {_length_of(each): each for each in (*signatures, decode)}
    state = {name: name for name in decode.inputs if name in decode.outputs}
    state |= {each.decode_input_name: each.decode_output_name for each in executor.state_buffers}
    for signature in steps.values():
        if unknown := sorted(signature.inputs.keys() - state.keys() - _KNOWN):
            raise ValueError(
                f"its signature {signature.name!r} has the unknown input {unknown[0]!r}"
            )
    if not state or not state.keys() <= decode.inputs.keys():
        raise ValueError("its model has no KV cache, or not that of its metadata")
    if any(-1 in decode.inputs[name].stored_shape for name in state):
        raise ValueError("its KV cache has a dynamic shape; export it with a fixed cache_length")

    lengths = _cache_lengths(decode, state, executor)
    mask, local = (first_of(names, decode.inputs) for names in (MASKS, LOCAL_MASKS))
    caches = [length for length in lengths if length]
    context = mask.shape[-1] if mask else max(caches, default=metadata.max_num_tokens)
    ring = min((length for length in caches if length != context), default=None)
    settings = executor.attention_mask_settings
    window = settings.sliding_window_size or ring
    # A mask that is wider than every cache covers a ring, and then the tokens that are being run.
    local_masks = (first_of(LOCAL_MASKS, each.inputs) for each in steps.values())
    if not ring and any(each and each.shape[-1] > context for each in local_masks):
        ring = context
    if local and not window:
        raise ValueError("it has a local mask, but its metadata does not give the window's size")
    return Layout(steps, state, context, ring, window, None in lengths, _bidirectional(settings))


def _bidirectional(settings: Any) -> frozenset[str]:
    local_type = settings.local_attention_mask_type or settings.attention_mask_type
    types = {MASKS: settings.attention_mask_type, LOCAL_MASKS: local_type}
    return frozenset(n for names in types if types[names] == _VISION_BIDIRECTIONAL for n in names)


def first_of(names: tuple[str, ...], ports: Mapping[str, Port]) -> Port | None:
    return next((ports[name] for name in names if name in ports), None)


def _length_of(signature: Signature) -> int:
    positions = first_of(POSITIONS, signature.inputs)
    if positions is None or not positions.shape:
        raise ValueError(f"its signature {signature.name!r} does not take input_pos")
    return positions.shape[-1]


def _cache_lengths(decode: Signature, state: Mapping[str, str], executor: Any) -> list[int | None]:
    """Returns how many tokens each state tensor holds, or None for one that is recurrent."""
    described = {each.decode_input_name: each for each in executor.state_buffers}
    mask, lengths = first_of(MASKS, decode.inputs), list[int | None]()
    for name in state:
        shape, buffer = decode.inputs[name].shape, described.get(name)
        if buffer and buffer.HasField("sequence_axis") and 0 <= buffer.sequence_axis < len(shape):
            lengths.append(shape[buffer.sequence_axis])
        elif name.startswith(("kv_cache_k", "k_cache")):
            # Keys are [batch, heads, time, depth] or [batch, time, heads, depth].
            lengths.append(mask.shape[-1] if mask and mask.shape[-1] in shape else max(shape[1:3]))
        elif not name.startswith(("kv_cache_v", "v_cache")):
            lengths.append(None)
    return lengths
