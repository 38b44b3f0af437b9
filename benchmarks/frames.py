"""Measures what camera frames cost the host, and what runs in flight gain.

Run `host` and `upscaler` on a driver whose GPU takes no time, as in
`kit/drivers/drivers.sh run xe python frames.py host upscaler`. Run `in-flight` on llvmpipe, where
`force_gl_renderer=Mali-G610` chooses another GPU's family. `no-gpu` needs no driver.
"""

import argparse
import functools
import statistics
import time
from collections import deque
from collections.abc import Callable

import cv2
import numpy as np
from ai_edge_litert.interpreter import Interpreter

from kit.data import convolution, tensor, values
from kit.models import Graph, result, single
from tflite_gl import GLDelegate
from tflite_gl.gl import enums
from tflite_gl.gl.discovery import open_device
from tflite_gl.injection.policy import StandIn

SIDE, WIDTH, HEIGHT, PADDED_WIDTH = 640, 1920, 1080, 2048
ROUNDS, FRAMES_IN_ROUND = 7, 30
FENCE_SECONDS, IN_FLIGHT = 0.01, 4
LETTERBOX = {"fit": "letterbox", "std": 255}


def detector() -> bytes:
    """Builds sixty layers, with the input of a YOLO and an output of a YOLO's size."""
    graph, depth = Graph(), 3
    x = tensor((1, SIDE, SIDE, depth), name="image")
    for number, width in enumerate([16, 32, *[64] * 57]):
        x, depth = convolution(graph, x, depth, width, 1, 1 + (number < 3), seed=number), width
    convolution(graph, x, depth, 112, size=1)
    return graph.build()


def first_pixel(side: int) -> bytes:
    """Builds a model that costs almost nothing, so that only its frames are measured."""
    image = tensor((1, side, side, 3), name="image")
    return single("SLICE", image, [0, 0, 0, 0], [1, 1, 1, 3]).build()


def upscaler() -> bytes:
    """Builds a model that takes 640x360 pixels and returns 1280x720, as ESPCN does."""
    graph = Graph()
    features = convolution(graph, tensor((1, 360, 640, 3), name="image"), 3, 12)
    graph.op("DEPTH_TO_SPACE", features, blockSize=2, out=result(name="large"))
    return graph.build()


def load(model: bytes, delegate: GLDelegate | None = None) -> Interpreter:
    return Interpreter(model_content=model, experimental_delegates=[delegate] if delegate else [])


def with_opencv(interpreter: Interpreter, prepare: Callable[[], np.ndarray]) -> Callable:
    interpreter.allocate_tensors()
    (source,), (output,) = interpreter.get_input_details(), interpreter.get_output_details()

    def infer():
        interpreter.set_tensor(source["index"], prepare()[None] * np.float32(1 / 255))
        interpreter.invoke()
        return interpreter.get_tensor(output["index"])

    return infer


def with_frames(delegate, runner, pixels, format: str, **options) -> Callable:
    size = runner.inputs["image"].shape[2:0:-1]
    return lambda: runner.run(image=delegate.frame(pixels, format).to_tensor(size, **options))


def letterboxed(nv12: np.ndarray) -> np.ndarray:
    height = SIDE * HEIGHT // WIDTH
    small = cv2.resize(cv2.cvtColor(nv12, cv2.COLOR_YUV2RGB_NV12), (SIDE, height))
    bars = (SIDE - height) // 2
    return cv2.copyMakeBorder(small, bars, bars, 0, 0, cv2.BORDER_CONSTANT)


