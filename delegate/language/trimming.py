"""Sets a decoder's context length and drops unused signatures, before the runtime loads it.

An exporter leaves the context length open by using a prime number for it, usually 32,003. LiteRT-LM
replaces this placeholder and its multiples in the model's shapes, and so do we.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tflite_gl.errors import BadFileError
from tflite_gl.files.mapped_model import MappedModel
from tflite_gl.kernels.logical.tensor import Array, Shape
from tflite_gl.language.bundle import Bundle
from tflite_gl.language.layout import MASKS, POSITIONS

_DEFAULT_CONTEXT, _ROUNDING = 4096, 256
_MAX_RANK = 8


def trim_decoder(model: MappedModel, bundle: Bundle, max_context: int | None) -> bool:
    """Replaces a decoder's placeholder context length, and drops its unused signatures.

    Returns whether there was a placeholder. A prefill that is longer than the cache is invalid, and
    LoRA signatures need an adapter's weights. Either would keep the KV cache off the GPU, since all
    signatures share it.
    """
    signatures = model.signatures()
    if not (decode := signatures.get("decode")):
        return False
    width = context = _last_dimension(decode, MASKS)
    if is_placeholder := _is_placeholder(width, _last_dimension(decode, ("logits",))):
        require_context(bundle, max_context, width)
        context = max_context or _default_context(width, bundle.metadata)
        _replace_size(model, width, context)
    prefills = [
        name
        for name, shapes in signatures.items()
        if name.startswith("prefill")
        and "lora" not in name
        and _last_dimension(shapes, MASKS) in (0, width)
        and _last_dimension(shapes, POSITIONS) <= (context or math.inf)
    ]
    model.keep_signatures({"decode", *prefills})
    return is_placeholder


def require_context(bundle: Bundle, max_context: int | None, most: int) -> None:
    if max_context and max_context > most:
        sizes = f"max_context is {max_context:,}, but the model holds only {most:,} tokens"
        raise BadFileError(f"{bundle.path}: {sizes}")


def _last_dimension(shapes: Mapping[str, Shape], names: tuple[str, ...]) -> int:
    """Returns the last dimension of the first of `names` in `shapes`, or 0 if none is there."""
    return next((shapes[name][-1] for name in names if shapes.get(name)), 0)


def _is_placeholder(width: int, vocabulary: int) -> bool:
    # A smaller prime costs little if it is taken literally, and could divide other dimensions.
    is_prime = width > _ROUNDING and all(width % n for n in range(2, math.isqrt(width) + 1))
    return is_prime and vocabulary % width != 0


def _default_context(placeholder: int, metadata: Any) -> int:
    """Returns the context that LiteRT-LM chooses if the program asks for none."""
    wanted = metadata.max_num_tokens if metadata.max_num_tokens > 0 else _DEFAULT_CONTEXT
    return wanted if wanted < placeholder else placeholder // _ROUNDING * _ROUNDING


def _replace_size(model: MappedModel, placeholder: int, context: int) -> None:
    """Replaces the placeholder length with `context`, and scales its multiples likewise.

    This covers the tensors' shapes, and small integer constants, which hold shapes.
    """

    def replaced(sizes: Array) -> Array | None:
        if not any(size > 0 and size % placeholder == 0 for size in sizes.tolist()):
            return None
        is_multiple = (sizes > 0) & (sizes % placeholder == 0)
        return np.where(is_multiple, sizes // placeholder * context, sizes)

    integers = {model.schema.TensorType.INT32: "<i4", model.schema.TensorType.INT64: "<i8"}
    for key, tensor in model.tensors.items():
        for shape in (tensor.ShapeAsNumpy(), tensor.ShapeSignatureAsNumpy()):
            if np.ndim(shape) and (sizes := replaced(shape)) is not None:
                model.edit(shape, sizes)
        if key in model.constants and tensor.Type() in integers:
            values = model.constants[key].view(integers[tensor.Type()])
            if values.size <= _MAX_RANK and (sizes := replaced(values)) is not None:
                model.constants[key] = sizes
