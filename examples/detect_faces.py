"""Finds faces with MediaPipe's short-range BlazeFace, and saves the photo with boxes drawn."""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

import assets
from common import infer, load, open_photo, print_difference
from tflite_gl import GLDelegate

SIDE = 128
# The cells along each side of the model's two grids, and the anchors in each cell.
GRIDS = ((16, 2), (8, 6))
LEAST_SCORE, MOST_OVERLAP = 0.5, 0.3


def anchor_centres() -> np.ndarray:
    centres = []
    for cells, anchors in GRIDS:
        ys, xs = (np.indices((cells, cells)).reshape(2, -1) + 0.5) * SIDE / cells
        centres.append(np.stack([xs, ys], axis=1).repeat(anchors, axis=0))
    return np.concatenate(centres)


def overlap(box: np.ndarray, other: np.ndarray) -> float:
    shared = np.prod(np.maximum(np.minimum(box[2:], other[2:]) - np.maximum(box[:2], other[:2]), 0))
    return shared / (np.prod(box[2:] - box[:2]) + np.prod(other[2:] - other[:2]) - shared)


def decode(offsets: np.ndarray, logits: np.ndarray) -> list[tuple[np.ndarray, float]]:
    """The best boxes, as (left, top, right, bottom) in the model's pixels, with their scores."""
    centres, sizes = anchor_centres() + offsets[0, :, :2], offsets[0, :, 2:4]
    boxes = np.concatenate([centres - sizes / 2, centres + sizes / 2], axis=1)
    scores = 1 / (1 + np.exp(-logits.reshape(-1).clip(-50, 50)))
    faces = []
    for index in np.argsort(-scores)[: np.count_nonzero(scores >= LEAST_SCORE)]:
        if all(overlap(boxes[index], box) < MOST_OVERLAP for box, _ in faces):
            faces.append((boxes[index], float(scores[index])))
    return faces


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", nargs="?", type=Path, help="default: a photo of an astronaut")
    parser.add_argument("--model", type=Path, help="default: downloaded from MediaPipe's wheel")
    parser.add_argument("--output", type=Path, default=Path("faces.png"))
    arguments = parser.parse_args()
    photo = open_photo(arguments.photo or assets.fetch(assets.PHOTO))
    model = arguments.model or assets.fetch(assets.FACE_MODEL)

    square = ImageOps.pad(photo, (SIDE, SIDE), Image.Resampling.BILINEAR, centering=(0, 0))
    values = np.asarray(square, np.float32)[None] / 127.5 - 1
    delegate = GLDelegate(strict=True)
    outputs = infer(load(model, [delegate]), values)
    print(delegate.report())
    print_difference(outputs, infer(load(model), values))

    faces, canvas = decode(*outputs), ImageDraw.Draw(photo)
    for box, score in faces:
        corners = [round(float(edge) * max(photo.size) / SIDE) for edge in box]
        canvas.rectangle(corners, outline="lime", width=max(photo.size) // 200 + 1)
        print(f"Face at {corners}, score {score:.2f}")
    photo.save(arguments.output)
    print(f"Found {len(faces)} face(s), and saved {arguments.output}")


if __name__ == "__main__":
    main()
