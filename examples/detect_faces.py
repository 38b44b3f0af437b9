"""Finds faces with MediaPipe's BlazeFace, and draws its face mesh, with lips and irises, on each.

The photo is uploaded once. The GPU letterboxes it for one model, and cuts each face out, upright,
for the other. With no GPU, the same program finds the faces on the CPU. It then draws no mesh,
because that model has custom operators that no stock runtime has.
"""

import argparse
import math
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import assets
import tflite_gl
from blaze import BlazeDetector, Detection
from common import image_input, open_model, open_photo, save_photo

MARGIN = 1.5


def find_landmarks(runner, frame, face: Detection) -> dict[str, np.ndarray]:
    """Returns the landmarks of each part of a face, in the photo's pixels."""
    side, (x, y) = MARGIN * max(face.box[2:] - face.box[:2]), face.keypoints[1] - face.keypoints[0]
    roi = *(face.box[:2] + face.box[2:]) / 2, side, side, math.atan2(y, x)  # the eyes are level
    name, size = image_input(runner)
    image = frame.to_tensor(size, roi=roi, std=255)
    mesh, *parts, _ = runner.run(**{name: image}).values()
    points = [mesh.reshape(-1, 3)[:, :2], *(part.reshape(-1, 2) for part in parts)]
    names = "mesh", "lips", "left eye", "right eye", "left iris", "right iris"
    return dict(zip(names, map(image.to_frame, points), strict=True))


def draw_box(photo: Image.Image, face: Detection) -> None:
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

    delegate = tflite_gl.enable(fallback=True, strict=True)
    if mesh_model and not isinstance(delegate, tflite_gl.GLDelegate):
        print("The face mesh has operators that only the GPU can run, so it is left out.")
        mesh_model = None
    detector = BlazeDetector(delegate.runner(open_model(model)), mean=127.5, std=127.5)
    mesh = mesh_model and delegate.runner(open_model(mesh_model))
    frame = delegate.frame(photo, "rgb")
    faces = detector.detect(frame)
    meshes = [mesh and find_landmarks(mesh, frame, face) for face in faces]
    print(delegate.report())
    for face, landmarks in zip(faces, meshes, strict=True):
        draw_box(photo, face)
        if landmarks:
            draw_landmarks(photo, landmarks)
    save_photo(photo, arguments.output)
    print(f"Found {len(faces)} face(s), and saved {arguments.output}")


if __name__ == "__main__":
    main()
