"""Drops the statements that no output depends on."""

from tflite_gl.graph.statements import Graph
from tflite_gl.kernels.target import Target


def remove_dead_statements(graph: Graph, target: Target) -> None:
    needed, kept = set(graph.outputs), []
    for statement in reversed(graph.statements):
        if statement.output in needed:
            needed.update(statement.inputs)
            kept.append(statement)
    graph.statements = kept[::-1]
