"""Names what is in a photo, with any float or quantized image classifier."""

import argparse
import sys
from pathlib import Path

import numpy as np

from common import infer, load, open_photo, print_difference, printable
from labels import read_labels
from tflite_gl import GLDelegate

CHANNEL_AXES, MODES = {"first": 1, "last": 3}, {1: "L", 3: "RGB", 4: "RGBA"}


def channel_axis(detail: dict, channels: str | None) -> int:
    shape, asked = detail["shape_signature"].tolist(), CHANNEL_AXES.get(channels)
    axes = [a for a in ([asked] if asked else (1, 3)) if len(shape) == 4 and shape[a] in MODES]
    if not axes:
        sys.exit(f"The input of shape {shape} is no image.")
    if axes[1:]:
        sys.exit(f"The input's shape is {shape}: say `--channels first` or `--channels last`.")
    return axes[0]


def as_input(detail: dict, arguments: argparse.Namespace) -> np.ndarray:
    axis, shape = channel_axis(detail, arguments.channels), detail["shape"]
    photo = open_photo(arguments.photo, MODES[shape[axis]])
    # A dynamic side is stored as 1, and takes the photo's own size.
    sides = zip(np.delete(shape[1:], axis - 1)[::-1], photo.size, strict=True)
    photo = photo.resize([side if side > 1 else own for side, own in sides])
    pixels = np.asarray(photo, np.float32).reshape(1, photo.height, photo.width, -1)
    if detail["dtype"] == np.float32:
        if {len(arguments.mean), len(arguments.std)} - {1, shape[axis]}:
            sys.exit(f"--mean and --std take one number, or one for each of {shape[axis]}.")
        values = (pixels - arguments.mean) / arguments.std
    else:
        # A quantized input spans the pixels' range with that of its type.
        limits = np.iinfo(detail["dtype"])
        values = pixels * ((limits.max - limits.min) // 255) + limits.min
    return np.moveaxis(values, -1, axis).repeat(shape[0], axis=0).astype(detail["dtype"])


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
