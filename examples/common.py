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


def image_input(runner, channels: str | None = None) -> tuple[str, tuple[int, int]]:
    """Returns the name of a model's one input, and the (width, height) of the image that it takes.

    `channels` is "first" or "last". Raises ValueError if the input is not an image.
    """
    (name, source), *others = runner.inputs.items()
    shape = list(source.shape)
    if others or len(shape) != 4:
        raise ValueError("its input is not one image")
    counts = {"first": shape[1], "last": shape[3]}
    places = [channels] if channels else list(counts)
    # An axis of size 1 holds the channels only if no other can, since it may be a dynamic side.
    places = [p for p in places if counts[p] in (3, 4)] or [p for p in places if counts[p] == 1][:1]
    if not places:
        raise ValueError(f"its input of shape {shape} is not an image")
    if len(places) > 1:
        raise ValueError(
            f"its input of shape {shape} needs `--channels first` or `--channels last`"
        )
    if places == ["first"] and shape[1] == shape[2] == shape[3] > 1:
        raise ValueError(f"a frame can fill its input of shape {shape} only with channels last")
    return name, (shape[3], shape[2]) if places == ["first"] else (shape[2], shape[1])


def normalization_of(runner, name: str, mean=None, std=None) -> dict:
    """Returns `mean` and `std` for `to_tensor`: those given, or the model's own, or the usual ones.

    Usually the pixels span -1 to 1 in a float input, and the whole range of an integer's type.
    """
    _, dtype, (scale, zero_point) = runner.inputs[name]
    usual = 127.5, 127.5
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        steps = (limits.max - limits.min) / 255
        usual = (zero_point - limits.min) / steps, 1 / (steps * (scale or 1))
        if not scale:  # it holds pixels, and no real numbers that could be normalized
            return {"mean": usual[0], "std": usual[1]}
    own_mean, own_std = runner.normalizations.get(name, usual)
    return {"mean": own_mean if mean is None else mean, "std": own_std if std is None else std}


def infer(interpreter, values: np.ndarray) -> list[np.ndarray]:
    detail = interpreter.get_input_details()[0]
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


def save_photo(photo: Image.Image, path: Path) -> None:
    try:
        photo.save(path)
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot write {path}: {error}")


def open_tokenizer(path: Path):
    from tokenizers import Tokenizer  # only the examples with text need it

    try:
        return Tokenizer.from_str(path.read_text(encoding="utf-8-sig")).compile()
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot read the tokenizer {path}, which must be a tokenizer.json: {error}")
