"""A language model in a bundle."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tflite_gl.api import GLDelegate
from tflite_gl.errors import BadFileError
from tflite_gl.files.opening import opened
from tflite_gl.language.answer import Answer
from tflite_gl.language.bundle import Bundle
from tflite_gl.language.chat import Chat
from tflite_gl.language.decoder import Decoder
from tflite_gl.language.feeds import Embedder
from tflite_gl.language.generation import Speeds, TextGenerator
from tflite_gl.language.layout import EMBEDDERS, read_layout
from tflite_gl.language.sampling import Sampler
from tflite_gl.language.template import ChatTemplate
from tflite_gl.stock.signatures import read_signatures


class LanguageModel:
    """A `.litertlm` bundle on the GPU. It needs the extra `text`.

    Args:
        path: The bundle.
        delegate: The `GLDelegate` to run it on. The default is a new one.
        progress: Called with the share of the bundle that has been read, from 0 to 1.

    Raises:
        ValueError: The file is no bundle, is damaged, or holds no decoder of a known form.
    """

    __module__ = "tflite_gl"

    def __init__(
        self,
        path: str | os.PathLike[str],
        delegate: GLDelegate | None = None,
        *,
        progress: Callable[[float], object] = lambda _: None,
    ) -> None:
        with opened(Path(path)) as file:
            bundle = Bundle(file, Path(path))
            decoder = self._load(bundle, delegate or GLDelegate(), progress)
        self._generator = TextGenerator(decoder, bundle.tokenizer, bundle.metadata)

    def _load(
        self, bundle: Bundle, delegate: GLDelegate, progress: Callable[[float], object]
    ) -> Decoder:
        total, done = sum(section.size for section in bundle.models.values()), 0

        def advance(size: int) -> None:
            nonlocal done
            done += size
            progress(done / total)

        models = {name: bundle.interpreter(name, delegate, advance) for name in bundle.models}
        try:
            signatures = read_signatures(models["prefill_decode"])
            layout = read_layout(signatures, bundle.metadata, bundle.executor)
            needed = {n: model for n, model in EMBEDDERS.items() if n in layout.steps[1].inputs}
            if missing := set(needed.values()) - models.keys():
                raise ValueError(f"the bundle lacks its {missing.pop()}")
            embedders = {name: Embedder(models[model], delegate) for name, model in needed.items()}
        except ValueError as error:
            raise BadFileError(f"{bundle.path}: {error}") from None
        padding = [*bundle.tokenizer.tokens_of(bundle.metadata.pad_token), 0][0]
        return Decoder(models["prefill_decode"], delegate, layout, embedders, padding)

    @property
    def context(self) -> int:
        """The most tokens that a prompt and its answer may have together."""
        return self._generator.decoder.context

    @property
    def speeds(self) -> Speeds:
        """The token counts and times of the latest answer."""
        return self._generator.speeds

    def tokenize(self, text: str) -> list[int]:
        """Returns the ids of a text's tokens, as written and without the start token."""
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
        """Continues a text, which may spell out control tokens. No chat template is applied.

        The sampling settings default to the bundle's, or else to greedy decoding.
        """
        generator = self._generator
        settings = generator.settings(max_tokens, (temperature, top_k, top_p, seed), stop)
        generator.require_length(len(prompt))
        tokens = generator.with_start(self.tokenize(prompt))
        return Answer(generator.generate(tokens, settings, tokens, prompt))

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
        return Chat(self._generator, chosen, system, messages)

    def warm_up(
        self,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
    ) -> None:
        """Compiles the shaders and uploads the weights now, and not in the first answer."""
        sampler = Sampler(self._generator.metadata, temperature, top_k, top_p, None)
        self._generator.decoder.warm_up(for_logits=sampler.needs_logits)
