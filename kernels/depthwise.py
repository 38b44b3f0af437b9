"""Depthwise convolution."""

from dataclasses import dataclass

from tflite_gl.kernels.dispatch import Dispatch, Site
from tflite_gl.kernels.operation import Operation, accumulator
from tflite_gl.kernels.parameters import Divisor, Parameter
from tflite_gl.kernels.reduce import in_parts
from tflite_gl.kernels.tensor import Tensor, ceil_div
from tflite_gl.kernels.window import Window

_WIDEST_UNROLLED_FILTER = 7


@dataclass(frozen=True)
class Depthwise(Operation):
    """Source [batch, height, width, channels] by weights [taps, channels]."""

    source: Tensor
    weights: Tensor
    window: Window
    zero_point: int = 0

    @property
    def inputs(self) -> list[Tensor]:
        return [self.source, self.weights]

    def result(self) -> Tensor:
        shape = (self.source.shape[0], *self.window.output_size, self.source.channels)
        return Tensor(shape, accumulator(self.source.dtype))

    def lower(self, site: Site) -> list[Dispatch]:
        window, source = self.window, self.source
        (height, width), filter_width = window.output_size, window.size[1]
        run = filter_width if filter_width <= _WIDEST_UNROLLED_FILTER else 1
        tile = site.target.tuning.depthwise_columns if width > 1 else 1
        phases = min(window.dilation[1], width)
        column_tiles = ceil_div(width, tile * window.dilation[1])
        tiles = source.shape[0] * height * column_tiles * phases * source.slices
        stride, steps = window.stride[1], window.taps // run
        columns = sorted({pixel * stride + tap for pixel in range(tile) for tap in range(run)})

        def launch(site: Site, parts: int, loop: dict[str, Parameter]) -> list[Dispatch]:
            return site.launch(
                "depthwise",
                invocations=parts * tiles,
                work=16 * tile * run * ceil_div(steps, parts),
                inputs={"source": source, "weights": self.weights},
                parameters={
                    **loop,
                    "images": Divisor(source.shape[0]),
                    "output_height": Divisor(height),
                    "column_tiles": Divisor(column_tiles),
                    "phases": Divisor(phases),
                    "runs_per_line": Divisor(filter_width // run),
                    "output_width": width,
                    "source_size": source.shape[1:3],
                    "stride": window.stride,
                    "dilation": window.dilation,
                    "padding": window.padding,
                    "zero_point": self.zero_point,
                },
                tile_columns=tile,
                run=run,
                column_stride=stride,
                columns=tuple(columns),
            )

        return in_parts(site, "add", steps, launch)
