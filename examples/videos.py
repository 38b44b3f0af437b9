"""Reads frames from a video file or a camera with OpenCV, and writes them back out."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np

from common import printable

USUAL_RATE = 30


class Video:
    """A file, or a camera given by its number. Iterating yields its frames as BGR arrays."""

    def __init__(self, name: str, most_frames: int | None) -> None:
        self.name, self._most_frames = printable(name), most_frames
        self._capture = cv2.VideoCapture(int(name) if name.isdecimal() else name)
        has_frame, self._first = self._capture.read()
        if not has_frame:
            sys.exit(f"Cannot read a frame from {self.name}.")
        length = int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT))
        self.length = min((n for n in (length, most_frames) if n and n > 0), default=None)

    def __iter__(self) -> Iterator[np.ndarray]:
        pixels, count = self._first, 0
        while pixels is not None and count != self._most_frames:
            yield pixels
            pixels, count = self._capture.read()[1], count + 1

    @contextlib.contextmanager
    def writer(self, path: Path) -> Iterator[Callable[[np.ndarray], None]]:
        """Opens an MP4 file of this size and rate, and gives the function that adds a frame."""
        rate, size = self._capture.get(cv2.CAP_PROP_FPS) or USUAL_RATE, self._first.shape[1::-1]
        file = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"mp4v"), rate, size)
        if not file.isOpened():
            sys.exit(f"Cannot write {path}.")
        try:
            yield file.write
        finally:
            file.release()
