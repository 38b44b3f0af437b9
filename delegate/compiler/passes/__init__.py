"""Rewrites of the graph. Constants are not among them: they fold as the graph is built."""

from tflite_gl.compiler.passes.dead_code import remove_dead_steps
from tflite_gl.compiler.passes.elementwise_fusion import fuse_elementwise
from tflite_gl.compiler.passes.epilogue_fusion import fuse_epilogues
from tflite_gl.compiler.passes.padding import fold_padding
from tflite_gl.graph.nodes import Graph

# Epilogues come first, so that each bias and activation stays with its own convolution. They come
# again for chains that read a result more than once, such as GELU's, which are one map by then.
PASSES = (fold_padding, remove_dead_steps, fuse_epilogues, fuse_elementwise, fuse_epilogues)


def optimize(graph: Graph) -> None:
    remove_dead_steps(graph)
    for rewrite in PASSES:
        rewrite(graph)
