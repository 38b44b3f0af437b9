"""Helper functions that the examples share."""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

from tflite_gl import read_image

try:
    from ai_edge_litert.interpreter import Interpreter
except ImportError:  # 32-bit Arm has only tflite-runtime
    from tflite_runtime.interpreter import Interpreter


def open_model(model: Path | bytes, delegates=()):
    source = {"model_content": model} if isinstance(model, bytes) else {"model_path": str(model)}
    try:
        return Interpreter(**source, experimental_delegates=list(delegates))
    except ValueError as error:
        sys.exit(f"Cannot load the model: {error}")


def load(model: Path | bytes, delegates=()):
    """Returns an interpreter with its tensors allocated."""
    interpreter = open_model(model, delegates)
    interpreter.allocate_tensors()
    return interpreter


def infer(interpreter, values: np.ndarray) -> list[np.ndarray]:
    detail = interpreter.get_input_details()[0]
    if values.shape != tuple(detail["shape"]):
        interpreter.resize_tensor_input(detail["index"], values.shape, strict=True)
        interpreter.allocate_tensors()
    interpreter.set_tensor(detail["index"], values)
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


def print_difference(gpu: list[np.ndarray], cpu: list[np.ndarray]) -> None:
    pairs = zip(gpu, cpu, strict=True)
    largest = max(np.abs(ours.astype(float) - theirs).max() for ours, theirs in pairs)
    print(f"Largest difference from the CPU: {largest:.2g}")


def printable(text: str) -> str:
    """Escapes the characters that a terminal would act on."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def open_photo(path: Path, mode: str = "RGB") -> Image.Image:
    try:
        return read_image(path, mode)
    except ValueError as error:
        sys.exit(f"Cannot read the photo {path}: {error}")


def open_tokenizer(path: Path):
    from tokenizers import Tokenizer  # only the examples with text need it

    try:
        return Tokenizer.from_str(path.read_text(encoding="utf-8-sig")).compile()
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot read the tokenizer {path}, which must be a tokenizer.json: {error}")
