"""Finds faces with MediaPipe's BlazeFace, and draws its face mesh, with lips and irises, on each.

The mesh model has custom operators that no stock runtime has, so it runs only with the delegate.
Points are complex numbers here, x + iy, which turn and scale by one multiplication.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageOps

import assets
from common import infer, load, open_photo, print_difference
from tflite_gl import GLDelegate

SIDE, MESH_SIDE = 128, 192
# The cells along each side of the model's two grids, and the anchors in each cell.
GRIDS = ((16, 2), (8, 6))
MIN_SCORE, MAX_OVERLAP = 0.5, 0.3
MARGIN = 1.5


class Face(NamedTuple):
    box: np.ndarray
    """Left, top, right and bottom."""
    tilt: complex
    """From one eye towards the other, of length 1."""
    score: float


def anchor_centres() -> np.ndarray:
    centres = []
    for cells, anchors in GRIDS:
        ys, xs = (np.indices((cells, cells)).reshape(2, -1) + 0.5) * SIDE / cells
        centres.append(np.stack([xs, ys], axis=1).repeat(anchors, axis=0))
    return np.concatenate(centres)


def overlap(box: np.ndarray, other: np.ndarray) -> float:
    shared = np.prod(np.maximum(np.minimum(box[2:], other[2:]) - np.maximum(box[:2], other[:2]), 0))
    return shared / (np.prod(box[2:] - box[:2]) + np.prod(other[2:] - other[:2]) - shared)


def decode(offsets: np.ndarray, logits: np.ndarray, scale: float) -> list[Face]:
    """Each face is the mean of the anchors that found it, weighted by their scores."""
    centres, sizes = anchor_centres() + offsets[0, :, :2], offsets[0, :, 2:4]
    boxes = np.concatenate([centres - sizes / 2, centres + sizes / 2], axis=1) * scale
    tilts = (offsets[0, :, 6:8] - offsets[0, :, 4:6]) @ [1, 1j]
    scores = 1 / (1 + np.exp(-logits.reshape(-1).clip(-50, 50)))
    left = list(np.argsort(-scores)[: np.count_nonzero(scores >= MIN_SCORE)])
    faces = []
    while left:
        best, *rest = left
        same = [best, *(i for i in rest if overlap(boxes[best], boxes[i]) > MAX_OVERLAP)]
        box, tilt = (np.average(each[same], 0, scores[same]) for each in (boxes, tilts))
        faces.append(Face(box, np.exp(1j * np.angle(tilt)), float(scores[best])))
        left = [index for index in rest if index not in same]
    return faces


def find_landmarks(interpreter, photo: Image.Image, face: Face) -> dict[str, np.ndarray]:
    """The points of each part of a face, in the photo's pixels."""
    step = face.tilt * MARGIN * max(face.box[2:] - face.box[:2]) / MESH_SIDE
    centre = complex(*(face.box[:2] + face.box[2:]) / 2)
    corner = centre - step * (1 + 1j) * MESH_SIDE / 2
    # Pillow samples at the pixels' centres, and MediaPipe at their corners.
    start = corner + (1 - step) * (0.5 + 0.5j)
    matrix = step.real, -step.imag, start.real, step.imag, step.real, start.imag
    upright = photo.transform(
        (MESH_SIDE, MESH_SIDE), Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR
    )
    mesh, *parts, _ = infer(interpreter, np.asarray(upright, np.float32)[None] / 255)
    points = [mesh.reshape(-1, 3)[:, :2], *(part.reshape(-1, 2) for part in parts)]
    names = "mesh", "lips", "left eye", "right eye", "left iris", "right iris"
    return {name: corner + step * (xy @ [1, 1j]) for name, xy in zip(names, points, strict=True)}


def draw_box(photo: Image.Image, face: Face) -> None:
    corners = [round(float(edge)) for edge in face.box]
    ImageDraw.Draw(photo).rectangle(corners, outline="lime", width=max(photo.size) // 200 + 1)
    print(f"Face at {corners}, score {face.score:.2f}")


def draw_landmarks(photo: Image.Image, landmarks: dict[str, np.ndarray]) -> None:
    canvas, width = ImageDraw.Draw(photo), max(photo.size) // 600 + 1
    for name, colour in (("mesh", "white"), ("lips", "red")):
        for point in landmarks[name]:
            x, y = int(point.real), int(point.imag)
            canvas.rectangle((x, y, x + width - 1, y + width - 1), colour)
    for name in ("left iris", "right iris"):
        centre, *rim = landmarks[name]
        x, y, radius = centre.real, centre.imag, np.abs(rim - centre).mean()
        canvas.ellipse((x - radius, y - radius, x + radius, y + radius), None, "cyan", width)
        print(f"  {name} at ({x:.1f}, {y:.1f})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", nargs="?", type=Path, help="default: a photo of an astronaut")
    parser.add_argument("--model", type=Path, help="default: downloaded from MediaPipe's wheel")
    parser.add_argument(
        "--mesh-model", type=Path, help="default: downloaded too, unless --model is given"
    )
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

    faces = decode(*outputs, scale=max(photo.size) / SIDE)
    mesh_model = arguments.mesh_model or (not arguments.model and assets.fetch(assets.MESH_MODEL))
    mesh = mesh_model and load(mesh_model, [GLDelegate(strict=True)])
    marked = photo.copy()
    for face in faces:
        draw_box(marked, face)
        if mesh:
            draw_landmarks(marked, find_landmarks(mesh, photo, face))
    marked.save(arguments.output)
    print(f"Found {len(faces)} face(s), and saved {arguments.output}")


if __name__ == "__main__":
    main()
