"""Names what is in a photo, with any float or quantized image classifier."""

import argparse
import re
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from common import infer, load, open_photo, print_difference
from tflite_gl import GLDelegate

NUMBERED = re.compile(r"(\d+)[\s:,]+(.+)")


def read_labels(path: Path, classes: int) -> list[str]:
    """One label on each line, in order, or each after its class's number."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        sys.exit(f"Cannot read the labels in {path}, which must be UTF-8 text: {error}")
    labels = [" ".join(line.split()) for line in text.strip().splitlines()]
    numbered = [NUMBERED.fullmatch(label) for label in labels if label]
    if numbered and all(numbered):
        names = {int(match[1]): match[2] for match in numbered}
        return [names.get(index, f"class {index}") for index in range(classes)]
    if len(labels) != classes:
        labels = [label for label in labels if label]
    if len(labels) != classes:
        sys.exit(
            f"{path} has {len(labels)} labels, and the model has {classes} classes. Give one "
            "line for each class (many ImageNet models start with 'background')."
        )
    return labels


def as_input(photo: Image.Image, detail: dict, mean: float, spread: float) -> np.ndarray:
    _, height, width, channels = detail["shape"]
    resized = photo.convert("L" if channels == 1 else "RGB").resize((width, height))
    pixels = np.asarray(resized, np.float32).reshape(1, height, width, channels)
    if detail["dtype"] == np.float32:
        return (pixels - mean) / spread
    # A quantized input spans the pixels' range with that of its type.
    limits = np.iinfo(detail["dtype"])
    return (pixels * ((limits.max - limits.min) // 255) + limits.min).astype(detail["dtype"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("labels", type=Path)
    parser.add_argument("photo", type=Path)
    parser.add_argument(
        "--mean", type=float, default=127.5, help="taken off a float model's pixels"
    )
    parser.add_argument("--std", type=float, default=127.5, help="which are then divided by this")
    arguments = parser.parse_args()

    photo, delegate = open_photo(arguments.photo), GLDelegate()
    interpreter = load(arguments.model, [delegate])
    output = interpreter.get_output_details()[0]
    labels = read_labels(arguments.labels, output["shape"][-1])
    values = as_input(photo, interpreter.get_input_details()[0], arguments.mean, arguments.std)
    results = infer(interpreter, values)
    print(delegate.report())
    print_difference(results, infer(load(arguments.model), values))

    scale, zero_point = output["quantization"]
    scores = (results[0].reshape(-1).astype(float) - zero_point) * (scale or 1)
    for index in np.argsort(-scores, kind="stable")[:3]:
        print(f"{scores[index]:.2f}  {labels[index]}")


if __name__ == "__main__":
    main()
