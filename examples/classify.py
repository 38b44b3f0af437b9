"""Names what is in a photo, with any float or quantized image classifier.

A model with metadata needs nothing else, because that holds its labels and its normalization.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

import tflite_gl
from common import image_input, normalization_of, open_model, open_photo, printable
from labels import read_labels

# The area filter averages a limited number of pixels, so Pillow first shrinks a huge photo.
MAX_REDUCTION = 64


def numbers(text: str) -> np.ndarray:
    """Parses one number for all channels, or one for each, separated by commas."""
    values = np.array(text.split(","), np.float32)
    if not np.isfinite(values).all():
        raise ValueError(text)
    return values


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("labels", type=Path, nargs="?", help="default: the model's own")
    parser.add_argument("photo", type=Path)
    default = "N or R,G,B (default: the model's own, or else 127.5 for floats)"
    parser.add_argument("--mean", type=numbers, help=f"is subtracted from each pixel: {default}")
    parser.add_argument("--std", type=numbers, help=f"then divides each pixel: {default}")
    parser.add_argument(
        "--channels", choices=("first", "last"), help="needed if the input's shape could be either"
    )
    arguments = parser.parse_intermixed_args()
    if arguments.std is not None and not arguments.std.all():
        parser.error("--std cannot be 0")
    return arguments


def labels_of(runner, path: Path | None, classes: int) -> list[str]:
    if path:
        return read_labels(path, classes)
    if len(runner.labels or ()) != classes:
        sys.exit(
            f"The model does not hold a label for each of its {classes} classes, "
            "so give a label file: classify.py MODEL LABELS PHOTO"
        )
    return runner.labels


def classify(delegate, runner, arguments: argparse.Namespace) -> np.ndarray:
    """Returns the photo's score for each class."""
    name, size = image_input(runner, arguments.channels)
    batch, *sides = runner.inputs[name].shape
    photo = open_photo(arguments.photo, "RGBA" if sorted(sides) == sorted([4, *size]) else "RGB")
    # A dynamic side is stored as 1, and takes the photo's own size.
    size = [side if side > 1 else own for side, own in zip(size, photo.size, strict=True)]
    photo.thumbnail([MAX_REDUCTION * side for side in size])
    normalization = normalization_of(runner, name, arguments.mean, arguments.std)
    image = delegate.frame(photo, photo.mode.lower()).to_tensor(
        size, filter="area", **normalization
    )
    scores, *_ = runner.run(**{name: [image] * batch}).values()
    return scores.reshape(-1)[: max(scores.shape)]


def main() -> None:
    arguments = parse_arguments()
    sys.stdout.reconfigure(errors="backslashreplace")  # for labels that the locale cannot spell
    delegate = tflite_gl.enable(fallback=True)
    runner = delegate.runner(open_model(arguments.model), dequantize=True)
    try:
        scores = classify(delegate, runner, arguments)
    except ValueError as error:
        sys.exit(f"Cannot classify with {arguments.model}: {error}.")
    labels = labels_of(runner, arguments.labels, len(scores))
    print(delegate.report())
    for index in np.argsort(-scores.astype(float), kind="stable")[:3]:
        print(f"{scores[index]:.2f}  {printable(labels[index])}")


if __name__ == "__main__":
    main()
