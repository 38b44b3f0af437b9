"""`LanguageModel`, which generates text with a `.litertlm` or `.task` bundle."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

from tflite_gl.api import GLDelegate
from tflite_gl.errors import BadFileError
from tflite_gl.language.answer import Answer
from tflite_gl.language.bundle import DECODER, Bundle
from tflite_gl.language.chat import Chat
from tflite_gl.language.decoder import Decoder
from tflite_gl.language.embedder import Embedder
from tflite_gl.language.generation import Speeds, TextGenerator
from tflite_gl.language.layout import EMBEDDERS, read_layout
from tflite_gl.language.sampling import Sampler, require_number
from tflite_gl.language.template import ChatTemplate
from tflite_gl.language.trimming import require_context, trim_decoder
from tflite_gl.language.vision import Vision
from tflite_gl.stock.signatures import read_signatures


class LanguageModel:
    """A language model on the GPU, from a `.litertlm` or `.task` bundle. It needs the extra `text`.

    Args:
        path: The bundle. Its weights are read from this file, so do not overwrite it while in use.
        delegate: The `GLDelegate` to run it on. The default is a new one.
        max_context: The most tokens that a prompt and its answer may have together. If the model's
            own context is a placeholder, the KV cache gets this size.
        progress: Called with the share of the bundle's models that have been opened, from 0 to 1.

    Raises:
        ValueError: The file is not a bundle, is damaged, or has no decoder of a known form; or
            `max_context` is more than the model can hold.
    """

    __module__ = "tflite_gl"

    def __init__(
        self,
        path: str | os.PathLike[str],
        delegate: GLDelegate | None = None,
        *,
        max_context: int | None = None,
        progress: Callable[[float], object] = lambda _: None,
    ) -> None:
        require_number("max_context", max_context, Integral, 1)
        bundle, delegate = Bundle(Path(path)), delegate or GLDelegate()
        try:
            decoder = _load_decoder(bundle, delegate, max_context and int(max_context), progress)
        except BadFileError:
            raise
        except ValueError as error:
            raise BadFileError(f"{path}: {error}") from None
        self._generator = TextGenerator(decoder, bundle.tokenizer, bundle.metadata)
        self._vision = Vision(bundle, delegate)
        bundle.drop_pages()

    @property
    def context(self) -> int:
        """The most tokens that a prompt and its answer may have together."""
        return self._generator.decoder.context

    @property
    def speeds(self) -> Speeds:
        """The token counts and times of the latest answer."""
        return self._generator.speeds

    def tokenize(self, text: str) -> list[int]:
        """Returns the token ids of a text exactly as given, with no start token added."""
        if not isinstance(text, str):
            raise TypeError(f"a text must be a str, not {type(text).__name__}")
        return self._generator.tokenizer.encode(text.encode(errors="replace").decode())

    def generate(
        self,
        prompt: str,
        max_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        *,
        stop: Sequence[str] = (),
    ) -> Answer:
        """Returns an `Answer` that continues a raw prompt. No chat template is applied.

        The prompt may contain control tokens as text. The sampling settings default to the
        bundle's, or else to greedy decoding.
        """
        generator = self._generator
        settings = generator.settings(max_tokens, (temperature, top_k, top_p, seed), stop)
        generator.require_length(len(prompt))
        tokens = self.tokenize(prompt)
        return Answer(generator.generate(generator.with_start(tokens), settings, tokens, prompt))

    def chat(
        self,
        system: str | None = None,
        *,
        messages: Sequence[Mapping[str, Any]] = (),
        template: str | None = None,
        variables: Mapping[str, Any] | None = None,
    ) -> Chat:
        """Starts a conversation, or continues an earlier one.

        Args:
            system: The system prompt. It replaces the one in `messages`, if there is one.
            messages: An earlier conversation, as `Chat.messages` held it.
            template: A Jinja chat template to use in place of the bundle's.
            variables: Variables for the template, such as `{"enable_thinking": False}`.

        Raises:
            ValueError: `messages` or `variables` is invalid.
        """
        chosen = ChatTemplate(self._generator.metadata, template, variables)
        return Chat(self._generator, self._vision, chosen, system, messages)

    def warm_up(
        self,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
    ) -> None:
        """Compiles the shaders and uploads the weights now, and not in the first answer."""
        sampler = Sampler(self._generator.metadata, temperature, top_k, top_p, None)
        self._generator.decoder.warm_up(for_logits=sampler.needs_logits)


def _load_decoder(
    bundle: Bundle,
    delegate: GLDelegate,
    max_context: int | None,
    progress: Callable[[float], object],
) -> Decoder:
    model, metadata = bundle.model(DECODER), bundle.metadata
    with bundle.damage_explained(DECODER):
        had_placeholder = trim_decoder(model, bundle, max_context)
    interpreter = bundle.load(model, delegate)
    layout = read_layout(read_signatures(interpreter), metadata, bundle.executor)
    if not had_placeholder:
        most = min(limit for limit in (layout.context, metadata.max_num_tokens) if limit > 0)
        require_context(bundle, max_context, most)
        layout = replace(layout, context=max_context or most)
    needed = {name: each for name, each in EMBEDDERS.items() if name in layout.steps[1].inputs}
    embedders: dict[str, Embedder] = {}
    for name, model_type in needed.items():
        progress((1 + len(embedders)) / (1 + len(needed)))
        if model_type not in bundle.models:
            raise ValueError(f"the bundle lacks its {model_type}")
        embedders[name] = Embedder(bundle, model_type, delegate)
    progress(1)
    padding = [*bundle.tokenizer.tokens_of(metadata.pad_token), 0][0]
    return Decoder(interpreter, delegate, layout, embedders, padding)
