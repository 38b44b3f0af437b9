"""What a `.litertlm` bundle holds for text: its metadata, its tokenizer and its models."""

import os
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from tflite_gl.api import GLDelegate
from tflite_gl.errors import BadFileError, is_from_the_delegate
from tflite_gl.files.damage import is_damaged
from tflite_gl.files.litertlm import Section, import_text_extra, read_sections
from tflite_gl.language.tokenizers import (
    HuggingFaceTokenizer,
    SentencePieceTokenizer,
    Tokenizer,
    TooLargeTokenizerError,
)
from tflite_gl.stock.runtimes import explain_load_failure, find_runtime

TEXT_MODELS = ("prefill_decode", "embedder", "per_layer_embedder")
_CHUNK_BYTES, _MAX_SMALL_BYTES = 2**24, 2**28
_GEMMA_3_START_OF_TURN = 105
# A large model's weights usually follow a small FlatBuffer. None is longer than 2 GiB.
_FLATBUFFER_BYTES = (2**25, 2**31)
_PROTOBUFS = "litert_lm_builder.runtime.proto"


class Bundle:
    def __init__(self, file: IO[bytes], path: Path) -> None:
        self._file, self.path = file, path
        self._sections = read_sections(file, path)
        models = {each.model_type: each for each in self._sections if each.kind == "TFLiteModel"}
        self.models = {name: models.pop(name) for name in TEXT_MODELS if name in models}
        if "prefill_decode" not in self.models:
            raise BadFileError(f"{path}: the bundle has no model that prefills and decodes")
        if models:
            names = ", ".join(map(repr, models))
            message = f"only text is supported, so these parts of the bundle are unused: {names}"
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        self.metadata = self._message("LlmMetadata", "llm_metadata_pb2")
        executor = self._message("ExecutorMetadata", "executor_metadata_pb2")
        self.executor = executor.llm_executor_metadata
        self.tokenizer = self._tokenizer()
        if not self.metadata.HasField("llm_model_type") and self._has_gemma_3_vocabulary():
            self.metadata.llm_model_type.gemma3.SetInParent()

    def _has_gemma_3_vocabulary(self) -> bool:
        """LiteRT-LM recognizes Gemma 3 in this way if the metadata gives no type."""
        return self.tokenizer.id_of("<start_of_turn>") == _GEMMA_3_START_OF_TURN

    def _tokenizer(self) -> Tokenizer:
        try:
            if model := self._bytes("SP_Tokenizer"):
                return SentencePieceTokenizer(memoryview(model))
            if packed := self._bytes("HF_Tokenizer_Zlib"):
                return HuggingFaceTokenizer(memoryview(packed))
        except ImportError:
            raise
        except TooLargeTokenizerError as error:
            raise BadFileError(f"{self.path}: its tokenizer is too large: {error}") from None
        except Exception as error:  # tokenizers raises a plain Exception
            raise BadFileError(f"{self.path}: its tokenizer is damaged ({error})") from None
        raise BadFileError(f"{self.path}: the bundle has no tokenizer")

    def interpreter(self, model: str, delegate: GLDelegate, advance: Callable[[int], None]) -> Any:
        """The runtime maps only whole files, and would otherwise keep a copy in memory.

        So the model is written out to a file, whose name is gone once the runtime has opened it.
        """
        runtime, section = find_runtime(), self.models[model]
        with tempfile.TemporaryDirectory(None, "tflite-gl-", _on_disk(), True) as folder:
            with (path := Path(folder, "model.tflite")).open("wb") as copy:
                self._copy(section, copy, advance)
            if all(is_damaged(_first_bytes(path, size), runtime) for size in _FLATBUFFER_BYTES):
                raise BadFileError(f"{self.path}: its model is damaged")
            try:
                return runtime.Interpreter(str(path), experimental_delegates=[delegate])
            except (ValueError, RuntimeError) as error:
                if is_from_the_delegate(error):
                    raise
                cause = explain_load_failure(error, runtime.__name__).replace(str(path), model)
                raise BadFileError(f"{self.path}: its model cannot be loaded: {cause}") from None

    def _copy(self, section: Section, copy: IO[bytes], advance: Callable[[int], None]) -> None:
        self._file.seek(section.start)
        for done in range(0, section.size, _CHUNK_BYTES):
            chunk = self._file.read(min(section.size - done, _CHUNK_BYTES))
            try:
                advance(copy.write(chunk))
            except OSError as error:
                raise BadFileError(f"cannot write {copy.name}: {error.strerror}") from None

    def _bytes(self, kind: str) -> bytes:
        section = next((each for each in self._sections if each.kind == kind), None)
        if section is None:
            return b""
        self._file.seek(section.start)
        return self._file.read(min(section.size, _MAX_SMALL_BYTES))

    def _message(self, name: str, module: str) -> Any:
        """Empty where the bundle has none."""
        kind = getattr(import_text_extra(f"{_PROTOBUFS}.{module}"), name)
        try:
            return kind.FromString(self._bytes(f"{name}Proto"))
        except import_text_extra("google.protobuf.message").DecodeError:
            raise BadFileError(f"{self.path}: the bundle's metadata is damaged") from None


def _first_bytes(model: Path, size: int) -> bytes:
    with model.open("rb") as file:
        return file.read(min(size, model.stat().st_size))


def _on_disk() -> str | None:
    """A folder for large temporary files. /tmp is often in memory, and /var/tmp is not."""
    is_chosen = "TMPDIR" in os.environ
    return "/var/tmp" if not is_chosen and os.access("/var/tmp", os.W_OK) else None
