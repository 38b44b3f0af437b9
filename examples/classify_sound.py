"""Names the sounds in a WAV file with YAMNet, whose spectrogram is computed on the GPU too."""

import argparse
import sys
from pathlib import Path

import numpy as np

import assets
from common import infer, load, open_model, print_difference, printable
from sounds import RATE, read_clips
from tflite_gl import GLDelegate


def best(scores: np.ndarray, labels: list[str]) -> str:
    order = np.argsort(-scores, kind="stable")[:3]
    return "; ".join(f"{printable(labels[index])} {scores[index]:.2f}" for index in order)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sound", type=Path, help="WAV, FLAC, Ogg or MP3, at any rate")
    parser.add_argument("--model", type=Path, help="default: downloaded from TensorFlow")
    arguments = parser.parse_args()
    model = arguments.model or assets.fetch_file(assets.SOUND_MODEL)
    delegate = GLDelegate(strict=True)
    runner = delegate.runner(open_model(model, [delegate]))
    (name, source), *_ = runner.inputs.items()
    if not (labels := runner.labels):
        sys.exit(f"{model} is not a YAMNet with its labels in its metadata.")

    scores, length = [], source.shape[-1]
    for number, clip in enumerate(read_clips(arguments.sound, length)):
        samples = clip.reshape(source.shape)
        outputs = list(runner.run(**{name: samples}).values())
        if number == 0:
            print(delegate.report())
            print_difference(outputs, infer(load(model), samples))
        scores.append(outputs[0].reshape(-1))
        print(f"{number * length / RATE:7.1f} s  {best(scores[-1], labels)}")
    print(f"  Overall  {best(np.mean(scores, axis=0), labels)}")


if __name__ == "__main__":
    main()
