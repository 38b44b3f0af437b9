"""Names the sounds in a WAV file with YAMNet, whose spectrogram is computed on the GPU too."""

import argparse
import sys
import zipfile
from pathlib import Path

import numpy as np
import soundfile

import assets
from common import infer, load, print_difference, printable
from tflite_gl import GLDelegate

RATE = 16_000
LOWEST_RATE, HIGHEST_RATE = 1_000, 768_000


def read_labels(model: Path) -> list[str]:
    """A model's metadata is a zip archive at the end of its file."""
    try:
        with zipfile.ZipFile(model) as archive:
            return archive.read("yamnet_label_list.txt").decode().splitlines()
    except (OSError, zipfile.BadZipFile, KeyError) as error:
        sys.exit(f"{model} is not a YAMNet with its labels in its metadata: {error}")


def read_clips(path: Path, length: int):
    """Successive clips of `length` samples, in mono at RATE. Silence fills the last one up."""
    with path.open("rb") as file, soundfile.SoundFile(file) as sound:
        if not LOWEST_RATE <= sound.samplerate <= HIGHEST_RATE:
            raise ValueError(f"it has {sound.samplerate} samples a second")
        if not sound.frames:
            raise ValueError("it has no samples")
        size = round(length * sound.samplerate / RATE)
        for block in sound.blocks(size, always_2d=True, fill_value=0):
            if not np.isfinite(block).all():
                raise ValueError("some of its samples are not numbers")
            # Cutting the spectrum short, or padding it, resamples with no aliasing.
            spectrum = np.fft.rfft(block.mean(axis=1), norm="forward")
            yield np.fft.irfft(spectrum, length, norm="forward").astype(np.float32)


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
    try:
        for number, clip in enumerate(read_clips(arguments.sound, shape[-1])):
            outputs = infer(interpreter, clip.reshape(shape))
            if number == 0:
                print_difference(outputs, infer(load(model), clip.reshape(shape)))
            scores.append(outputs[0].reshape(-1))
            print(f"{number * shape[-1] / RATE:7.1f} s  {best(scores[-1], labels)}")
    except soundfile.LibsndfileError as error:
        sys.exit(f"Cannot read the sound {arguments.sound}: {error.error_string}")
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot read the sound {arguments.sound}: {error}")
    print(f"  Overall  {best(np.mean(scores, axis=0), labels)}")


if __name__ == "__main__":
    main()
