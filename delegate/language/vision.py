"""Turns images into the soft tokens that stand for them in a prompt, for Gemma 3, 3n and 4."""

import hashlib
import threading
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from tflite_gl.api import GLDelegate
from tflite_gl.kernels.logical.tensor import Array
from tflite_gl.language import pictures
from tflite_gl.language.bundle import Bundle
from tflite_gl.language.feeds import EncodedImage, SoftToken
from tflite_gl.stock.signatures import Signature, read_signatures

PLACEHOLDERS = ("<start_of_image>", "<image_soft_token>", "<|image|>")
"""The texts with which templates mark where an image goes."""
_ENCODER, _ADAPTER, _END = "vision_encoder", "vision_adapter", "end_of_vision"
# These are the text on both sides of an image, and its start token if the metadata gives none.
_FRAMING = {
    "gemma3": ("\n\n", "<start_of_image>"),
    "gemma3n": ("\n\n", "<start_of_image>"),
    "gemma4": ("", "<|image>"),
}
# Gemma 4's sizes, if its metadata gives none.
_PATCH, _POOLING, _MAX_PATCHES = 16, 3, 2520
_UNKNOWN_FORM = "the bundle's vision models have inputs of an unknown form"


class _Model:
    """One of a bundle's vision models on the GPU, with a signature for each size of input."""

    def __init__(self, bundle: Bundle, model_type: str, delegate: GLDelegate) -> None:
        interpreter = bundle.load(bundle.model(model_type), delegate)
        self.signatures = sorted(read_signatures(interpreter), key=_capacity)
        self._runner = delegate.runner(interpreter)

    def run(self, **inputs: Array) -> Mapping[str, Array]:
        """Runs the smallest signature that holds the inputs, which are padded along axis 0."""
        length = max(map(len, inputs.values()), default=0)
        signature = next((s for s in self.signatures if _capacity(s) >= length), None)
        if signature is None or len(signature.inputs) != len(inputs):
            raise ValueError(_UNKNOWN_FORM)
        feeds = {}
        for name, port in signature.inputs.items():
            given = inputs[name] if len(inputs) > 1 else next(iter(inputs.values()))
            feeds[name] = np.full(port.shape, -1 if name == "positions_xy" else 0, port.dtype)
            feeds[name][0, :length] = given
        outputs: Mapping[str, Array] = self._runner.run(signature.name, **feeds)
        return outputs


def _capacity(signature: Signature) -> int:
    return min((port.shape[1] for port in signature.inputs.values()), default=0)


class Vision:
    """Encodes images with a bundle's vision models, which are loaded for the first image."""

    def __init__(self, bundle: Bundle, delegate: GLDelegate) -> None:
        self._bundle, self._delegate, self._lock = bundle, delegate, threading.Lock()
        self._type = bundle.metadata.llm_model_type.WhichOneof("model_type")
        self._models: dict[str, _Model] = {}
        # An image's embeddings live as long as a conversation or the KV cache has its tokens.
        self._encoded = weakref.WeakValueDictionary[bytes, EncodedImage]()

    def _require_support(self) -> None:
        if _ENCODER not in self._bundle.models:
            raise ValueError("this bundle takes only text: it has no vision encoder")
        if self._type not in _FRAMING:
            raise ValueError("images are supported only for Gemma 3, Gemma 3n and Gemma 4")

    @property
    def opening(self) -> str:
        """The text that comes right before an image's soft tokens."""
        before, default = _FRAMING[self._type]
        return before + (self._text_of(self._settings.start_of_image_token) or default)

    @property
    def closing(self) -> str:
        """The text that comes right after an image's soft tokens."""
        needs_end_token = self._type == "gemma4" and _END not in self._bundle.models
        return self._end_token if needs_end_token else _FRAMING[self._type][0]

    @property
    def _end_token(self) -> str:
        return self._text_of(self._settings.end_of_image_token)

    def _text_of(self, token: Any) -> str:
        return str(token.token_str or self._bundle.tokenizer.decode(token.token_ids.ids))

    @property
    def markup(self) -> list[str]:
        """The delimiters that open and close an image in a prompt."""
        return [self.opening, self._end_token] if self._type in _FRAMING else []

    @property
    def _settings(self) -> Any:
        return getattr(self._bundle.metadata.llm_model_type, self._type)

    def load(self, source: pictures.ImageSource) -> tuple[str, list[SoftToken]]:
        """Returns an image's file in base64, as a message stores it, and its soft tokens."""
        self._require_support()
        blob = pictures.to_blob(source)
        try:
            return blob, self.tokens_for(blob)
        except ValueError as error:
            name = "the image" if isinstance(source, Image.Image) else source
            raise ValueError(f"{name}: {error}") from None

    def tokens_for(self, blob: str) -> list[SoftToken]:
        """Returns the soft tokens for a base64 image file, reusing any embeddings still in use."""
        self._require_support()
        key = hashlib.sha256(blob.encode(errors="replace")).digest()
        with self._lock:
            if not (image := self._encoded.get(key)):
                image = self._encoded[key] = self._encode(pictures.from_blob(blob))
        return [SoftToken(image, row) for row in range(len(image.rows))]

    def _model(self, model_type: str) -> _Model:
        if model_type not in self._models:
            self._models[model_type] = _Model(self._bundle, model_type, self._delegate)
        return self._models[model_type]

    def _encode(self, image: Image.Image) -> EncodedImage:
        is_gemma_4 = self._type == "gemma4"
        rows = self._encode_patches(image) if is_gemma_4 else self._encode_whole(image)
        length = len(rows)
        if is_gemma_4 and _END in self._bundle.models:
            end = _first(self._model(_END).run())
            rows = np.concatenate([rows, end.reshape(-1, rows.shape[-1])])
        return EncodedImage(rows, length)

    def _encode_whole(self, image: Image.Image) -> Array:
        """Encodes an image for Gemma 3, whose encoder takes it stretched to one size."""
        encoder = self._model(_ENCODER)
        shape = next(iter(encoder.signatures[0].inputs.values())).shape
        if len(shape) != 4 or shape[3] != 3:
            raise ValueError(_UNKNOWN_FORM)
        return self._adapt(_first(encoder.run(images=pictures.resized(image, shape[2], shape[1]))))

    def _encode_patches(self, image: Image.Image) -> Array:
        """Encodes an image for Gemma 4, whose encoder pools each block of patches into a token."""
        encoder, settings = self._model(_ENCODER), self._settings
        patch, pooling = settings.patch_width or _PATCH, settings.pooling_kernel_size or _POOLING
        merged = pooling if settings.merge_patches else 1
        patches_per_token = (pooling // merged) ** 2
        most_tokens = min(
            (settings.max_num_patches or _MAX_PATCHES) // pooling**2,
            _capacity(encoder.signatures[-1]) // patches_per_token,
        )
        patches, positions = pictures.patches(image, patch * pooling, most_tokens, patch * merged)
        outputs = encoder.run(images=patches, positions_xy=positions)
        count = outputs["mask"].sum() if "mask" in outputs else len(patches) // patches_per_token
        return self._adapt(outputs["features"][:, :count])[:count]

    def _adapt(self, features: Array) -> Array:
        """Projects the vision encoder's features to decoder embeddings, one row for each token."""
        if _ADAPTER in self._bundle.models:
            features = _first(self._model(_ADAPTER).run(features=features[0]))
        return features.reshape(-1, features.shape[-1])


def _first(outputs: Mapping[str, Array]) -> Array:
    return next(iter(outputs.values()))
