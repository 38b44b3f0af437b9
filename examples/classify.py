"""Names what is in a photo, with any float or quantized image classifier."""

import argparse
import re
import sys
from pathlib import Path

import numpy as np

from common import infer, load, print_difference
from tflite_gl import GLDelegate
from tflite_gl.cli.pictures import CHANNEL_AXES, channel_axis, pixels_for
from tflite_gl.text import printable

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


def as_input(detail: dict, arguments: argparse.Namespace) -> np.ndarray:
    try:
        pixels = pixels_for(arguments.photo, detail, arguments.channels).astype(np.float32)
    except ValueError as error:
        sys.exit(f"Cannot use the photo {arguments.photo}: {error}")
    if detail["dtype"] == np.float32:
        axis = channel_axis(detail, arguments.channels)
        if {len(arguments.mean), len(arguments.std)} - {1, pixels.shape[axis]}:
            sys.exit(f"--mean and --std take one number, or one for each of {pixels.shape[axis]}.")
        scaled = (np.moveaxis(pixels, axis, -1) - arguments.mean) / arguments.std
        return np.moveaxis(scaled, -1, axis)
    # A quantized input spans the pixels' range with that of its type.
    limits = np.iinfo(detail["dtype"])
    return (pixels * ((limits.max - limits.min) // 255) + limits.min).astype(detail["dtype"])


def numbers(text: str) -> np.ndarray:
    """One for all channels, or one for each, with commas."""
    values = np.array(text.split(","), np.float32)
    if not np.isfinite(values).all():
        raise ValueError(text)
    return values


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("labels", type=Path)
    parser.add_argument("photo", type=Path)
    parser.add_argument(
        "--mean", type=numbers, default="127.5", help="taken off a float model's pixels: N or R,G,B"
    )
    parser.add_argument("--std", type=numbers, default="127.5", help="which this then divides")
    parser.add_argument(
        "--channels", choices=CHANNEL_AXES, help="if the input's shape does not tell"
    )
    arguments = parser.parse_args()
    sys.stdout.reconfigure(errors="backslashreplace")  # for labels that the locale cannot spell
    if not arguments.std.all():
        parser.error("--std cannot be 0")

    delegate = GLDelegate()
    interpreter = load(arguments.model, [delegate])
    values = as_input(interpreter.get_input_details()[0], arguments)
    output = interpreter.get_output_details()[0]
    labels = read_labels(arguments.labels, max(output["shape"]))
    results = infer(interpreter, values)
    print(delegate.report())
    print_difference(results, infer(load(arguments.model), values))

    scale, zero_point = output["quantization"]
    scores = (results[0].reshape(-1)[: len(labels)].astype(float) - zero_point) * (scale or 1)
    for index in np.argsort(-scores, kind="stable")[:3]:
        print(f"{scores[index]:.2f}  {printable(labels[index])}")


if __name__ == "__main__":
    main()
