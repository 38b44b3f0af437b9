"""Lowers a graph to dispatches, and decides which tensors share a texture. It makes no GL call."""

from dataclasses import dataclass

from tflite_gl.compiler import passes
from tflite_gl.compiler.passes.precision import store_halves
from tflite_gl.compiler.passes.texture_reuse import Slot, assign_slots
from tflite_gl.compiler.passes.winograd import choose_winograd
from tflite_gl.compiler.translation import Translation
from tflite_gl.errors import DelegateError
from tflite_gl.graph.nodes import Step
from tflite_gl.kernels import layout
from tflite_gl.kernels.codegen.dispatch import Dispatch, Site
from tflite_gl.kernels.logical.expression import Read
from tflite_gl.kernels.logical.tensor import Tensor
from tflite_gl.kernels.ops.elementwise import Elementwise
from tflite_gl.kernels.target import Limits, Target

_SHARED_BYTES_OF_INVOCATION = 32


@dataclass
class Schedule:
    dispatches: list[tuple[Dispatch, tuple[str, ...]]]
    """Each with the model's nodes that it serves."""
    aliases: dict[Tensor, Tensor]
    """Reshapes that move nothing, each with the tensor whose texture it shares."""
    lifetimes: dict[Tensor, range]
    slots: dict[Tensor, Slot]

    def root(self, tensor: Tensor) -> Tensor:
        return self.aliases.get(tensor, tensor)


def make_schedule(translation: Translation, target: Target) -> Schedule:
    graph = translation.graph
    passes.optimize(graph)
    choose_winograd(graph, target)
    if target.half:
        store_halves(graph)
    variables = {*translation.variables_read, *translation.assignments}
    # Variables change last, when nothing needs their old values any more.
    assignments = [
        Step.of(Elementwise(Read(value), variable.shape), variable, ("ASSIGN_VARIABLE",))
        for variable, value in translation.assignments.items()
    ]
    schedule = Schedule([], {}, {}, {})
    for step in (*graph.steps, *assignments):
        source = _aliased(step)
        if source is not None and not variables & {source, step.output}:
            schedule.aliases[step.output] = schedule.root(source)
            continue
        site = Site(target, step.operation.result(), step.epilogue, step.output)
        for dispatch in step.operation.lower(site):
            _check_limits(dispatch, target.limits, step.sources)
            schedule.dispatches.append((dispatch, step.sources))
    _find_lifetimes(schedule, translation)
    pooled = {
        tensor: lifetime
        for tensor, lifetime in schedule.lifetimes.items()
        if tensor.data is None and not tensor.picture and tensor not in variables
    }
    schedule.slots = assign_slots(pooled, target.limits.texture_size)
    return schedule


def _aliased(step: Step) -> Tensor | None:
    read, output = step.copied, step.output
    if read is None or read.views or read.tensor.picture or output.picture:
        return None
    return (
        read.tensor
        if layout.same_texels(read.tensor, output) and read.tensor.half == output.half
        else None
    )


def _find_lifetimes(schedule: Schedule, translation: Translation) -> None:
    """In dispatches. Uploads come before the first, and downloads after the last."""
    uploaded = {upload.tensor for upload in translation.uploads}

    def touch(tensor: Tensor, moment: int) -> None:
        root = schedule.root(tensor)
        first = schedule.lifetimes[root].start if root in schedule.lifetimes else moment
        schedule.lifetimes[root] = range(-1 if root in uploaded else first, moment + 1)

    for moment, (dispatch, _) in enumerate(schedule.dispatches):
        for tensor in (*(binding.tensor for binding in dispatch.inputs), dispatch.output):
            touch(tensor, moment)
    for tensor in translation.graph.outputs:
        touch(tensor, len(schedule.dispatches))


def _check_limits(dispatch: Dispatch, limits: Limits, nodes: tuple[str, ...]) -> None:
    """Drivers need not complain of a dispatch beyond their limits: some just compute nonsense."""
    accesses = [binding.access for binding in dispatch.inputs]
    tensors = [dispatch.output, *(binding.tensor for binding in dispatch.inputs)]
    needs = {
        "work groups": (dispatch.groups, limits.groups),
        "invocations in a group": (dispatch.group_size, limits.group_size),
        "shared bytes": (dispatch.group_size * _SHARED_BYTES_OF_INVOCATION, limits.shared_bytes),
        "images": (accesses.count("image") + 1, limits.images),
        "samplers": (accesses.count("sampler"), limits.samplers),
        "bytes of parameters": (len(dispatch.parameters), limits.uniform_block_bytes),
        "texels in a tensor": (max(map(layout.texel_count, tensors)), limits.tensor_texels),
    }
    for what, (needed, limit) in needs.items():
        if needed > limit:
            raise DelegateError(
                f"{', '.join(nodes)} needs {needed:,} {what}, and the device's limit is {limit:,}"
            )
