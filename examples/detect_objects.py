"""Runs an SSD or a YOLO on video files or cameras, several at once, and draws its boxes.

OpenCV decodes each source on a thread of its own. The GPU converts, resizes and normalizes the
frames, and has several in flight while the next ones are decoded. With no GPU, the same program
runs on the CPU.
"""

import argparse
import itertools
import sys
import threading
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
from rich.progress import MofNCompleteColumn, Progress, TextColumn

import tflite_gl
from common import printable
from detectors import Detection, Detector
from labels import read_labels
from videos import Video

IN_FLIGHT, GREEN = 3, (0, 255, 0)


def draw(pixels: np.ndarray, found: Detection, name: str) -> None:
    (left, top), (right, bottom) = found.corners.round().astype(int).tolist()
    width = max(pixels.shape) // 400 + 1
    cv2.rectangle(pixels, (left, top), (right, bottom), GREEN, width)
    place, text = (max(left, 0) + 2 * width, max(top, 0) + 9 * width), f"{name} {found.score:.2f}"
    cv2.putText(pixels, text, place, cv2.FONT_HERSHEY_SIMPLEX, 0.3 * width, GREEN, width // 2 + 1)


def detections(video: Video, detector: Detector, stop: threading.Event):
    """Yields each frame with the objects found in it."""
    pending = deque()
    for pixels in itertools.takewhile(lambda _: not stop.is_set(), video):
        pending.append((pixels, detector.submit(pixels)))
        if len(pending) == IN_FLIGHT:
            oldest, run = pending.popleft()
            yield oldest, detector.finish(*run)
    for oldest, run in pending:
        yield oldest, detector.finish(*run)


def annotate(
    video: Video, output: Path, detector: Detector, stop: threading.Event, bar: Progress
) -> str:
    """Writes a copy of the video with boxes drawn on it, and returns a one-line summary."""
    task, seen = bar.add_task(video.name, total=video.length, speed=""), Counter()
    start, count, speed, labels = time.perf_counter(), 0, "", dict(enumerate(detector.labels))
    with video.writer(output) as write:
        for count, (pixels, found) in enumerate(detections(video, detector, stop), start=1):
            for each in found:
                name = labels.get(each.label, f"class {each.label}")
                draw(pixels, each, name)
                seen[printable(name)] += 1
            write(pixels)
            speed = f"{count / (time.perf_counter() - start):.1f} frames a second"
            bar.update(task, advance=1, speed=speed)
    objects = ", ".join(f"{name} {n}" for name, n in seen.most_common(5)) or "nothing"
    return f"{video.name}: {count} frames, {speed}; found {objects}; saved {output}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("sources", nargs="+", metavar="source", help="a file, or a camera's number")
    parser.add_argument(
        "--labels", type=Path, help="a text file of class names (default: the model's own)"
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
    videos = {
        arguments.output / f"{number}_{Path(name).stem}.mp4": Video(name, arguments.frames)
        for number, name in enumerate(arguments.sources)
    }
    delegate = tflite_gl.enable(fallback=True)
    try:
        detector = Detector(arguments.model, delegate, arguments.min_score, labels)
    except ValueError as error:
        sys.exit(f"Cannot detect objects with {arguments.model}: {error}.")
    arguments.output.mkdir(parents=True, exist_ok=True)

    _, *usual = Progress.get_default_columns()
    name, speed = (
        TextColumn(t, markup=False) for t in ("{task.description}", "{task.fields[speed]}")
    )
    bar = Progress(name, *usual, MofNCompleteColumn(), speed, transient=True)
    stop = threading.Event()
    with bar, ThreadPoolExecutor(len(videos)) as threads:
        jobs = [
            threads.submit(annotate, video, output, detector, stop, bar)
            for output, video in videos.items()
        ]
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
