"""Runs an SSD or a YOLO on video files or cameras, several at once, and draws its boxes.

OpenCV decodes each source on a thread of its own. The GPU converts, resizes and normalizes the
frames, and has several in flight while the next ones are decoded.
"""

import argparse
import sys
import threading
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
from detectors import Detection, Detector
from rich.progress import MofNCompleteColumn, Progress, TextColumn
from yolo import UnknownModelError

from common import printable
from labels import read_labels
from tflite_gl import GLDelegate

IN_FLIGHT, USUAL_RATE, GREEN = 3, 30, (0, 255, 0)


def draw(pixels: np.ndarray, found: Detection, name: str) -> None:
    (left, top), (right, bottom) = found.corners.round().astype(int).tolist()
    width = max(pixels.shape) // 400 + 1
    cv2.rectangle(pixels, (left, top), (right, bottom), GREEN, width)
    place, text = (max(left, 0) + 2 * width, max(top, 0) + 9 * width), f"{name} {found.score:.2f}"
    cv2.putText(pixels, text, place, cv2.FONT_HERSHEY_SIMPLEX, 0.3 * width, GREEN, width // 2 + 1)


class Source:
    def __init__(self, name: str, output: Path, most_frames: int | None) -> None:
        self.name, self._output = printable(name), output
        self._capture = cv2.VideoCapture(int(name) if name.isdecimal() else name)
        has_frame, self._first = self._capture.read()
        if not has_frame:
            sys.exit(f"Cannot read a frame from {self.name}.")
        length = int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT))
        self.length = min((n for n in (length, most_frames) if n and n > 0), default=None)
        self._most_frames = most_frames

    def detections(self, detector: Detector, stop: threading.Event):
        """Yields each frame with the objects found in it."""
        pending, pixels, count = deque(), self._first, 0
        while pixels is not None and count != self._most_frames and not stop.is_set():
            pending.append((pixels, detector.submit(pixels)))
            if len(pending) == IN_FLIGHT:
                oldest, run = pending.popleft()
                yield oldest, detector.finish(*run)
            pixels, count = self._capture.read()[1], count + 1
        for oldest, run in pending:
            yield oldest, detector.finish(*run)

    def annotate(self, detector: Detector, stop: threading.Event, bar: Progress) -> str:
        """Writes a copy of the video with boxes drawn on it, and returns a one-line summary."""
        rate, size = self._capture.get(cv2.CAP_PROP_FPS) or USUAL_RATE, self._first.shape[1::-1]
        video = cv2.VideoWriter(str(self._output), cv2.VideoWriter_fourcc(*"mp4v"), rate, size)
        if not video.isOpened():
            sys.exit(f"Cannot write {self._output}.")
        task, seen = bar.add_task(self.name, total=self.length, speed=""), Counter()
        start, count, speed, labels = time.perf_counter(), 0, "", detector.labels
        for count, (pixels, found) in enumerate(self.detections(detector, stop), start=1):
            for each in found:
                name = (
                    labels[each.label] if 0 <= each.label < len(labels) else f"class {each.label}"
                )
                draw(pixels, each, name)
                seen[printable(name)] += 1
            video.write(pixels)
            speed = f"{count / (time.perf_counter() - start):.1f} frames a second"
            bar.update(task, advance=1, speed=speed)
        video.release()
        objects = ", ".join(f"{name} {n}" for name, n in seen.most_common(5)) or "nothing"
        return f"{self.name}: {count} frames, {speed}; found {objects}; saved {self._output}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("sources", nargs="+", metavar="source", help="a file, or a camera's number")
    parser.add_argument(
        "--labels", type=Path, help="a text file of class names (default: a YOLO's own)"
    )
    parser.add_argument("--output", type=Path, default=Path("detections"), help="a folder")
    parser.add_argument(
        "--frames", type=int, help="stop after this many frames (default: at Ctrl-C)"
    )
    parser.add_argument("--min-score", type=float, default=0.5)
    arguments = parser.parse_args()
    sys.stdout.reconfigure(errors="backslashreplace")

    labels = read_labels(arguments.labels) if arguments.labels else []
    # SSD's list starts with a background class, which its results do not count.
    labels = labels[1:] if labels[:1] in (["???"], ["background"]) else labels
    sources = [
        Source(name, arguments.output / f"{number}_{Path(name).stem}.mp4", arguments.frames)
        for number, name in enumerate(arguments.sources)
    ]
    try:
        detector = Detector(arguments.model, GLDelegate(), arguments.min_score, labels)
    except UnknownModelError as error:
        sys.exit(f"Cannot detect objects with {arguments.model}: {error}.")
    arguments.output.mkdir(parents=True, exist_ok=True)

    _, *usual = Progress.get_default_columns()
    name, speed = (
        TextColumn(t, markup=False) for t in ("{task.description}", "{task.fields[speed]}")
    )
    bar = Progress(name, *usual, MofNCompleteColumn(), speed, transient=True)
    stop = threading.Event()
    with bar, ThreadPoolExecutor(len(sources)) as threads:
        jobs = [threads.submit(each.annotate, detector, stop, bar) for each in sources]
        try:
            for job in jobs:
                job.result()
        except KeyboardInterrupt:
            pass
        finally:
            stop.set()
    print("\n".join(job.result() for job in jobs))


if __name__ == "__main__":
    main()
