"""Drops the steps that no output depends on."""

from tflite_gl.graph.nodes import Graph


def remove_dead_steps(graph: Graph) -> None:
    needed, kept = set(graph.outputs), []
    for step in reversed(graph.steps):
        if step.output in needed:
            needed.update(step.inputs)
            kept.append(step)
    graph.steps = kept[::-1]
