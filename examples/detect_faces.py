"""Finds faces with MediaPipe's BlazeFace, and draws its face mesh, with lips and irises, on each.

The mesh model has custom operators that no stock runtime has, so it runs only with the delegate.
The photo is uploaded once. The GPU letterboxes it for one model, and cuts each face out, upright,
for the other.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

import assets
from common import load, open_photo
from tflite_gl import GLDelegate

SIDE, MESH_SIDE = 128, 192
# For each of the model's two grids, the number of cells on a side and of anchors in a cell.
GRIDS = ((16, 2), (8, 6))
MIN_SCORE, MAX_OVERLAP = 0.5, 0.3
MARGIN = 1.5


class Face(NamedTuple):
    box: np.ndarray
    """The box's left, top, right and bottom, in the photo's pixels."""
    angle: float
    """The angle of the line from one eye to the other."""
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


def find_faces(runner, frame) -> list[Face]:
    """Returns the faces in a frame. Each is the score-weighted mean of overlapping detections."""
    image = frame.to_tensor((SIDE, SIDE), fit="letterbox", mean=127.5, std=127.5)
    offsets, logits = runner.run(input=image).values()
    centres, sizes = anchor_centres() + offsets[0, :, :2], offsets[0, :, 2:4]
    boxes = np.hstack([image.to_frame(centres + side * sizes / 2) for side in (-1, 1)])
    tilts = (offsets[0, :, 6:8] - offsets[0, :, 4:6]) @ [1, 1j]
    scores = 1 / (1 + np.exp(-logits.reshape(-1).clip(-50, 50)))
    left = list(np.argsort(-scores)[: np.count_nonzero(scores >= MIN_SCORE)])
    faces = []
    while left:
        best, *rest = left
        same = [best, *(i for i in rest if overlap(boxes[best], boxes[i]) > MAX_OVERLAP)]
        box, tilt = (np.average(each[same], 0, scores[same]) for each in (boxes, tilts))
        faces.append(Face(box, np.angle(tilt), float(scores[best])))
        left = [index for index in rest if index not in same]
    return faces


def find_landmarks(runner, frame, face: Face) -> dict[str, np.ndarray]:
    """Returns the landmarks of each part of a face, in the photo's pixels."""
    side = MARGIN * max(face.box[2:] - face.box[:2])
    roi = *(face.box[:2] + face.box[2:]) / 2, side, side, face.angle
    image = frame.to_tensor((MESH_SIDE, MESH_SIDE), roi=roi, std=255)
    mesh, *parts, _ = runner.run(input_1=image).values()
    points = [mesh.reshape(-1, 3)[:, :2], *(part.reshape(-1, 2) for part in parts)]
    names = "mesh", "lips", "left eye", "right eye", "left iris", "right iris"
    return dict(zip(names, map(image.to_frame, points), strict=True))


def draw_box(photo: Image.Image, face: Face) -> None:
    corners = [round(float(edge)) for edge in face.box]
    ImageDraw.Draw(photo).rectangle(corners, outline="lime", width=max(photo.size) // 200 + 1)
    print(f"Face at {corners}, score {face.score:.2f}")


def draw_landmarks(photo: Image.Image, landmarks: dict[str, np.ndarray]) -> None:
    canvas, width = ImageDraw.Draw(photo), max(photo.size) // 600 + 1
    for name, colour in (("mesh", "white"), ("lips", "red")):
        for x, y in landmarks[name].astype(int):
            canvas.rectangle((x, y, x + width - 1, y + width - 1), colour)
    for name in ("left iris", "right iris"):
        centre, *rim = landmarks[name]
        (x, y), radius = centre, np.linalg.norm(rim - centre, axis=1).mean()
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

    mesh_model = arguments.mesh_model or (not arguments.model and assets.fetch(assets.MESH_MODEL))

    delegate = GLDelegate(strict=True)
    detector = delegate.runner(load(model, [delegate]))
    mesh = mesh_model and delegate.runner(load(mesh_model, [delegate]))
    frame = delegate.frame(np.asarray(photo), "rgb")
    faces = find_faces(detector, frame)
    print(delegate.report())
    for face in faces:
        draw_box(photo, face)
        if mesh:
            draw_landmarks(photo, find_landmarks(mesh, frame, face))
    photo.save(arguments.output)
    print(f"Found {len(faces)} face(s), and saved {arguments.output}")


if __name__ == "__main__":
    main()
