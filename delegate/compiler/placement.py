"""Gives each tensor its storage, and drops the statements that would then move nothing.

A reshape or a slice lies in its source's texture, and a piece in that of its concatenation.
"""

from collections.abc import Collection, Mapping

from tflite_gl.compiler.regions import Region, region_of_read, regions_of_pieces
from tflite_gl.graph.statements import Graph, Statement
from tflite_gl.kernels.logical.expression import Read
from tflite_gl.kernels.logical.operations import Concatenation, Elementwise
from tflite_gl.kernels.logical.tensor import Tensor
from tflite_gl.kernels.storage import Medium, Storage, in_texture
from tflite_gl.kernels.target import Target


def place_tensors(
    graph: Graph,
    target: Target,
    *,
    given: Mapping[Tensor, Storage],
    halves: Collection[Tensor],
    changing: Collection[Tensor],
) -> dict[Tensor, Storage]:
    """Some storages are `given`. Outputs start a linear texture, and none that is `changing`."""
    placer = _Placer(graph, target, given, halves, changing)
    # Outer concatenations first, since the inner ones lie within them.
    for statement in reversed(graph.statements):
        if isinstance(statement.operation, Concatenation):
            placer.place_pieces(statement, statement.operation)
    graph.statements = [kept for statement in graph.statements for kept in placer.place(statement)]
    return placer.finish()


class _Placer:
    """Lays everything out as linear at first, and notes the textures that must stay so."""

    def __init__(
        self,
        graph: Graph,
        target: Target,
        given: Mapping[Tensor, Storage],
        halves: Collection[Tensor],
        changing: Collection[Tensor],
    ) -> None:
        self._target, self._halves, self._changing = target, halves, changing
        self._producers, self._outputs = graph.producers(), set(graph.outputs)
        self._storages = dict(given)
        self._linear = set(given)
        self._copies: dict[Statement, list[Statement]] = {}
        """For each concatenation, what copies the pieces that could not be placed in it."""

    def place_pieces(self, statement: Statement, concatenation: Concatenation) -> None:
        whole, regions = statement.output, regions_of_pieces(concatenation)
        assert regions is not None
        copies = self._copies[statement] = []
        for piece, region in zip(concatenation.pieces, regions, strict=True):
            is_free = piece in self._producers and piece not in self._storages
            is_alike = (piece in self._halves) == (whole in self._halves)
            if is_free and is_alike and piece not in self._outputs:
                self._producers[piece].absorbed.append(statement)
            else:
                copies.append(_copy(piece, Tensor(piece.shape, piece.dtype), statement))
                piece = copies[-1].output
            self._place_within(piece, region, whole)

    def place(self, statement: Statement) -> list[Statement]:
        """What is left to run of a statement."""
        if statement in self._copies:
            return self._copies[statement]
        if self._moves_nothing(statement):
            return []
        output, storage = statement.output, self._storage_of(statement.output)
        result = statement.operation.result()
        if result.channels == output.channels:
            return [statement]
        if storage.is_unbroken(output):
            self._linear.add(storage.owner)
            return [statement]
        # A kernel writes its own rows, which this storage cannot tell apart.
        statement.output = Tensor(result.shape, output.dtype)
        return [statement, _copy(statement.output, output, statement)]

    def finish(self) -> dict[Tensor, Storage]:
        if self._target.tuning.layout == "linear":
            return self._storages
        linear = self._linear | {self._storage_of(t).owner for t in self._outputs}
        return {
            tensor: storage if storage.owner in linear else storage.made_planar(self._target.limits)
            for tensor, storage in self._storages.items()
        }

    def _storage_of(self, tensor: Tensor) -> Storage:
        if tensor not in self._storages:
            half = tensor in self._halves
            self._storages[tensor] = in_texture(tensor, self._target.limits, half=half)
        return self._storages[tensor]

    def _moves_nothing(self, statement: Statement) -> bool:
        """Places a copy's result within its source, if it can lie there."""
        read, output = statement.copied, statement.output
        if read is None or read.tensor.constant or output in self._storages:
            return False
        region, source = region_of_read(read, output), self._storage_of(read.tensor)
        storage = region.storage(output, read.tensor, source) if region else None
        if region is None or storage is None or source.medium is not Medium.TEXTURE:
            return False
        is_alike = (output in self._halves) == (source.dtype != read.dtype)
        starts_texture = storage.is_unbroken(output) and storage.first_slice == 0
        can_be_output = starts_texture and storage.owner not in self._changing
        if not is_alike or (output in self._outputs and not can_be_output):
            return False
        self._place_within(output, region, read.tensor)
        return True

    def _place_within(self, part: Tensor, region: Region, whole: Tensor) -> None:
        storage = region.storage(part, whole, self._storage_of(whole))
        assert storage is not None
        self._storages[part] = storage
        if region.needs_linear_layout:
            self._linear.add(storage.owner)


def _copy(source: Tensor, destination: Tensor, on_behalf_of: Statement) -> Statement:
    operation = Elementwise(Read(source), destination.shape)
    return Statement.of(operation, destination, on_behalf_of.origin)
