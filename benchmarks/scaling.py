"""Measures how the CPU time of preparing a model, and of `tflite-gl verify`, grows with its nodes.

Imports and compiling are left out, since those fixed costs would flatter the ratio. The exit code
is 1 if time grows over 1.2 times as fast as the nodes do.
"""

import argparse
import contextlib
import gc
import io
import statistics
import sys
import tempfile
import time
import warnings
from pathlib import Path

from kit.data import tensor, weights_for
from kit.models import Graph
from tflite_gl import GLDelegate, cli
from tflite_gl.internal import device_of
from tflite_gl.stock.runtimes import find_runtime

WIDTH = 8
SLACK = 1.2


def dense(graph: Graph, x):
    return graph.op("FULLY_CONNECTED", x, *weights_for(x, (WIDTH, WIDTH), seed=len(graph.ops)))


def chain(nodes: int) -> Graph:
    graph, x = Graph(), tensor((1, WIDTH))
    for _ in range(nodes // 2):
        x = graph.op("TANH", dense(graph, x))
    return graph


def skips(nodes: int) -> Graph:
    """Builds a chain in which, as in a U-Net, the second half adds each tensor of the first."""
    graph, kept = Graph(), [tensor((1, WIDTH))]
    for _ in range(nodes // 3):
        kept.append(dense(graph, kept[-1]))
    x = kept.pop()
    for earlier in reversed(kept):
        x = graph.op("ADD", dense(graph, x), earlier)
    return graph


def prepare(model: Path) -> None:
    delegates = [GLDelegate(strict=True, cache_dir=None)]
    find_runtime().Interpreter(str(model), experimental_delegates=delegates).allocate_tensors()


def verify(model: Path) -> None:
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        code = cli.main(["verify", "--strict", "--cache-dir", "none", str(model)])
    if code:
        sys.exit(f"verify failed:\n{printed.getvalue()}")


def seconds(job, model: Path) -> float:
    gc.collect()
    start = time.process_time()
    job(model)
    return time.process_time() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=2000, help="the smaller size (default: 2000)")
    parser.add_argument("--trials", type=int, default=3, help="of which the median counts")
    arguments = parser.parse_args()
    if arguments.nodes < 6 or arguments.trials < 1:
        parser.error("it takes at least 6 nodes and 1 trial")
    warnings.filterwarnings("ignore", "tflite-gl is running on")
    sizes, ratios = (arguments.nodes, 10 * arguments.nodes), []
    print(f"On {device_of(GLDelegate()).renderer}\n")
    print("| Graph | Job | {:,} nodes | {:,} nodes | Ratio |".format(*sizes))
    print("|---|---|---:|---:|---:|")
    with tempfile.TemporaryDirectory() as folder:
        for shape in (chain, skips):
            warm_up, *models = (Path(folder, f"{name}.tflite") for name in ("few", *sizes))
            for model, nodes in zip((warm_up, *models), (60, *sizes), strict=True):
                model.write_bytes(shape(nodes).build())
            for job in (prepare, verify):
                job(warm_up)
                trials = [[seconds(job, m) for m in models] for _ in range(arguments.trials)]
                small, large = map(statistics.median, zip(*trials, strict=True))
                ratios.append(large / small)
                figures = f"{small:.2f} s | {large:.2f} s | {ratios[-1]:.1f}"
                print(f"| {shape.__name__} | {job.__name__} | {figures} |", flush=True)
    return int(max(ratios) > 10 * SLACK)


if __name__ == "__main__":
    sys.exit(main())
