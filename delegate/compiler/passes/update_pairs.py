"""Lets one dispatch update both the keys and the values of a KV cache."""

from collections.abc import Iterator, Mapping, Sequence

from tflite_gl.compiler.passes.budget import samplers_for
from tflite_gl.graph.statements import Statement
from tflite_gl.kernels.logical.expression import tensors_in
from tflite_gl.kernels.logical.operations import Update
from tflite_gl.kernels.logical.tensor import Tensor
from tflite_gl.kernels.storage import Medium, Storage
from tflite_gl.kernels.target import Target


def pair_updates(
    statements: Sequence[Statement], storages: Mapping[Tensor, Storage], target: Target
) -> Iterator[Sequence[Statement]]:
    """Groups the statements by dispatch. Two independent slice updates share one, as K and V do."""
    place = 0
    while place < len(statements):
        pair = statements[place : place + 2]
        count = 2 if len(pair) == 2 and _can_share(pair, storages, target) else 1
        yield pair[:count]
        place += count


def _can_share(
    pair: Sequence[Statement], storages: Mapping[Tensor, Storage], target: Target
) -> bool:
    updates = [each.operation for each in pair if isinstance(each.operation, Update)]
    if len(updates) < 2:
        return False
    first, second = (storages[each.output].owner for each in pair)
    roots = [root for update in updates for root in update.expressions]
    inputs = {tensor for root in roots for tensor in tensors_in(root)}
    read = [storages[tensor] for tensor in inputs if tensor in storages]
    # An update of partial rows also reads its target, which takes another image.
    images = 2 + sum(update.box_shape[-1] < update.target.channels for update in updates)
    buffers = any(each.medium is Medium.UPLOAD_BUFFER for each in read) + target.family.hides_resets
    return (
        first is not second
        and not any(each.owner in (first, second) for each in read)
        and samplers_for(inputs, roots) <= target.limits.samplers
        and images + buffers <= target.limits.images
    )
