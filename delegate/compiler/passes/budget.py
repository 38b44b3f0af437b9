"""How large a fused expression may grow."""

from tflite_gl.graph.statements import Statement
from tflite_gl.kernels.logical.expression import Expression, Lookup, Read, loop_turns, terms
from tflite_gl.kernels.target import Limits

# A reduction has two expressions, and OpenGL ES guarantees 16 samplers.
_MOST_TENSORS = 7
# These two keep compile times short.
_MOST_FETCHES, _MOST_TERMS = 12, 96
# A kernel may evaluate it hundreds of times, and a shader's loops have a limit in all.
_MOST_LOOP_TURNS = 128


def is_affordable(expression: Expression) -> bool:
    parts = terms(expression)
    fetches = [
        term
        for term in parts
        if isinstance(term, Lookup) or (isinstance(term, Read) and not term.is_scalar)
    ]
    tensors = {term.tensor for term in fetches}
    return (
        len(tensors) <= _MOST_TENSORS
        and len(fetches) <= _MOST_FETCHES
        and len(parts) <= _MOST_TERMS
        and loop_turns(expression) <= _MOST_LOOP_TURNS
    )


def fits_one_shader(statement: Statement) -> bool:
    """For a statement with several expressions. A scalar travels as a uniform."""
    fetched = [tensor for tensor in statement.inputs if tensor.constant is None or tensor.size > 1]
    return len(fetched) < Limits().samplers
