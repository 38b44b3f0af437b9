"""Replaces unrolled iterations that use the same weights with one `Recurrence` operation.

The pass looks only at the graph, so it handles a WHILE, a builtin LSTM and a loop that the
converter unrolled in the same way.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from tflite_gl.compiler.passes.budget import samplers_for
from tflite_gl.compiler.passes.recurrence.body import Body, IrregularError, Iterations
from tflite_gl.graph.statements import Graph, Statement, before_reshapes
from tflite_gl.kernels.codegen.types import glsl_type
from tflite_gl.kernels.logical.expression import Call, Lookup, Read, structure_of
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.kernels.logical.operations import Elementwise, MatMul
from tflite_gl.kernels.logical.recurrence import Recurrence
from tflite_gl.kernels.logical.tensor import INT32, Tensor
from tflite_gl.kernels.logical.views import strided
from tflite_gl.kernels.ops.recurrence import threads_of_recurrence
from tflite_gl.kernels.target import MAX_STEPS, Limits, Target

_MIN_ITERATIONS, _MAX_STAGES = 4, 16
# Above this, separate dispatches on the whole GPU are faster than one work group.
_MAX_MULTIPLY_ADDS = 2**17
# A dispatch's work limit assumes the whole GPU. One work group is about this many times slower.
_SLOWDOWN = 32


def roll_recurrences(graph: Graph, target: Target) -> None:
    steps = [each for each in graph.statements if not (each.copied and not each.copied.views)]
    loops = list(_loops(steps))
    if not loops:
        return
    producers = graph.producers()
    places = {statement.output: place for place, statement in enumerate(steps)}
    last_reads = {
        before_reshapes(t, producers): n for n, each in enumerate(steps) for t in each.inputs
    }
    last_reads |= {before_reshapes(tensor, producers): len(steps) for tensor in graph.outputs}
    added: dict[Statement, list[Statement]] = {}
    for loop in loops:
        try:
            whole = Body(loop, producers, places, last_reads, target).recurrence()
            for chunk in loop.chunks(_most_iterations(whole, target)):
                body = Body(chunk, producers, places, last_reads, target)
                if _fits(recurrence := body.recurrence()):
                    added[chunk.statements[0]] = _replace(chunk, body.exported, recurrence)
        except IrregularError:
            continue
    graph.statements = [new for old in graph.statements for new in (*added.get(old, ()), old)]


def _loops(steps: Sequence[Statement]) -> Iterator[Iterations]:
    """Yields each run of statements that repeats with a fixed period."""
    uses = defaultdict[Hashable, list[int]](list)
    for place, statement in enumerate(steps):
        if weights := _weights_of(statement):
            uses[weights].append(place)
    taken: set[int] = set()
    for places in uses.values():
        if len(places) < _MIN_ITERATIONS or (middle := places[len(places) // 2]) in taken:
            continue
        period = middle - places[len(places) // 2 - 1]
        start = end = middle
        while start > 0 and start - 1 not in taken and _repeats(steps, start - 1, period):
            start -= 1
        while end + period not in taken and _repeats(steps, end, period):
            end += 1
        # The first iteration may lack statements that were folded, so count back from the end.
        end += period
        start += (end - start) % period
        if end - start >= _MIN_ITERATIONS * period and taken.isdisjoint(range(start, end)):
            taken.update(range(start, end))
            yield Iterations(steps[start:end], start, period)


def _weights_of(statement: Statement) -> Hashable:
    """Returns a key that identifies the constant weights of a small matmul.

    Returns None for any other statement.
    """
    matmul = statement.operation
    if not isinstance(matmul, MatMul) or matmul.block_scales or not matmul.weights.constant:
        return None
    is_small = matmul.source.rows * matmul.weights.size <= _MAX_MULTIPLY_ADDS
    if not is_small or matmul.weights.shape[0] > 1:
        return None
    return matmul.weights.constant.key, matmul.weights.shape, matmul.zero_point


def _repeats(steps: Sequence[Statement], place: int, period: int) -> bool:
    if place + period >= len(steps):
        return False
    kind = _kind_of(steps[place])
    return kind is not None and kind == _kind_of(steps[place + period])


def _kind_of(statement: Statement) -> Hashable:
    def describe(fetch: Read | Lookup) -> Hashable:
        if isinstance(fetch, Lookup):
            return None
        return tuple(view.simplified().axes for view in fetch.views), fetch.fill_bits

    operation, output = statement.operation, statement.output
    if isinstance(operation, Elementwise):
        return output.shape, structure_of(operation.expression, describe)
    weights = _weights_of(statement)
    return weights and (output.shape, output.dtype, weights)


def _most_iterations(recurrence: Recurrence, target: Target) -> int:
    """Returns the most iterations that fit the limits on loops, dispatch time and texture size."""
    trips = recurrence.trips_of_iteration(threads_of_recurrence(target))
    work = _SLOWDOWN * max(recurrence.multiply_adds, 1)
    texels = max(recurrence.result().slices, 1)
    most = min(8 * MAX_STEPS // trips, target.family.dispatch_work // work)
    most = min(most, Limits().tensor_texels // (2 * texels))
    if most < _MIN_ITERATIONS or not _fits(recurrence):
        raise IrregularError
    return most


def _fits(recurrence: Recurrence) -> bool:
    local, least = recurrence.local_tensors, Limits()
    return (
        len(recurrence.stages) <= _MAX_STAGES
        and recurrence.multiply_adds <= _MAX_MULTIPLY_ADDS
        and 16 * sum(each.texels for each in local) <= least.shared_bytes
        and samplers_for(recurrence.inputs, recurrence.expressions) < least.samplers
        and all(each.dtype.itemsize <= 4 for each in local)
        and {glsl_type(each.dtype) for each in recurrence.results}
        == {glsl_type(recurrence.result().dtype)}
    )


def _replace(loop: Iterations, exported: Sequence[int], recurrence: Recurrence) -> list[Statement]:
    """Returns the statements that replace an unrolled loop with its `Recurrence`.

    Values that are read after the loop are rewritten as views of the recurrence's output.
    """
    first, start = loop.statements[0], 0
    rolled = Statement.of(recurrence, recurrence.result(), first.origin)
    rolled.absorbed = list(loop.statements)
    by_type, width = {rolled.output.dtype: rolled}, rolled.output.channels
    for place, result in zip(exported, recurrence.results, strict=True):
        if result.dtype not in by_type:
            assert rolled.output.dtype == INT32
            narrowed = Call(Function.TO_INT, (Read(rolled.output),), result.dtype)
            output = Tensor(rolled.output.shape, result.dtype)
            by_type[result.dtype] = Statement.of(
                Elementwise(narrowed, output.shape), output, first.origin
            )
        for iteration, statement in enumerate(loop.instances(place)):
            sides, strides = (result.rows, result.channels), (4 * result.slices, 1)
            view = strided(sides, strides, iteration * width + start)
            read = Read(by_type[result.dtype].output, (view,))
            statement.fuse(Elementwise(read, statement.output.shape))
        start += 4 * result.texels
    return list(by_type.values())
