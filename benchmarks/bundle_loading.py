"""Measures what it costs to start a chat: CPU time, bytes written and peak memory. Linux only.

Each start is a process of its own with a warm cache, which loads the bundle and answers a message.
If the bundle has a per-layer embedder, it is also measured with a small table and a 1 GiB one.
"""

import argparse
import math
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from litert_lm_builder import litertlm_builder as builder

from kit.models import Graph, T, assemble, const, pack, result

TRIALS, TABLE_BYTES, FLATBUFFER_BYTES = 3, 2**30, 2**14
START = """
import sys, warnings
warnings.simplefilter("ignore")
from tflite_gl import LanguageModel
list(LanguageModel(sys.argv[1]).chat().send("Hi there", int(sys.argv[2]), temperature=0))
for name, field in (("io", "wchar:"), ("status", "VmHWM:")):
    print(open(f"/proc/self/{name}").read().split(field)[1].split()[0])
"""


def start(python: str, bundle: Path, tokens: int) -> tuple[float, float, float]:
    """Returns the CPU seconds, the MiB written and the peak MiB of one start."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [python, "-I", "-c", START, str(bundle), str(tokens)]
    written, peak = map(int, subprocess.check_output(command).split())
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    return seconds, written / 2**20, peak / 2**10


def compare(contenders: dict[str, tuple[str, Path]], tokens: int) -> None:
    """Prints the median of each measure. The contenders take turns, after a round to warm up."""
    rounds = [[start(*each, tokens) for each in contenders.values()] for _ in range(1 + TRIALS)]
    for name, trials in zip(contenders, zip(*rounds[1:], strict=True), strict=True):
        seconds, written, peak = map(statistics.median, zip(*trials, strict=True))
        print(f"{name}: {seconds:.2f} s of CPU, {written:.1f} MiB written, peak {peak:.0f} MiB")


def write_embedder(path: Path, shape: tuple[int, ...], table_bytes: int) -> None:
    """Writes an embedder that spreads the tokens over a table, which follows the FlatBuffer."""
    graph, width = Graph(), math.prod(shape)
    rows = table_bytes // (4 * width)
    scattered = graph.op("MUL", T(np.zeros((1, 1), np.int32)), 8191)
    table = const(np.zeros(0, np.float32), shape=(rows, width))
    row = graph.op("GATHER", table, graph.op("FLOOR_MOD", scattered, rows), out=result())
    graph.op("RESHAPE", row, list(shape), out=result(shape=shape))
    model = assemble([graph], {"embed": 0})
    (number,) = (n for n, each in enumerate(model.buffers) if n and not each.data.size)
    model.buffers[number] = schema.BufferT(None, FLATBUFFER_BYTES, 4 * rows * width)
    with path.open("wb") as file:
        file.write(pack(model).ljust(FLATBUFFER_BYTES, b"\0"))
        for _ in range(table_bytes >> 20):
            np.full(2**18, 0.01, np.float32).tofile(file)


def with_tables(bundle: Path, folder: Path) -> dict[str, Path]:
    """Returns copies of a bundle with each size of per-layer table, if it has such a table."""
    builder.unpack(str(bundle), str(folder))
    copies = {}
    for embedder in folder.glob("*per_layer_embedder*.tflite"):
        outputs = Interpreter(str(embedder)).get_output_details()
        shape = (1, 1, *outputs[0]["shape"][2:].tolist())
        for size in (2**20, TABLE_BYTES):
            write_embedder(embedder, shape, size)
            copies[f"With a table of {size >> 20:,} MiB"] = copy = folder / f"{size}.litertlm"
            builder.pack(str(folder / "model.toml"), str(copy))
    return copies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--tokens", type=int, default=1, help="the length of the answer")
    parser.add_argument("--against", metavar="PYTHON", help="another version's interpreter")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        bundles = {"As it is": arguments.bundle} | with_tables(arguments.bundle, Path(folder))
        contenders = {name: (sys.executable, path) for name, path in bundles.items()}
        if arguments.against:
            contenders["The other version"] = arguments.against, arguments.bundle
        compare(contenders, arguments.tokens)


if __name__ == "__main__":
    main()
