"""Tracks hands in a video file, a camera or a photo, and saves a copy with their landmarks drawn.

Each frame is uploaded once. The GPU letterboxes it for MediaPipe's palm detector, and cuts each
hand out, upright, for its landmark model. With no GPU, the same program runs on the CPU.
"""

import argparse
import contextlib
import math
import sys
import time
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from rich.console import Console
from rich.progress import track

import assets
import tflite_gl
from common import open_model, open_photo, save_photo
from hands import WRIST, Hand, HandTracker
from videos import Video

PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")
# The lines of a skeleton: the thumb, the outline of the palm, and four fingers.
BONES = [range(5), [0, 5, 9, 13, 17, 0], *(range(first, first + 4) for first in (5, 9, 13, 17))]
GREEN, WHITE, GREY = (0, 255, 0), (255, 255, 255), (160, 160, 160)


def name_of(hand: Hand) -> str:
    return f"{'right' if hand.is_right else 'left'} hand {hand.number}"


def draw(pixels: np.ndarray, hand: Hand) -> None:
    x, y, side, _, angle = hand.region
    width, points = int(side) // 150 + 1, hand.landmarks.round().astype(np.int32)
    corners = cv2.boxPoints(((x, y), (side, side), math.degrees(angle)))
    cv2.polylines(pixels, [corners.round().astype(np.int32)], True, GREY, width, cv2.LINE_AA)
    cv2.polylines(pixels, [points[list(line)] for line in BONES], False, GREEN, width, cv2.LINE_AA)
    for point in points.tolist():
        cv2.circle(pixels, point, width + 1, WHITE, cv2.FILLED, cv2.LINE_AA)
    place = (points[WRIST] + 8 * width).tolist()
    cv2.putText(pixels, name_of(hand), place, cv2.FONT_HERSHEY_SIMPLEX, 0.4 * width, GREEN, width)


def annotate_photo(delegate, tracker: HandTracker, source: Path, output: Path) -> None:
    pixels = np.array(open_photo(source))
    hands = tracker.track(delegate.frame(pixels, "rgb"))
    for hand in hands:
        draw(pixels, hand)
        x, y = hand.landmarks[WRIST]
        print(f"  {name_of(hand)} with its wrist at ({x:.1f}, {y:.1f})")
    save_photo(Image.fromarray(pixels), output)
    print(f"Found {len(hands)} hand(s), and saved {output}")


def annotate_video(delegate, tracker: HandTracker, video: Video, output: Path) -> None:
    seen, count, start = Counter(), 0, time.perf_counter()
    frames = track(video, "Tracking", video.length, console=Console(stderr=True), transient=True)
    with video.writer(output) as write, contextlib.suppress(KeyboardInterrupt):
        for pixels in frames:
            for hand in tracker.track(delegate.frame(pixels, "bgr")):
                draw(pixels, hand)
                seen[name_of(hand)] += 1
            write(pixels)
            count += 1
    for name, times in seen.most_common(5):
        print(f"  {name} in {times} frames")
    speed = count / (time.perf_counter() - start)
    print(f"{video.name}: {count} frames, {speed:.1f} frames a second; saved {output}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", help="a video file, a camera's number, or a photo")
    parser.add_argument("--output", type=Path, help="default: SOURCE_hands.mp4, or .png")
    parser.add_argument("--hands", type=int, default=2, help="the most hands to track (default: 2)")
    parser.add_argument("--lite", action="store_true", help="use MediaPipe's smaller models")
    parser.add_argument(
        "--frames", type=int, help="stop after this many frames (default: at Ctrl-C)"
    )
    arguments = parser.parse_args()
    sys.stdout.reconfigure(errors="backslashreplace")
    source = Path(arguments.source)
    is_photo = source.suffix.lower() in PHOTO_SUFFIXES
    output = arguments.output or Path(f"{source.stem}_hands.{'png' if is_photo else 'mp4'}")
    if arguments.hands < 1:
        parser.error("--hands must be at least 1")
    if source.exists() and output.exists() and output.samefile(source):
        parser.error("--output would overwrite the source")
    video = None if is_photo else Video(arguments.source, arguments.frames)

    models = map(assets.fetch, assets.LITE_HAND_MODELS if arguments.lite else assets.HAND_MODELS)
    delegate = tflite_gl.enable(fallback=True)
    tracker = HandTracker(*(delegate.runner(open_model(each)) for each in models), arguments.hands)
    if video:
        annotate_video(delegate, tracker, video, output)
    else:
        annotate_photo(delegate, tracker, source, output)


if __name__ == "__main__":
    main()
