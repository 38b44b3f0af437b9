"""Fetches SmolLM2, Whisper tiny or MiniLM from Hugging Face, and converts it into a folder.

It runs in an environment of its own: see docs/language-models.md.
"""

import argparse
import importlib
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

# Transformers would mistake our `kernels` folder for its optional package.
sys.modules["kernels"] = None

import litert_torch  # noqa: E402
import torch  # noqa: E402
import transformers  # noqa: E402
import whisper_modules  # noqa: E402
from ai_edge_litert import schema_py_generated  # noqa: E402
from ai_edge_quantizer import quantizer, recipe  # noqa: E402
from huggingface_hub import hf_hub_download  # noqa: E402

REPOSITORIES = {
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "whisper": "openai/whisper-tiny",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
}
RECIPES = {"float32": "", "int8": "dynamic_wi8_afp32", "int4": "dynamic_wi4b32_afp32"}
PREFILL_TOKENS, CONTEXT_TOKENS, SENTENCE_TOKENS = 32, 1280, 128


def export_bundle(repository: str, folder: Path, weights: str) -> None:
    # The exporter needs only TensorFlow's schema module, so substitute LiteRT's.
    sys.modules["tensorflow.lite.python"] = SimpleNamespace(schema_py_generated=schema_py_generated)
    exporter = importlib.import_module("litert_torch.generative.export_hf.export")
    del sys.modules["tensorflow.lite.python"]
    exporter.export(
        repository,
        str(folder),
        prefill_lengths=[PREFILL_TOKENS],
        cache_length=CONTEXT_TOKENS,
        quantization_recipe=RECIPES[weights],
    )


def convert_whisper(repository: str):
    whisper = transformers.WhisperForConditionalGeneration.from_pretrained(repository).eval()
    features = transformers.WhisperFeatureExtractor.from_pretrained(repository)
    sound, token = whisper_modules.sample_inputs(whisper.config, features.n_samples)
    encode, decode = whisper_modules.Encode(whisper, features), whisper_modules.Decode(whisper)
    both = litert_torch.signature("encode", encode.eval(), sample_kwargs=sound)
    return both.signature("decode", decode.eval(), sample_kwargs=token).convert()


class TokenEncoder(torch.nn.Module):
    def __init__(self, repository: str) -> None:
        super().__init__()
        self.bert = transformers.AutoModel.from_pretrained(repository)

    def forward(self, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return self.bert(tokens, mask).last_hidden_state


def convert_minilm(repository: str):
    samples = tuple(torch.ones((1, SENTENCE_TOKENS), dtype=torch.int32) for _ in range(2))
    return litert_torch.convert(TokenEncoder(repository).eval(), samples)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=REPOSITORIES)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--weights", choices=RECIPES, help="default: int8, but for Whisper float32")
    arguments = parser.parse_args()
    name, folder = arguments.model, arguments.folder
    repository = REPOSITORIES[name]
    weights = arguments.weights or ("float32" if name == "whisper" else "int8")

    folder.mkdir(parents=True, exist_ok=True)
    if name == "smollm2":
        export_bundle(repository, folder, weights)
        print(f"Wrote {folder / 'model.litertlm'}")
        return
    shutil.copyfile(hf_hub_download(repository, "tokenizer.json"), folder / "tokenizer.json")
    target = str(folder / "model.tflite")
    {"whisper": convert_whisper, "minilm": convert_minilm}[name](repository).export(target)
    if RECIPES[weights]:
        result = quantizer.Quantizer(target, getattr(recipe, RECIPES[weights])()).quantize()
        result.export_model(target, overwrite=True)
    print(f"Wrote {target}")


if __name__ == "__main__":
    main()
