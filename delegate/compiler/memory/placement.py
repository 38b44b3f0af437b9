"""Assigns storage to each tensor, and removes copies by letting tensors alias one another.

A reshape or a slice shares its source's texture. An input of a concatenation is written directly
into the result's texture, and an update is done in place.
"""

from collections import defaultdict
from collections.abc import Collection

from tflite_gl.compiler.memory.regions import Block, Region, region_of_read, regions_of_pieces
from tflite_gl.compiler.memory.transfer_buffers import route_through_buffers
from tflite_gl.compiler.schedule import Boundary
from tflite_gl.graph.statements import Graph, Statement
from tflite_gl.kernels.logical.expression import tensors_in
from tflite_gl.kernels.logical.operations import Concatenation, Update
from tflite_gl.kernels.logical.tensor import FLOAT32, INT32, Tensor
from tflite_gl.kernels.storage import Medium, Storage, in_bound_texture, in_texture
from tflite_gl.kernels.target import Target


def place_tensors(
    graph: Graph, boundary: Boundary, target: Target, fp16_tensors: Collection[Tensor]
) -> dict[Tensor, Storage]:
    """Returns each tensor's storage, and removes the statements that became unnecessary.

    An output that is not in a buffer is placed at the start of a texture with a linear layout, so
    that it can be read back.
    """
    placer = _Placer(graph, boundary, target, fp16_tensors)
    # Place outer concatenations first, since the inner ones lie within them.
    for statement in reversed(graph.statements):
        if isinstance(statement.operation, Concatenation):
            placer.place_pieces(statement, statement.operation)
    graph.statements = [kept for statement in graph.statements for kept in placer.place(statement)]
    return placer.finish()


