"""Replaces the background behind a person, live in a window. No image returns to the CPU.

A frame is uploaded once. The delegate reads that texture and writes the mask into another, and a
fragment shader blends the two onto the screen.
"""

import argparse
import itertools
import sys
from collections.abc import Iterator
from pathlib import Path

import glfw
import numpy as np
from OpenGL import GLES3 as gl  # noqa: N811
from PIL import Image

import assets
from common import image_input, load, open_photo
from tflite_gl import GLDelegate

VERTEX_SHADER = """#version 310 es
out vec2 place;
void main() {
    vec2 corner = vec2(gl_VertexID & 1, gl_VertexID >> 1) * 2.0;
    place = vec2(corner.x, 1.0 - corner.y);  // an image's first row is its top
    gl_Position = vec4(corner * 2.0 - 1.0, 0.0, 1.0);
}"""
FRAGMENT_SHADER = """#version 310 es
precision mediump float;
layout(binding = 0) uniform sampler2D frame;
layout(binding = 1) uniform sampler2D mask;
layout(location = 0) uniform float time;
in vec2 place;
out vec4 colour;
void main() {
    float wave = 0.5 + 0.5 * sin(9.0 * (place.x + place.y) + time);
    vec3 backdrop = mix(vec3(0.0, 0.35, 0.2), vec3(0.1, 0.8, 0.45), wave);
    float person = smoothstep(0.3, 0.7, texture(mask, place).r);
    colour = vec4(mix(backdrop, texture(frame, place).rgb, person), 1.0);
}"""


def camera_frames(number: int) -> Iterator[np.ndarray]:
    try:
        import cv2
    except ImportError:
        sys.exit("The camera needs OpenCV: pip install opencv-python-headless")
    camera = cv2.VideoCapture(number)
    while (captured := camera.read())[0]:
        yield cv2.cvtColor(captured[1], cv2.COLOR_BGR2RGBA)
    sys.exit(f"Camera {number} gives no frame.")


def open_window(width: int, height: int):
    if glfw.init():
        glfw.window_hint(glfw.CLIENT_API, glfw.OPENGL_ES_API)
        glfw.window_hint(glfw.CONTEXT_VERSION_MAJOR, 3)
        glfw.window_hint(glfw.CONTEXT_VERSION_MINOR, 1)
        if window := glfw.create_window(width, height, "tflite-gl", None, None):
            glfw.make_context_current(window)
            return window
    sys.exit("Cannot open an OpenGL ES 3.1 window. Is there a display?")


def make_texture(unit: int, stored: int, width: int, height: int) -> int:
    """Creates a texture, and leaves it bound to the texture unit `unit`."""
    texture = int(gl.glGenTextures(1))
    gl.glActiveTexture(gl.GL_TEXTURE0 + unit)
    gl.glBindTexture(gl.GL_TEXTURE_2D, texture)
    gl.glTexStorage2D(gl.GL_TEXTURE_2D, 1, stored, width, height)
    for axis in (gl.GL_TEXTURE_WRAP_S, gl.GL_TEXTURE_WRAP_T):
        gl.glTexParameteri(gl.GL_TEXTURE_2D, axis, gl.GL_CLAMP_TO_EDGE)
    return texture


def use_blending_program() -> None:
    program = gl.glCreateProgram()
    for kind, source in (
        (gl.GL_VERTEX_SHADER, VERTEX_SHADER),
        (gl.GL_FRAGMENT_SHADER, FRAGMENT_SHADER),
    ):
        shader = gl.glCreateShader(kind)
        gl.glShaderSource(shader, source)
        gl.glCompileShader(shader)
        gl.glAttachShader(program, shader)
    gl.glLinkProgram(program)
    gl.glUseProgram(program)


def save_screenshot(path: Path, width: int, height: int) -> None:
    pixels = np.empty((height, width, 4), np.uint8)
    gl.glReadPixels(0, 0, width, height, gl.GL_RGBA, gl.GL_UNSIGNED_BYTE, pixels)
    Image.fromarray(pixels[::-1, :, :3]).save(path)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photo", nargs="?", type=Path, help="default: a photo of an astronaut")
    parser.add_argument("--camera", type=int, metavar="NUMBER", help="use a camera, not a photo")
    parser.add_argument("--model", type=Path, help="default: downloaded from MediaPipe's wheel")
    parser.add_argument("--frames", type=int, help="stop after this many frames (default: at Esc)")
    parser.add_argument("--screenshot", type=Path, help="save the first frame there")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    if arguments.camera is None:
        photo = open_photo(arguments.photo or assets.fetch(assets.PHOTO))
        photo.thumbnail((1024, 1024))
        frames = itertools.repeat(np.asarray(photo.convert("RGBA")))
    else:
        frames = camera_frames(arguments.camera)
    height, width, _ = next(frames).shape
    window = open_window(width, height)

    delegate = GLDelegate(context="current", strict=True)
    interpreter = load(arguments.model or assets.fetch(assets.SELFIE_MODEL), [delegate])
    runner = delegate.runner(interpreter)
    name, size = image_input(runner)
    delegate.bind_output(interpreter.get_output_details()[0], make_texture(1, gl.GL_R8, *size))
    camera = delegate.frame(make_texture(0, gl.GL_RGBA8, width, height), "rgba")
    inputs = {name: camera.to_tensor(size, std=255)}
    use_blending_program()

    for number, frame in enumerate(itertools.islice(frames, arguments.frames)):
        pixels = gl.GL_RGBA, gl.GL_UNSIGNED_BYTE, frame
        gl.glTexSubImage2D(gl.GL_TEXTURE_2D, 0, 0, 0, width, height, *pixels)
        runner.run(**inputs)
        gl.glViewport(0, 0, *glfw.get_framebuffer_size(window))
        gl.glUniform1f(0, glfw.get_time())
        gl.glDrawArrays(gl.GL_TRIANGLES, 0, 3)
        if arguments.screenshot and number == 0:
            save_screenshot(arguments.screenshot, *glfw.get_framebuffer_size(window))
        glfw.swap_buffers(window)
        glfw.poll_events()
        if glfw.window_should_close(window) or glfw.get_key(window, glfw.KEY_ESCAPE):
            break
    print(delegate.report())
    glfw.terminate()


if __name__ == "__main__":
    main()
