"""Fetches SmolLM2 or MiniLM from Hugging Face, and writes it as model.tflite with its tokenizer.

It runs in an environment of its own: see docs/language-models.md.
"""

import argparse
import importlib
import shutil
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import litert_torch
import torch
import transformers
from ai_edge_litert import schema_py_generated
from ai_edge_quantizer import quantizer, recipe
from huggingface_hub import hf_hub_download

REPOSITORIES = {
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
}
RECIPES = {"float32": None, "int8": recipe.dynamic_wi8_afp32, "int4": recipe.dynamic_wi4b32_afp32}
PREFILL_TOKENS, CONTEXT_TOKENS, SENTENCE_TOKENS = 32, 1280, 128


def generative(module: str):
    """A part of litert_torch.generative, which asks TensorFlow for nothing but the schema."""
    name = "tensorflow.lite.python"
    sys.modules[name] = SimpleNamespace(schema_py_generated=schema_py_generated)
    try:
        return importlib.import_module(f"litert_torch.generative.{module}")
    finally:
        del sys.modules[name]


def convert_smollm2(scratch: Path) -> None:
    weights = Path(hf_hub_download(REPOSITORIES["smollm2"], "model.safetensors"))
    build = generative("examples.smollm.smollm").build_model_v2
    generative("utilities.converter").convert_to_tflite(
        build(str(weights.parent), mask_cache_size=CONTEXT_TOKENS).eval(),
        output_path=str(scratch),
        output_name_prefix="smollm2",
        prefill_seq_len=PREFILL_TOKENS,
        kv_cache_max_len=CONTEXT_TOKENS,
        quantize="none",
        export_config=generative("utilities.export_config").ExportConfig(),
    )


class TokenEncoder(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.bert = transformers.AutoModel.from_pretrained(REPOSITORIES["minilm"])

    def forward(self, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return self.bert(tokens, mask).last_hidden_state


def convert_minilm(scratch: Path) -> None:
    samples = tuple(torch.ones((1, SENTENCE_TOKENS), dtype=torch.int32) for _ in range(2))
    litert_torch.convert(TokenEncoder().eval(), samples).export(str(scratch / "minilm.tflite"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=REPOSITORIES)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--weights", choices=RECIPES, default="int8")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    tokenizer = hf_hub_download(REPOSITORIES[arguments.model], "tokenizer.json")
    shutil.copyfile(tokenizer, arguments.folder / "tokenizer.json")

    target, make_recipe = arguments.folder / "model.tflite", RECIPES[arguments.weights]
    with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
        {"smollm2": convert_smollm2, "minilm": convert_minilm}[arguments.model](Path(scratch))
        (converted,) = Path(scratch).glob("*.tflite")
        if make_recipe:
            result = quantizer.Quantizer(str(converted), make_recipe()).quantize()
            result.export_model(str(target), overwrite=True)
        else:
            converted.replace(target)
    print(f"Wrote {target}")


if __name__ == "__main__":
    main()
