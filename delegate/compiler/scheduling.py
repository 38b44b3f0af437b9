"""Compiles a graph to a schedule: its dispatches in order, and the textures that they share."""

from dataclasses import replace
from typing import cast

from tflite_gl.compiler import passes
from tflite_gl.compiler.collector import collector_paused
from tflite_gl.compiler.memory.atlas import pack_atlases
from tflite_gl.compiler.memory.placement import place_tensors
from tflite_gl.compiler.memory.precision import choose_fp16_tensors, find_exact_tensors
from tflite_gl.compiler.memory.texture_reuse import assign_slots
from tflite_gl.compiler.passes.check_fusion import fuse_checks
from tflite_gl.compiler.passes.update_pairs import pair_updates
from tflite_gl.compiler.repeats import Group, Lowered, LoweringCache, Storages
from tflite_gl.compiler.schedule import Boundary, Schedule, Scheduled
from tflite_gl.compiler.selection import select_kernel
from tflite_gl.errors import DelegateError
from tflite_gl.graph.statements import Graph, Origin, Statement
from tflite_gl.kernels.codegen.accessors import IMAGES, STORAGE_BLOCKS, Access
from tflite_gl.kernels.codegen.dispatch import Dispatch
from tflite_gl.kernels.codegen.launch import Destination
from tflite_gl.kernels.codegen.shader import Shader
from tflite_gl.kernels.logical.operations import Update
from tflite_gl.kernels.logical.tensor import Tensor
from tflite_gl.kernels.ops.update import UpdateKernel
from tflite_gl.kernels.storage import TRANSFER_BUFFERS, Storage
from tflite_gl.kernels.target import Target


@collector_paused()
def make_schedule(graph: Graph, boundary: Boundary, target: Target) -> Schedule:
    """Optimizes a graph, places its tensors, and selects and lowers its kernels."""
    graph.outputs, graph.flags = boundary.results, set(boundary.checks)
    passes.optimize(graph, target)
    exact = find_exact_tensors(graph) if target.stores_fp16 else set()
    fp16_tensors = choose_fp16_tensors(graph, exact) if target.stores_fp16 else set()
    storages = place_tensors(graph, boundary, target, fp16_tensors)
    fuse_checks(graph, storages, target)
    changes = [
        Statement.copy(value, variable, Origin(0, "ASSIGN_VARIABLE"))
        for variable, value in boundary.assignments.items()
        if value not in storages or storages[value].owner is not variable
    ]
    dispatches, assignments = (
        pack_atlases(_lower(each, storages, target, exact), target.limits)
        for each in (graph.statements, changes)
    )
    slots = assign_slots(_lifetimes(dispatches, boundary, storages))
    return Schedule(boundary, dispatches, assignments, storages, slots)


def _lower(
    statements: list[Statement], storages: dict[Tensor, Storage], target: Target, exact: set[Tensor]
) -> list[Scheduled]:
    """Lowers statements to dispatches, using fp32 for any whose output is in `exact`."""
    scheduled, exact_target = [], replace(target, precision="fp32")
    # Identical layers share one Shader object, which the cache then writes only once.
    shaders: dict[Shader, Shader] = {}
    cache = LoweringCache(_lower_group, statements, storages)
    for group in pair_updates(statements, storages, target):
        nodes = tuple(dict.fromkeys(node for each in group for node in each.nodes()))
        is_exact = group[0].output in exact
        selection, lowered = cache.lower(group, exact_target if is_exact else target)
        for dispatch in lowered:
            _check_limits(dispatch, target, nodes)
            shader = shaders.setdefault(dispatch.shader, dispatch.shader)
            scheduled.append(Scheduled(replace(dispatch, shader=shader), selection, nodes))
    return scheduled


def _lower_group(group: Group, storages: Storages, target: Target) -> Lowered:
    statement, operation = group[0], group[0].operation
    kernel, selection = select_kernel(operation, target)
    destination = Destination(
        selection.target,
        storages,
        operation.result(),
        statement.epilogue,
        statement.output,
        statement.check,
    )
    if len(group) > 1:
        updates = [(cast(Update, each.operation), each.output) for each in group]
        return Lowered(selection, UpdateKernel().lower_together(updates, destination))
    return Lowered(selection, kernel.lower(operation, destination))


def _lifetimes(
    dispatches: list[Scheduled], boundary: Boundary, storages: dict[Tensor, Storage]
) -> dict[Storage, range]:
    """Returns the range of dispatches during which each temporary tensor is in use.

    An upload lives from before the first dispatch, and a result until after the last.
    """
    uses = [
        (moment, binding.storage)
        for moment, scheduled in enumerate(dispatches)
        for binding in scheduled.dispatch.bindings
    ]
    uses += [(len(dispatches), storages[t]) for t in boundary.results if t.constant is None]
    sent = set(boundary.sent)
    foreign = boundary.variables | {bound.tensor for bound in boundary.textures_in.values()}
    foreign |= boundary.kept
    firsts: dict[Tensor, tuple[int, Storage]] = {}
    lasts: dict[Tensor, int] = {}
    for moment, storage in uses:
        is_foreign = storage.owner in foreign or storage.medium in TRANSFER_BUFFERS
        if storage.owner.constant is None and not is_foreign:
            firsts.setdefault(storage.owner, (-1 if storage.owner in sent else moment, storage))
            lasts[storage.owner] = moment
    return {storage: range(first, lasts[owner] + 1) for owner, (first, storage) in firsts.items()}


def _check_limits(dispatch: Dispatch, target: Target, nodes: tuple[str, ...]) -> None:
    """Raises DelegateError if a dispatch exceeds the device's limits.

    Some drivers would report no error, and compute wrong results.
    """
    bound = [binding.access for binding in dispatch.bindings]
    # Each tensor that is read from the arena has a binding, but they all share one block.
    accesses: list[Access] = [access for access in bound if access is not Access.ARENA]
    accesses += [Access.ARENA] * (Access.ARENA in bound)
    accesses += [Access.BUFFER] * target.family.hides_resets
    resources, limits = (*IMAGES, *STORAGE_BLOCKS), target.limits
    texels = max(binding.storage.owner.texels for binding in dispatch.bindings)
    needs = {
        "shared bytes": (dispatch.shared_bytes, limits.shared_bytes),
        "images and buffers": (sum(map(accesses.count, resources)), limits.images),
        "samplers": (accesses.count(Access.SAMPLER), limits.samplers),
        "texels in a tensor": (texels, limits.tensor_texels),
    }
    for what, (needed, limit) in needs.items():
        if needed > limit:
            raise DelegateError(
                f"{', '.join(nodes)} needs {needed:,} {what}, and the device's limit is {limit:,}"
            )
