"""Depthwise convolution."""

from dataclasses import dataclass

from tflite_gl.kernels.codegen.dispatch import Dispatch, Site
from tflite_gl.kernels.codegen.parameters import Divisor, Parameter
from tflite_gl.kernels.logical.tensor import Tensor, ceil_div
from tflite_gl.kernels.logical.window import Window
from tflite_gl.kernels.operation import Operation, accumulator
from tflite_gl.kernels.ops.reduce import in_parts

_WIDEST_UNROLLED_FILTER = 7
_MOST_TAPS_IN_REGISTERS = 25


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
        window, tuning = self.window, site.target.tuning
        columns = tuning.depthwise_columns if window.output_size[1] > 1 else 1
        # Rolling down the picture pays where successive lines' windows overlap the most.
        overlaps = window.stride[0] == 1 < window.size[0] and window.output_size[0] > 1
        if tuning.depthwise_lines > 1 and overlaps and window.taps <= _MOST_TAPS_IN_REGISTERS:
            return self._roll(site, columns, tuning.depthwise_lines)
        return self._line_by_line(site, columns)

    def _tiles(self, axis: int, tile: int) -> tuple[int, int]:
        """Along an axis, the tiles that interleave within one dilation, and the sets of those."""
        size, dilation = self.window.output_size[axis], self.window.dilation[axis]
        return min(dilation, size), ceil_div(size, tile * dilation)

    def _parameters(self, columns: int) -> dict[str, Parameter]:
        phases, tiles = self._tiles(1, columns)
        return {
            "column_phases": Divisor(phases),
            "column_tiles": Divisor(tiles),
            "source_size": self.source.shape[1:3],
            "output_size": self.window.output_size,
            "stride": self.window.stride,
            "dilation": self.window.dilation,
            "padding": self.window.padding,
            "zero_point": self.zero_point,
        }

    def _strips(self, columns: int) -> int:
        phases, tiles = self._tiles(1, columns)
        return self.source.shape[0] * phases * tiles * self.source.slices

    def _source_columns(self, columns: int, run: int) -> tuple[int, ...]:
        stride = self.window.stride[1]
        return tuple(sorted({p * stride + tap for p in range(columns) for tap in range(run)}))

    def _roll(self, site: Site, columns: int, most_lines: int) -> list[Dispatch]:
        window = self.window
        phases, tiles = self._tiles(0, most_lines)
        lines = ceil_div(window.output_size[0], tiles * window.dilation[0])
        return site.launch(
            "depthwise_rolling",
            invocations=self._strips(columns) * phases * tiles,
            work=16 * columns * window.taps * lines,
            inputs={"source": self.source, "weights": self.weights},
            parameters={
                **self._parameters(columns),
                "line_phases": Divisor(phases),
                "line_tiles": Divisor(tiles),
                "tile_lines": lines,
            },
            tile_columns=columns,
            filter_size=window.size,
            strides=window.stride,
            open_lines=ceil_div(window.size[0], window.stride[0]),
            columns=self._source_columns(columns, window.size[1]),
        )

    def _line_by_line(self, site: Site, columns: int) -> list[Dispatch]:
        window = self.window
        run = window.size[1] if window.size[1] <= _WIDEST_UNROLLED_FILTER else 1
        height, steps = window.output_size[0], window.taps // run

        def launch(site: Site, parts: int, loop: dict[str, Parameter]) -> list[Dispatch]:
            return site.launch(
                "depthwise",
                invocations=parts * self._strips(columns) * height,
                work=16 * columns * run * ceil_div(steps, parts),
                inputs={"source": self.source, "weights": self.weights},
                parameters={
                    **loop,
                    **self._parameters(columns),
                    "images": Divisor(self.source.shape[0]),
                    "output_height": Divisor(height),
                    "runs_per_line": Divisor(window.size[1] // run),
                },
                tile_columns=columns,
                run=run,
                column_stride=window.stride[1],
                columns=self._source_columns(columns, run),
            )

        return in_parts(site, "add", steps, launch)
