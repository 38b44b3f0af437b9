"""Moves a map into the kernel whose result it reads: biases, activations, residual adds."""

from tflite_gl.compiler.passes.budget import is_affordable
from tflite_gl.graph.nodes import Graph, Step
from tflite_gl.kernels.layout import same_texels
from tflite_gl.kernels.logical.expression import Expression, Lookup, Read, replace_reads, terms
from tflite_gl.kernels.logical.tensor import Tensor
from tflite_gl.kernels.ops.elementwise import Elementwise


def fuse_epilogues(graph: Graph) -> None:
    reader_counts = {tensor: len(steps) for tensor, steps in graph.readers().items()}
    outputs, fused = set(graph.outputs), set[Step]()
    # The kernels that may still grow, with their places in the order.
    kernels: dict[Tensor, tuple[int, Step]] = {}
    for place, step in enumerate(graph.steps):
        if isinstance(step.operation, Elementwise):
            expression = step.operation.expression
            candidates = [kernels[tensor] for tensor in step.inputs if tensor in kernels]
            # The latest, so that no kernel is put off and keeps its inputs alive for longer.
            for _, kernel in sorted(candidates, key=lambda candidate: -candidate[0]):
                if epilogue := _joined(kernel, expression, step.output):
                    step.operation, step.epilogue = kernel.operation, epilogue
                    step.absorb_sources(kernel)
                    fused.add(kernel)
                    break
            else:
                continue
        if reader_counts.get(step.output) == 1 and step.output not in outputs:
            kernels[step.output] = place, step
    graph.steps = [step for step in graph.steps if step not in fused]


def _joined(kernel: Step, expression: Expression, output: Tensor) -> Expression | None:
    result = kernel.output
    if output.picture or not same_texels(result, output):
        return None
    uses = [t for t in terms(expression) if isinstance(t, Read | Lookup) and t.tensor is result]
    if any(isinstance(use, Lookup) or use.views for use in uses):
        return None
    epilogue = replace_reads(expression, lambda r: kernel.epilogue if r.tensor is result else r)
    return epilogue if is_affordable(epilogue) else None
