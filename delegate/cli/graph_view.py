"""Prints the compiler's graphs for `inspect --graph`. Only this flag imports the passes."""

import argparse
import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from tflite_gl.cli.common import say

if TYPE_CHECKING:
    from tflite_gl.graph.statements import Graph


def stage_named(text: str) -> str:
    """Validates the argument of `--graph`, and returns the name of a compiler pass or phase.

    An empty argument selects the last stage, which gives the finished graph.
    """
    from tflite_gl.compiler.passes import stage_names

    names = stage_names()
    if text and text not in names:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a pass or a phase. Put the model before --graph, and choose from "
            + ", ".join(names)
        )
    return text or names[-1]


@contextlib.contextmanager
def collecting_graphs(stage: str | None) -> Iterator[list[list[str]]]:
    """Yields a list that receives the text lines of each graph compiled in the `with` block.

    Each graph is shown as it is after the last run of the pass or phase named `stage`.
    """
    graphs: list[list[str]] = []
    if stage is None:
        yield graphs
        return
    from tflite_gl.compiler import passes

    def collect(name: str, graph: "Graph") -> None:
        if name == passes.FIRST_STAGE:
            graphs.append([])
        if name == stage:
            graphs[-1] = str(graph).splitlines()

    with passes.observed_by(collect):
        yield graphs


def show_graphs(graphs: list[list[str]], stage: str) -> None:
    if not graphs:
        say("No graph was compiled: no node is on the GPU, or the shapes are not known yet.")
    for number, lines in enumerate(graphs, 1):
        say("\n".join([f"# Graph {number} of {len(graphs)}, after {stage}", *lines]))
