"""Lets tensors whose lifetimes do not overlap share a texture."""

from collections.abc import Mapping
from dataclasses import dataclass

from tflite_gl.kernels import layout
from tflite_gl.kernels.formats import TextureFormat
from tflite_gl.kernels.layout import Extent
from tflite_gl.kernels.logical.tensor import Tensor


@dataclass(eq=False)
class Slot:
    """A texture that is yet to be made, and the spans of time for which it is taken."""

    format: TextureFormat
    extent: Extent
    lifetimes: list[range]

    def admits(self, stored: TextureFormat, extent: Extent, lifetime: range) -> bool:
        return (
            stored == self.format
            and bool(extent.layers) == bool(self.extent.layers)
            and all(lifetime.stop <= t.start or t.stop <= lifetime.start for t in self.lifetimes)
        )


def assign_slots(lifetimes: Mapping[Tensor, range], texture_size: int) -> dict[Tensor, Slot]:
    """Places the largest tensors first, each in the smallest texture that is free for its life."""
    slots: list[Slot] = []
    assigned = {}
    for tensor in sorted(lifetimes, key=layout.texel_count, reverse=True):
        stored, extent = layout.format_of(tensor), layout.extent_of(tensor, texture_size)
        lifetime = lifetimes[tensor]
        slot = next((s for s in reversed(slots) if s.admits(stored, extent, lifetime)), None)
        if slot is None:
            slots.append(slot := Slot(stored, extent, []))
        slot.lifetimes.append(lifetime)
        assigned[tensor] = slot
    return assigned
