"""Lets tensors whose lifetimes do not overlap share a texture, or a region of the arena."""

import bisect
import heapq
from collections import defaultdict
from collections.abc import Hashable, Mapping

from tflite_gl.compiler.schedule import Slot
from tflite_gl.kernels.layout import Extent
from tflite_gl.kernels.logical.tensor import Tensor
from tflite_gl.kernels.storage import Storage

# A small tensor that lives long must not keep a large texture from the tensors that need it.
_MAX_SLACK = 16


def assign_slots(lifetimes: Mapping[Storage, range]) -> dict[Tensor, Slot]:
    """Returns a slot for each tensor that owns its storage.

    Tensors are taken in order of first use, and each gets the free slot that has to grow the least.
    """
    free: dict[Hashable, list[Slot]] = defaultdict(list)
    taken: list[tuple[int, int, Slot, list[Slot]]] = []
    slots: dict[Tensor, Slot] = {}
    for storage, lifetime in sorted(lifetimes.items(), key=lambda item: item[1].start):
        while taken and taken[0][0] <= lifetime.start:
            _, _, slot, pool = heapq.heappop(taken)
            bisect.insort(pool, slot, key=_texels)
        medium, stored, extent = storage.medium, storage.format, storage.extent
        pool = free[medium, stored, bool(extent.layers), storage.band_bits is None]
        slot = slots[storage.owner] = _take(pool, extent) or Slot(medium, stored, extent)
        heapq.heappush(taken, (lifetime.stop, len(slots), slot, pool))
    return slots


def _take(pool: list[Slot], extent: Extent) -> Slot | None:
    """Removes and returns the free texture that fits best, or None if a new one would cost less."""

    def grown(slot: Slot) -> Extent:
        return Extent(*map(max, slot.extent, extent))

    def growth(place: int) -> int:
        return grown(pool[place]).texels - _texels(pool[place])

    larger = bisect.bisect_left(pool, extent.texels, key=_texels)
    near = (place for place in (larger, larger - 1) if 0 <= place < len(pool))
    fitting = (place for place in near if _texels(pool[place]) <= _MAX_SLACK * extent.texels)
    best = min(fitting, key=growth, default=None)
    if best is None or growth(best) >= extent.texels:
        return None
    slot = pool.pop(best)
    slot.extent = grown(slot)
    return slot


def _texels(slot: Slot) -> int:
    return slot.extent.texels
