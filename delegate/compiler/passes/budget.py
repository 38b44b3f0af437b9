"""How large a fused expression may grow."""

from tflite_gl.graph.statements import Statement
from tflite_gl.kernels.logical.expression import Expression, Lookup, Read, terms, trip_count
from tflite_gl.kernels.target import Limits

# A reduction has two expressions, and OpenGL ES guarantees 16 samplers.
_MAX_TENSORS = 7
# These two keep compile times short.
_MAX_FETCHES, _MAX_TERMS = 12, 96
# A kernel may evaluate it hundreds of times, and a shader's loops have a limit in all.
_MAX_TRIP_COUNT = 128


def is_affordable(expression: Expression) -> bool:
    parts = terms(expression)
    fetches = [
        term
        for term in parts
        if isinstance(term, Lookup) or (isinstance(term, Read) and not term.is_scalar)
    ]
    tensors = {term.tensor for term in fetches}
    return (
        len(tensors) <= _MAX_TENSORS
        and len(fetches) <= _MAX_FETCHES
        and len(parts) <= _MAX_TERMS
        and trip_count(expression) <= _MAX_TRIP_COUNT
    )


def fits_one_shader(statement: Statement) -> bool:
    """For a statement with several expressions. A scalar travels as a uniform."""
    fetched = [tensor for tensor in statement.inputs if tensor.constant is None or tensor.size > 1]
    return len(fetched) < Limits().samplers
