"""Times tflite-gl beside ncnn, XNNPACK, and the GL and WebGPU paths of LiteRT, where those run.

Prints a Markdown table. A cell is the median milliseconds of input, invoke and output, and in
brackets the seconds to the first result with every shader cache off.
"""

import argparse
import contextlib
import itertools
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from pathlib import Path

from contenders import CONTENDERS, CONVERTERS, sample_inputs

ROUNDS, ROUND_SECONDS = 8, 0.4
Clock = Callable[[], float]
_infer = None


def start(name: str, model: Path) -> float:
    global _infer
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
    inputs = sample_inputs(model)
    if name in CONVERTERS:
        model = CONVERTERS[name](model, inputs, Path(os.environ["XDG_CACHE_HOME"]))
    began = time.perf_counter()
    _infer = CONTENDERS[name](model, inputs)
    _infer()
    return time.perf_counter() - began


def one_round(clock: Clock) -> list[float]:
    marks, end = [clock()], time.perf_counter() + ROUND_SECONDS
    while time.perf_counter() < end or len(marks) < 3:
        _infer()
        marks.append(clock())
    time.sleep(0.05)  # let its spinning threads stop before the next contender starts
    return [after - before for before, after in itertools.pairwise(marks)]


def measure(
    model: Path, names: list[str], clock: Clock, absent: dict[str, str]
) -> dict[str, tuple[float, float]]:
    """Returns each contender's milliseconds for a run, and its seconds to start.

    Each has a process of its own, and they take turns. `absent` gets the reason for any that fails.
    """
    with contextlib.ExitStack() as stack:
        os.environ["XDG_CACHE_HOME"] = stack.enter_context(tempfile.TemporaryDirectory())
        started = {}
        for name in names:
            process = stack.enter_context(
                ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            )
            try:
                started[name] = process, process.submit(start, name, model).result(), []
            except (RuntimeError, ValueError, ImportError, BrokenExecutor) as error:
                absent[name] = str(error).partition("\n")[0] or f"it refuses {model.stem}"
        for _ in range(ROUNDS):
            for process, _, times in started.values():
                times += process.submit(one_round, clock).result()
    return {name: (1e3 * statistics.median(ts), first) for name, (_, first, ts) in started.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    peers = list(CONTENDERS)[1:]
    parser.add_argument("--peers", nargs="+", choices=peers, default=peers)
    parser.add_argument(
        "--cpu-time", action="store_true", help="time a run in CPU time, of all threads"
    )
    arguments = parser.parse_args()
    names = ["tflite-gl", *arguments.peers]
    clock = time.process_time if arguments.cpu_time else time.perf_counter
    os.environ.update(MESA_SHADER_CACHE_DISABLE="true", __GL_SHADER_DISK_CACHE="0")
    absent, rows = {}, []
    print("| Model |", " | ".join(names), "|\n|---|" + "---:|" * len(names))
    for model in arguments.models:
        rows.append(row := measure(model, names, clock, absent))
        cells = ("{:.3g} ({:.2f})".format(*row[name]) if name in row else "-" for name in names)
        print(f"| {model.stem} |", " | ".join(cells), "|", flush=True)
    print()
    for name in arguments.peers:
        if pairs := [(r[name], r["tflite-gl"]) for r in rows if {name, "tflite-gl"} <= r.keys()]:
            speed, start_up = (
                statistics.geometric_mean(theirs[i] / ours[i] for theirs, ours in pairs)
                for i in (0, 1)
            )
            print(f"{name} takes {speed:.2f}x our time for a run, and {start_up:.2f}x to start.")
    for name, reason in absent.items():
        print(f"{name} did not run: {reason}")


if __name__ == "__main__":
    main()
