"""Names the sounds in a WAV file with YAMNet, whose spectrogram is computed on the GPU too."""

import argparse
import sys
import zipfile
from pathlib import Path

import numpy as np
from sounds import RATE, read_clips

import assets
from common import infer, load, print_difference, printable
from tflite_gl import GLDelegate


def read_labels(model: Path) -> list[str]:
    """Reads YAMNet's labels from the zip archive at the end of the model's file."""
    try:
        with zipfile.ZipFile(model) as archive:
            return archive.read("yamnet_label_list.txt").decode().splitlines()
    except (OSError, zipfile.BadZipFile, KeyError) as error:
        sys.exit(f"{model} is not a YAMNet with its labels in its metadata: {error}")


def best(scores: np.ndarray, labels: list[str]) -> str:
    order = np.argsort(-scores, kind="stable")[:3]
    return "; ".join(f"{printable(labels[index])} {scores[index]:.2f}" for index in order)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sound", type=Path, help="WAV, FLAC, Ogg or MP3, at any rate")
    parser.add_argument("--model", type=Path, help="default: downloaded from TensorFlow")
    arguments = parser.parse_args()
    model = arguments.model or assets.fetch_file(assets.SOUND_MODEL)
    labels, delegate = read_labels(model), GLDelegate(strict=True)
    interpreter = load(model, [delegate])
    shape = interpreter.get_input_details()[0]["shape"]
    print(delegate.report())

    scores = []
    for number, clip in enumerate(read_clips(arguments.sound, shape[-1])):
        outputs = infer(interpreter, clip.reshape(shape))
        if number == 0:
            print_difference(outputs, infer(load(model), clip.reshape(shape)))
        scores.append(outputs[0].reshape(-1))
        print(f"{number * shape[-1] / RATE:7.1f} s  {best(scores[-1], labels)}")
    print(f"  Overall  {best(np.mean(scores, axis=0), labels)}")


if __name__ == "__main__":
    main()
