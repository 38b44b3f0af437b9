"""The device, options, cache and tuning that all of one delegate's models share."""

from dataclasses import dataclass

from tflite_gl.abi.model import NodeInfo
from tflite_gl.gl.context import Context
from tflite_gl.gl.device import Device
from tflite_gl.gl.objects import Texture
from tflite_gl.kernels.formats import TextureFormat
from tflite_gl.kernels.layout import Extent
from tflite_gl.kernels.target import Limits, Target
from tflite_gl.options import Options
from tflite_gl.runtime.cache import Cache
from tflite_gl.runtime.tunings import TuningFile


@dataclass(eq=False)
class Engine:
    device: Device
    options: Options
    cache: Cache
    tuning_file: TuningFile
    target: Target
    model_targets: dict[str, Target]
    """The target of each model that was tuned, by its `tuning_key`."""
    last_node: int | None = None
    """The last node that may be claimed. `verify` sets this to find the first wrong node."""
    uploads_weights: bool = True
    """Whether plans upload their weights. `inspect` turns this off, since it runs nothing."""

    @classmethod
    def on(cls, device: Device, options: Options) -> "Engine":
        cache, family = Cache(options.cache_dir), device.family
        # The schedules of version 0.2 may hold weights, and its programs are of no more use.
        cache.delete_older_formats("schedules")
        cache.delete_older_formats("programs")
        limits = Limits() if options.limits == "minimum" else device.limits
        tuning = family.tuning
        target = Target(limits, family, tuning, options.precision)
        tuning_file = TuningFile(cache, device.renderer)
        return cls(device, options, cache, tuning_file, *tuning_file.load(target))

    @property
    def context(self) -> Context:
        return self.device.context

    def is_excluded(self, node: NodeInfo) -> bool:
        is_late = self.last_node is not None and node.index > self.last_node
        return is_late or not self.options.exclude.isdisjoint((node.op, f"{node.op}:{node.index}"))

    def texture(self, stored: TextureFormat, extent: Extent) -> Texture:
        """Makes a texture that is at least as large as an extent."""
        return Texture(self.context, stored, self.padded(extent))

    def padded(self, extent: Extent) -> Extent:
        """Returns the size that `Engine.texture` allocates for an extent, with any padding."""
        if self.device.family.compiles_slowly and not extent.layers:
            # llvmpipe recompiles a shader for each mix of sides that are and are not powers of two.
            return Extent(*map(self._unlike_a_power_of_two, extent[:2]))
        return extent

    def _unlike_a_power_of_two(self, side: int) -> int:
        return min(max(side + (side.bit_count() == 1), 3), self.target.limits.texture_size)
