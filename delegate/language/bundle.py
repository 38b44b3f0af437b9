"""The contents of a language model's bundle: its metadata, its tokenizer and its models."""

from pathlib import Path
from typing import Any

from tflite_gl.errors import BadFileError, DelegateError
from tflite_gl.files.bundle_file import BundleFile
from tflite_gl.files.litertlm import import_text_extra
from tflite_gl.files.mapped_model import MappedModel
from tflite_gl.language.task_metadata import merge_task_metadata
from tflite_gl.language.tokenizers import (
    HuggingFaceTokenizer,
    SentencePieceTokenizer,
    Tokenizer,
    TooLargeTokenizerError,
)
from tflite_gl.stock.interpreters import stock_interpreter
from tflite_gl.stock.runtimes import explain_load_failure, find_runtime

DECODER = "prefill_decode"
_MAX_METADATA_BYTES = 2**22
_GEMMA_3_START_OF_TURN = 105
_PROTOBUFS = "litert_lm_builder.runtime.proto"
# Bundles with these models are compiled for other runtimes.
_OTHER_RUNTIMES = {
    "artisan_text_decoder": (
        "it holds only weights for LiteRT-LM's own GPU engine; download the model's plain "
        ".litertlm file, without `-gpu` or `-web` in its name"
    ),
    "aux": (
        "it is compiled for an NPU; download the model's plain .litertlm file, without a chip's "
        "name in its own"
    ),
}


class Bundle(BundleFile):
    """An open `.litertlm` or `.task` file, with its metadata, tokenizer and models.

    Opening raises BadFileError if the file is damaged or has no usable decoder.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        if "aux" in self.models or DECODER not in self.models:
            causes = (cause for name, cause in _OTHER_RUNTIMES.items() if name in self.models)
            cause = next(causes, "it has no model that generates text; download a chat model")
            raise BadFileError(f"{path}: {cause}")
        self.metadata, self.executor = self._read_metadata()
        self.tokenizer = self._read_tokenizer()
        # LiteRT-LM recognizes Gemma 3 in this way if the metadata gives no type.
        is_gemma_3 = self.tokenizer.id_of("<start_of_turn>") == _GEMMA_3_START_OF_TURN
        if is_gemma_3 and not self.metadata.HasField("llm_model_type"):
            self.metadata.llm_model_type.gemma3.SetInParent()

    def load(self, model: MappedModel, delegate: object | None) -> Any:
        """Returns an interpreter for one of the bundle's models.

        Without a delegate, the interpreter runs on the CPU and copies none of the weights.
        """
        runtime, binder = find_runtime(), model.binder()
        content = model.without_weights()
        try:
            if delegate:
                delegates = [binder, delegate]
                return runtime.Interpreter(model_content=content, experimental_delegates=delegates)
            without_xnnpack = runtime.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
            return stock_interpreter(
                runtime.Interpreter,
                model_content=content,
                experimental_delegates=[binder],
                experimental_op_resolver_type=without_xnnpack,
            )
        except (ValueError, RuntimeError) as error:
            if binder.has_bound and isinstance(error, DelegateError):
                raise
            cause = explain_load_failure(error, runtime.__name__).splitlines()[0]
            raise BadFileError(f"{self.path}: its model cannot be loaded: {cause}") from None

    def _read_metadata(self) -> tuple[Any, Any]:
        """Returns the bundle's LLM metadata and executor metadata. A missing one is empty."""
        metadata = import_text_extra(f"{_PROTOBUFS}.llm_metadata_pb2").LlmMetadata()
        executor = import_text_extra(f"{_PROTOBUFS}.executor_metadata_pb2").ExecutorMetadata()
        try:
            metadata.ParseFromString(self._small_section("LlmMetadataProto"))
            executor.ParseFromString(self._small_section("ExecutorMetadataProto"))
            if parameters := self._small_section("LlmParameters"):
                merge_task_metadata(metadata, parameters)
        except import_text_extra("google.protobuf.message").DecodeError:
            raise BadFileError(f"{self.path}: the bundle's metadata is damaged") from None
        except ValueError as error:
            raise BadFileError(f"{self.path}: {error}") from None
        return metadata, executor.llm_executor_metadata

    def _small_section(self, kind: str) -> bytes:
        if len(section := self.section(kind) or b"") > _MAX_METADATA_BYTES:
            raise ValueError(f"its metadata is larger than {_MAX_METADATA_BYTES >> 20} MiB")
        return bytes(section)

    def _read_tokenizer(self) -> Tokenizer:
        try:
            if model := self.section("SP_Tokenizer"):
                return SentencePieceTokenizer(model)
            if packed := self.section("HF_Tokenizer_Zlib"):
                return HuggingFaceTokenizer(packed)
        except ImportError:
            raise
        except TooLargeTokenizerError as error:
            raise BadFileError(f"{self.path}: its tokenizer is too large: {error}") from None
        except Exception as error:  # tokenizers raises a plain Exception
            raise BadFileError(f"{self.path}: its tokenizer is damaged ({error})") from None
        raise BadFileError(f"{self.path}: the bundle has no tokenizer")
