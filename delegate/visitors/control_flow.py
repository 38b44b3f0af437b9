"""Visitors for calls of other subgraphs. The callee's nodes are inlined into the caller's graph."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tflite_gl.abi.model import OMITTED, NodeInfo, TensorInfo
from tflite_gl.dispatcher.node import Node, Scope
from tflite_gl.dispatcher.table import MANY, visit_node, visits
from tflite_gl.errors import UnsupportedError, require
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.tensor import BOOL, INT32, INT64
from tflite_gl.visitors.composites import build_by_name

# However short its body is, each call costs at least this many nodes of the inlining budget.
_MIN_COST_OF_CALL = 16
MAX_TRIP_COUNT = 10_000
# If only these ops control a loop, its trip count can be found by evaluating them once, on a vector
# of all of the counters' values.
_ELEMENTWISE_OPS = frozenset(
    "ADD SUB MUL CAST MINIMUM MAXIMUM EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL "
    "LOGICAL_AND LOGICAL_OR LOGICAL_NOT".split()
)
Arguments = Mapping[int, Value]
"""Values, keyed by their position among a body's inputs or outputs."""


class _Body:
    """One of the subgraphs that a node calls."""

    def __init__(self, caller: Node, position: int, given: Sequence[int], outputs: int) -> None:
        """Binds the caller's tensors `given` to the inputs of its subgraph number `position`.

        Refuses the node unless that subgraph has `len(given)` inputs and `outputs` outputs.
        """
        self._caller = caller
        self.info = info = caller.info.bodies[position]
        fits = (len(info.inputs), len(info.outputs)) == (len(given), outputs)
        require(fits, "its body's inputs and outputs do not fit")
        self._tensors = dict(info.tensors)
        for inner, outer in zip(info.inputs, given, strict=True):
            if OMITTED not in (inner, outer):
                self._tensors[inner] = _as_passed(info.tensors[inner], caller.scope.tensor(outer))
        # Constants are created once, so that all iterations of a loop share the same weights.
        self._constants: dict[int, Value] = {}

    def call(self, arguments: Arguments, wanted: Collection[int] | None = None) -> Arguments:
        """Inlines the body, and returns its outputs.

        With `wanted`, it builds only those outputs.
        """
        info, scope = self.info, self._scope(arguments)
        nodes = info.nodes if wanted is None else self.needs(wanted)[0]
        for node in nodes:
            try:
                visit_node(node, scope)
            except UnsupportedError as reason:
                reason.args = (f"{node} of subgraph {info.index}: {reason}",)
                raise
        require(not scope.updated, f"subgraph {info.index} changes a tensor in place")
        positions = range(len(info.outputs)) if wanted is None else wanted
        results = {position: scope.value(info.outputs[position]) for position in positions}
        self._constants |= {
            index: value
            for index, value in scope.values.items()
            if self._tensors[index].constant and index not in info.inputs
        }
        return results

    def needs(self, wanted: Collection[int]) -> tuple[list[NodeInfo], set[int]]:
        """Returns the nodes and the input positions on which the `wanted` outputs depend."""
        tensors, nodes = {self.info.outputs[position] for position in wanted}, []
        for node in reversed(self.info.nodes):
            if tensors.intersection(node.outputs):
                tensors.update(node.inputs)
                nodes.append(node)
        tensors.discard(OMITTED)
        return nodes[::-1], {at for at, index in enumerate(self.info.inputs) if index in tensors}

    def is_elementwise_in(self, inputs: Collection[int], wanted: Collection[int]) -> bool:
        """Returns whether only elementwise ops lead from these inputs to the `wanted` outputs."""
        reached = {self.info.inputs[position] for position in inputs}
        for node in self.needs(wanted)[0]:
            if reached.intersection(node.inputs):
                if node.op not in _ELEMENTWISE_OPS:
                    return False
                reached.update(node.outputs)
        return True

    def _scope(self, arguments: Arguments) -> Scope:
        outer = self._caller.scope
        outer.budget.spend(max(len(self.info.nodes), _MIN_COST_OF_CALL))
        scope = Scope(
            outer.builder,
            self._tensors.__getitem__,
            _refuse_feed,
            values=dict(self._constants),
            caller=outer.caller or self._caller.info,
            budget=outer.budget,
        )
        for position, value in arguments.items():
            if (index := self.info.inputs[position]) != OMITTED:
                tensor = self._tensors[index]
                require(tensor.dtype == value.dtype, f"its body's {tensor} has another type")
                require(not tensor.defect, f"its body's {tensor} is malformed: {tensor.defect}")
                scope.define(tensor, value)
        return scope


