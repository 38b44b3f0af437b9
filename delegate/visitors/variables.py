"""Visitors for resource variables, which stay in textures from run to run."""

from tflite_gl.dispatcher.node import Node
from tflite_gl.dispatcher.table import ANY_TYPE, visits
from tflite_gl.errors import require
from tflite_gl.graph.value import Value

_FIXED = "one fixed shape; the handle is not passed to other ops"


@visits("VAR_HANDLE", "", inputs=0, limits=_FIXED)
def visit_var_handle_operator(node: Node) -> list[Value]:
    """Checks that a VAR_HANDLE's variable is supported, and builds nothing.

    Handles are resolved to variables before any node is visited.
    """
    node.scope.handles.variable(node.info.outputs[0])
    return []


@visits("READ_VARIABLE", ANY_TYPE, typed_input=None, limits=_FIXED)
def visit_read_variable_operator(node: Node) -> Value:
    return node.scope.read_variable(node.scope.handles.variable(node.info.inputs[0]))


@visits("ASSIGN_VARIABLE", ANY_TYPE, inputs=2, typed_input=1, limits=_FIXED)
def visit_assign_variable_operator(node: Node) -> list[Value]:
    variable, value = node.scope.handles.variable(node.info.inputs[0]), node.input(1)
    require(
        value.shape == variable.shape,
        f"its variable has the shape {list(variable.shape)} and cannot become {list(value.shape)}",
    )
    node.scope.assigned[variable] = value
    return []
