"""Fuses an elementwise op into the kernel before it: biases, activations, residual adds."""

from tflite_gl.compiler.passes.budget import is_affordable
from tflite_gl.graph.statements import Graph, Statement
from tflite_gl.kernels.logical.expression import Expression, Lookup, reads_of, replace_reads
from tflite_gl.kernels.logical.operations import Concatenation, Elementwise, Update
from tflite_gl.kernels.logical.tensor import Tensor, same_texels
from tflite_gl.kernels.target import Target

# These operations do not compute every element of their result.
_WITHOUT_EPILOGUE = Concatenation | Update


def fuse_epilogues(graph: Graph, target: Target) -> None:
    fusable = graph.fusable_producers()
    # These are the kernels whose epilogue can still grow, with their positions in the graph.
    kernels: dict[Tensor, tuple[int, Statement]] = {}
    for place, statement in enumerate(graph.statements):
        if isinstance(statement.operation, Elementwise):
            expression = statement.operation.expression
            candidates = [kernels[tensor] for tensor in statement.inputs if tensor in kernels]
            # Prefer the latest kernel, since delaying an earlier one keeps its inputs alive longer.
            for _, kernel in sorted(candidates, key=lambda candidate: -candidate[0]):
                if epilogue := _joined(kernel, expression, statement.output):
                    statement.fuse(kernel.operation, epilogue)
                    break
            else:
                continue
        if statement.output in fusable and not isinstance(statement.operation, _WITHOUT_EPILOGUE):
            kernels[statement.output] = place, statement


def _joined(kernel: Statement, expression: Expression, output: Tensor) -> Expression | None:
    """Returns the kernel's epilogue extended by an expression, or None if they cannot be fused."""
    result = kernel.output
    if not same_texels(result, output):
        return None
    if any(isinstance(use, Lookup) or use.views for use in reads_of(result, expression)):
        return None
    epilogue = replace_reads(expression, lambda r: kernel.epilogue if r.tensor is result else r)
    return epilogue if is_affordable(epilogue) else None