def packed_nv12() -> np.ndarray:
    return values((HEIGHT * 3 // 2, WIDTH), "uint8")


def padded_i420() -> tuple[np.ndarray, ...]:
    """Returns three separate planes with padded rows, as a decoder does."""
    return tuple(
        values((HEIGHT // n, PADDED_WIDTH // n), "uint8", seed=seed)[:, : WIDTH // n]
        for seed, n in enumerate((1, 2, 2))
    )


def compare(title: str, ways: dict[str, Callable], frames: int = FRAMES_IN_ROUND) -> None:
    """Prints the median CPU time of each way, and its ratio to the first. They take turns."""
    samples = {name: [] for name in ways}
    for _ in range(1 + ROUNDS):
        for name, infer in ways.items():
            start = time.process_time()
            for _ in range(frames):
                infer()
            samples[name].append(1e3 * (time.process_time() - start) / frames)
    medians = [statistics.median(times[1:]) for times in samples.values()]  # the first compiles
    print(f"{title}, in milliseconds of CPU time")
    for name, median in zip(ways, medians, strict=True):
        print(f"  {name:<36}{median:7.2f}{median / medians[0]:7.2f} times")


def measure_host() -> None:
    delegate, nv12 = GLDelegate(), packed_nv12()
    for name, model in (("a detector", detector()), ("a model of one op", first_pixel(SIDE))):
        runner = delegate.runner(load(model, delegate))
        ways = {
            "A packed NV12 frame": with_frames(delegate, runner, nv12, "nv12", **LETTERBOX),
            "A padded I420 frame": with_frames(
                delegate, runner, padded_i420(), "i420", **LETTERBOX
            ),
            "NV12 by OpenCV": with_opencv(load(model, delegate), lambda: letterboxed(nv12)),
        }
        compare(f"From 1080p to the result of {name}", ways)


def measure_upscaler() -> None:
    gl, mapped = open_device("auto", None).gl, []
    map_buffer = gl.MapBufferRange

    def counting(target, offset, size, access):
        mapped.append(size if access & enums.MAP_READ_BIT else 0)
        return map_buffer(target, offset, size, access)

    delegate, pixels = GLDelegate(), values((540, 640), "uint8")
    runner = delegate.runner(load(upscaler(), delegate))
    kept, floats = (
        with_frames(delegate, each, pixels, "i420", std=255)
        for each in (runner.returning(keep="large"), runner)
    )
    ways = {
        "frame.read": lambda: delegate.frame(kept()["large"], "rgb", std=255).read("i420"),
        "Floats, converted by OpenCV": lambda: cv2.cvtColor(
            cv2.convertScaleAbs(floats()["large"][0], alpha=255), cv2.COLOR_RGB2YUV_I420
        ),
    }
    compare("From 360p through an upscaler to 720p I420", ways)
    gl.MapBufferRange = counting
    for name, infer in ways.items():
        mapped.clear()
        size = infer().nbytes
        print(f"  {name}: {sum(mapped):,} bytes come back, for a frame of {size:,}")
    gl.MapBufferRange = map_buffer


def measure_without_gpu() -> None:
    cpu, nv12, bgr = StandIn({}, lambda: None), packed_nv12(), values((HEIGHT, WIDTH, 3), "uint8")
    roi = WIDTH / 2, HEIGHT / 2, 400, 400, 0.5
    matrix = cpu.frame(bgr, "bgr").to_tensor((224, 224), roi=roi).matrix
    cases = {
        "NV12, letterboxed to 640x640": (SIDE, nv12, "nv12", LETTERBOX, letterboxed),
        "BGR, to 224x224 by area": (
            *(224, bgr, "bgr", {"filter": "area", "order": "bgr", "std": 255}),
            lambda x: cv2.resize(x, (224, 224), interpolation=cv2.INTER_AREA),
        ),
        "BGR, a rotated crop of 224x224": (
            *(224, bgr, "bgr", {"roi": roi, "order": "bgr", "std": 255}),
            lambda x: cv2.warpAffine(
                x, matrix, (224, 224), flags=cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR
            ),
        ),
    }
    for name, (side, pixels, format, options, prepare) in cases.items():
        runner = cpu.runner(load(model := first_pixel(side)))
        ways = {
            "OpenCV": with_opencv(load(model), functools.partial(prepare, pixels)),
            "A frame": with_frames(cpu, runner, pixels, format, **options),
        }
        compare(f"With no GPU, 1080p {name}", ways, frames=5)


def slow_down_fences() -> None:
    """Imitates a GPU that works through its fences in order, and takes FENCE_SECONDS for each."""
    gl, ends = open_device("auto", None).gl, {0: 0.0}
    make, wait = gl.FenceSync, gl.ClientWaitSync

    def fence(*given):
        sync = make(*given)
        ends[sync] = max(time.perf_counter(), *ends.values()) + FENCE_SECONDS
        return sync

    def waiting(sync, flags, nanoseconds):
        time.sleep(max(min(ends[sync] - time.perf_counter(), nanoseconds / 1e9), 0))
        return enums.TIMEOUT_EXPIRED if time.perf_counter() < ends[sync] else wait(sync, flags, 0)

    gl.FenceSync, gl.ClientWaitSync = fence, waiting


def frames_a_second(delegate: GLDelegate, runner, in_flight: int) -> float:
    """Measures throughput when the host spends as long on each frame as the GPU does."""
    pending, pixels, start = deque(), values((24, 16), "uint8"), time.perf_counter()
    for _ in range(ROUNDS * FRAMES_IN_ROUND):
        time.sleep(FENCE_SECONDS)
        image = delegate.frame(pixels, "nv12").to_tensor((8, 8))
        if in_flight == 1:
            runner.run(image=image)
            continue
        pending.append(runner.submit(image=image))
        if len(pending) == in_flight:
            pending.popleft().result()
    for future in pending:
        future.result()
    return ROUNDS * FRAMES_IN_ROUND / (time.perf_counter() - start)


def measure_in_flight() -> None:
    slow_down_fences()
    delegate = GLDelegate()
    runner = delegate.runner(load(first_pixel(8), delegate))
    runner.run(image=delegate.frame(values((24, 16), "uint8"), "nv12").to_tensor((8, 8)))
    one, many = (frames_a_second(delegate, runner, n) for n in (1, IN_FLIGHT))
    print(f"Frames a second: {one:.1f} by run, {many:.1f} with {IN_FLIGHT} in flight", end=", ")
    print(f"which is {many / one:.2f} times as many")


def main() -> None:
    parts = {
        "host": measure_host,
        "upscaler": measure_upscaler,
        "no-gpu": measure_without_gpu,
        "in-flight": measure_in_flight,  # this is last, since it leaves the fences slow
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    chosen = parser.parse_args().parts
    if chosen != ["no-gpu"]:
        print(GLDelegate().report().splitlines()[0])
    for name, measure in parts.items():
        if name in chosen:
            measure()


if __name__ == "__main__":
    main()
