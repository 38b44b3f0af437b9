"""Pooling over two or three axes."""

from dataclasses import dataclass

from tflite_gl.kernels.codegen.dispatch import Dispatch, Site
from tflite_gl.kernels.codegen.parameters import Divisor, Parameter
from tflite_gl.kernels.logical.tensor import Tensor, ceil_div
from tflite_gl.kernels.logical.window import Window
from tflite_gl.kernels.operation import Operation, accumulator
from tflite_gl.kernels.ops.reduce import Combine, identity, in_parts


@dataclass(frozen=True)
class Pool(Operation):
    """Combines each window of [batch, *space, channels], leaving out its padding."""

    source: Tensor
    window: Window
    combine: Combine

    @property
    def inputs(self) -> list[Tensor]:
        return [self.source]

    def result(self) -> Tensor:
        shape = (self.source.shape[0], *self.window.output_size, self.source.channels)
        dtype = self.source.dtype
        return Tensor(shape, accumulator(dtype) if self.combine == "add" else dtype)

    def lower(self, site: Site) -> list[Dispatch]:
        def launch(site: Site, parts: int, loop: dict[str, Parameter]) -> list[Dispatch]:
            return site.launch(
                "pool",
                invocations=site.result.rows * site.result.slices,
                work=32 * ceil_div(self.window.taps, parts),
                inputs={"source": self.source},
                parameters={
                    **loop,
                    **self.window.parameters(self.source.shape[1:-1]),
                    "images": Divisor(self.source.shape[0]),
                    "identity": identity(self.combine, site.result.dtype),
                },
                spatial_rank=len(self.window.size),
                combine=self.combine,
            )

        return in_parts(site, self.combine, self.window.taps, launch)