class _Placer:
    """Assigns storage to a graph's tensors, one statement at a time.

    Every tensor starts in a texture with a linear layout. Where the tuning asks for it and nothing
    forbids it, `finish` moves small ones to the arena and makes the others planar.
    """

    def __init__(
        self, graph: Graph, boundary: Boundary, target: Target, fp16_tensors: Collection[Tensor]
    ) -> None:
        self._target, self._fp16_tensors = target, fp16_tensors
        self._variables, self._assignments = boundary.variables, boundary.assignments
        # A run that fails a check must leave the other variables as they were.
        self._overwritable = set(boundary.state.values()) if boundary.checks else self._variables
        buffered, self._kept = route_through_buffers(graph, boundary, target), boundary.kept
        self._producers, self._outputs = graph.producers(), set(graph.outputs)
        linear = (*boundary.sent, *self._variables, *self._kept)
        self._storages = {tensor: in_texture(tensor, target.limits) for tensor in linear} | buffered
        for bound in (*boundary.textures_in.values(), *boundary.textures_out.values()):
            self._storages[bound.tensor] = in_bound_texture(bound.tensor, bound.format)
        self._linear, self._in_textures = set(self._storages), set(self._storages)
        self._moments = {statement: moment for moment, statement in enumerate(graph.statements)}
        self._last_reads = defaultdict[Tensor, int](int)
        """Maps each tensor to the position of the last statement that reads it.

        For a tensor that owns a texture, reads of every tensor that aliases the texture count too.
        """
        for statement, moment in self._moments.items():
            self._last_reads |= dict.fromkeys(statement.inputs, moment)
        self._last_reads |= dict.fromkeys(graph.outputs, len(graph.statements))
        self._copies: dict[Statement, list[Statement]] = {}
        """Maps each concatenation to the copies of those inputs that cannot be written in place."""

    def place_pieces(self, statement: Statement, concatenation: Concatenation) -> None:
        """Stores each input of a concatenation inside the result, or else schedules a copy."""
        whole, regions = statement.output, regions_of_pieces(concatenation)
        assert regions is not None
        copies = self._copies[statement] = []
        for piece, region in zip(concatenation.pieces, regions, strict=True):
            is_free = piece in self._producers and piece not in self._storages
            is_alike = (piece in self._fp16_tensors) == (whole in self._fp16_tensors)
            if is_free and is_alike and piece not in self._outputs:
                self._producers[piece].absorbed.append(statement)
            else:
                copies.append(_copy(piece, Tensor(piece.shape, piece.dtype), statement))
                piece = copies[-1].output
            self._place_within(piece, region, whole)

    def place(self, statement: Statement) -> list[Statement]:
        """Assigns storage to a statement's output, and returns the statements that replace it.

        The list may be the statement itself, may include copies, or may be empty.
        """
        if statement in self._copies:
            return self._copies[statement]
        if isinstance(statement.operation, Update):
            return self._update(statement, statement.operation)
        if self._try_placing_in_source(statement):
            return []
        output, storage = statement.output, self._storage_of(statement.output)
        result = statement.operation.result()
        if result.channels == output.channels:
            return [statement]
        if storage.is_unbroken(output):
            self._linear.add(storage.owner)
            return [statement]
        # The kernel writes rows of another length, which this storage cannot address.
        statement.output = Tensor(result.shape, output.dtype)
        return [statement, _copy(statement.output, output, statement)]

    def finish(self) -> dict[Tensor, Storage]:
        target, results = self._target, {self._storage_of(t).owner for t in self._outputs}
        linear, in_textures = self._linear | results, self._in_textures | results

        def finished(storage: Storage) -> Storage:
            if storage.owner not in in_textures and _suits_arena(storage, target):
                return storage.moved_to_arena()
            stays = storage.owner in linear or target.tuning.layout == "linear"
            return storage if stays else storage.made_planar(target.limits)

        return {tensor: finished(storage) for tensor, storage in self._storages.items()}

    def _storage_of(self, tensor: Tensor) -> Storage:
        if tensor not in self._storages:
            half = tensor in self._fp16_tensors
            self._storages[tensor] = in_texture(tensor, self._target.limits, half=half)
        return self._storages[tensor]

    def _try_placing_in_source(self, statement: Statement) -> bool:
        """Tries to make a copy's output alias its source, and returns whether that succeeded."""
        read, output = statement.copied, statement.output
        if read is None or read.tensor.constant or output in self._storages:
            return False
        region, source = region_of_read(read, output), self._storage_of(read.tensor)
        storage = region.storage(output, read.tensor, source) if region else None
        if region is None or storage is None or source.medium is not Medium.TEXTURE:
            return False
        is_alike = (output in self._fp16_tensors) == (source.dtype != read.dtype)
        starts_texture = storage.is_unbroken(output) and storage.first_slice == 0
        is_ours = storage.owner not in self._variables and storage.owner not in self._kept
        can_be_output = starts_texture and is_ours
        if not is_alike or (output in self._outputs and not can_be_output):
            return False
        self._place_within(output, region, read.tensor)
        return True

    def _update(self, statement: Statement, update: Update) -> list[Statement]:
        """Assigns storage to an `Update`, and returns the statements that perform it.

        The update is done in place if its target can be overwritten, and otherwise on a copy.
        """
        target, output = update.target, statement.output
        if is_in_place := self._can_overwrite(statement, update):
            self._place_within(output, Block(0, 0), target)
        # An update may read the texels that it writes, which the arena does not allow.
        self._in_textures.add(self._storage_of(output).owner)
        return [statement] if is_in_place else [_copy(target, output, statement), statement]

    def _can_overwrite(self, statement: Statement, update: Update) -> bool:
        target, output = update.target, statement.output
        if target.constant or target in self._fp16_tensors or output in self._storages:
            return False
        storage = self._storage_of(target)
        owner = storage.owner
        read = (tensor for root in update.expressions for tensor in tensors_in(root))
        is_read_elsewhere = any(
            t.constant is None and self._storage_of(t).owner is owner for t in read
        )
        is_read_later = self._last_reads[owner] > self._moments[statement]
        if is_read_elsewhere or is_read_later or owner in self._kept:
            return False
        is_whole = owner.size == target.size and storage.medium is Medium.TEXTURE
        if owner in self._variables:
            return (
                is_whole and owner in self._overwritable and self._assignments.get(owner) is output
            )
        return is_whole

    def _place_within(self, part: Tensor, region: Region, whole: Tensor) -> None:
        storage = region.storage(part, whole, self._storage_of(whole))
        assert storage is not None
        self._storages[part] = storage
        self._last_reads[storage.owner] = max(
            self._last_reads[storage.owner], self._last_reads[part]
        )
        if region.needs_linear_layout:
            self._linear.add(storage.owner)


def _suits_arena(storage: Storage, target: Target) -> bool:
    """Returns whether a texture's tensor is small, has 32-bit elements, and is not an image."""
    owner = storage.owner
    if storage.medium is not Medium.TEXTURE or storage.dtype not in (FLOAT32, INT32):
        return False
    if owner.constant or owner.texels > target.arena_texels:
        return False
    return len(owner.shape) < 4 or storage.made_planar(target.limits) is storage


def _copy(source: Tensor, destination: Tensor, on_behalf_of: Statement) -> Statement:
    return Statement.copy(source, destination, on_behalf_of.origin)