def _as_passed(inner: TensorInfo, outer: TensorInfo) -> TensorInfo:
    """Returns the description to use for a called subgraph's input, given the caller's tensor.

    This is normally `inner`. But types of under 8 bits are supported only for constants, and a
    subgraph's input is never marked as a constant, so such an input takes `outer`'s description.
    """
    require(inner.type_name == outer.type_name, f"its body's {inner} has another type")
    return replace(outer, index=inner.index) if inner.dtype is None else inner


def _refuse_feed(info: TensorInfo) -> Value:
    raise UnsupportedError(f"{info} is neither passed in nor computed")


def _arguments(node: Node, first: int = 0) -> Arguments:
    positions = range(first, len(node.info.inputs))
    return {at - first: node.input(at) for at in positions if node.has_input(at)}


def _constant_bool(flag: Value, unknown: str) -> bool:
    require(flag.dtype == BOOL and flag.size == 1, "its condition is not one bool")
    data = flag.data
    if data is None:
        raise UnsupportedError(unknown)
    return bool(data.item())


def _require_bodies(node: Node, count: int) -> None:
    require(len(node.info.bodies) == count, "its body is missing, or calls itself")


@visits("STABLEHLO_COMPOSITE", "", inputs=(0, MANY), limits="every node of its body is supported")
def visit_composite_operator(node: Node) -> list[Value]:
    """Inlines a composite op's subgraph, unless the stock runtimes recognize the op by its name."""
    _require_bodies(node, 1)
    if (result := build_by_name(node)) is not None:
        return [result]
    body = _Body(node, 0, node.info.inputs, len(node.outputs))
    return list(body.call(_arguments(node)).values())


@visits("IF", "", inputs=(1, MANY), limits="the condition follows from constants and shapes")
def visit_if_operator(node: Node) -> list[Value]:
    _require_bodies(node, 2)
    branch = 0 if _constant_bool(node.input(0), "its condition depends on the data") else 1
    body = _Body(node, branch, node.info.inputs[1:], len(node.outputs))
    return list(body.call(_arguments(node, first=1)).values())


@visits(
    "WHILE",
    "",
    inputs=(1, MANY),
    limits=f"the trip count follows from constants and shapes, and is at most {MAX_TRIP_COUNT:,}",
)
def visit_while_operator(node: Node) -> list[Value]:
    _require_bodies(node, 2)
    given = node.info.inputs
    condition, body = _Body(node, 0, given, 1), _Body(node, 1, given, len(given))
    carried: Arguments = dict(enumerate(node.inputs))
    budget = node.scope.budget
    for remaining in reversed(range(_trip_count(condition, body, carried))):
        before = budget.nodes
        carried = body.call(carried)
        budget.require(remaining * (before - budget.nodes))
    return list(carried.values())


def _trip_count(condition: _Body, body: _Body, carried: Arguments) -> int:
    """Returns a loop's trip count, or refuses the loop.

    It builds only the nodes that control the loop, so that a refusal is quick.
    """
    controlling = condition.needs([0])[1]
    while more := body.needs(controlling)[1] - controlling:
        controlling |= more
    carried, count = {position: carried[position] for position in controlling}, 0
    while _constant_bool(condition.call(carried)[0], "its trip count depends on the data"):
        following = body.call(carried, controlling)
        whole = None if count else _vectorized_trip_count(condition, body, carried, following)
        carried, count = following, whole or count + 1
        require(count <= MAX_TRIP_COUNT, f"its trip count is over {MAX_TRIP_COUNT:,}, the limit")
        if whole:
            break
    return count


def _vectorized_trip_count(
    condition: _Body, body: _Body, first: Arguments, second: Arguments
) -> int | None:
    """Finds the trip count in one step, for a loop whose counters have constant increments.

    Returns MAX_TRIP_COUNT + 1 for a longer loop, and None for a loop of another form.
    """
    counters = [at for at in first if second[at].tensor is not first[at].tensor]
    ends = [(first[at], second[at]) for at in counters]
    if not all(end.is_constant and end.size == 1 for pair in ends for end in pair):
        return None
    if not (condition.is_elementwise_in(counters, [0]) and body.is_elementwise_in(counters, first)):
        return None
    iterations, ranges = np.arange(MAX_TRIP_COUNT + 2), {}
    for at, (start, following) in zip(counters, ends, strict=True):
        if start.dtype not in (INT32, INT64):
            return None
        ranges[at] = (following - start).reshape() * iterations + start.reshape()
    given = {**first, **ranges}
    for at, value in body.call(given, counters).items():
        stepped, guessed = value.data, ranges[at].data
        if stepped is None or guessed is None or not np.array_equal(stepped.flat[:-1], guessed[1:]):
            return None
    continues = condition.call(given)[0].data
    if continues is None:
        return None
    return MAX_TRIP_COUNT + 1 if continues.all() else int(continues.argmin())
