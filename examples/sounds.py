"""Reads a sound file as mono clips at the sample rate that the models expect."""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile

RATE = 16_000
LOWEST_RATE, HIGHEST_RATE = 1_000, 768_000


def read_clips(path: Path, length: int) -> Iterator[np.ndarray]:
    """Yields successive mono clips of `length` samples at RATE. The last is padded with silence."""
    try:
        yield from _clips(path, length)
    except soundfile.LibsndfileError as error:
        sys.exit(f"Cannot read the sound {path}: {error.error_string}")
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot read the sound {path}: {error}")


def _clips(path: Path, length: int) -> Iterator[np.ndarray]:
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
