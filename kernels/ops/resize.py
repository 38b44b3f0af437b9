"""Bilinear interpolation from tables, so that every rounding rule is settled before the run."""

from dataclasses import dataclass

import numpy as np

from tflite_gl.kernels.codegen.dispatch import Dispatch, Site
from tflite_gl.kernels.codegen.parameters import Divisor
from tflite_gl.kernels.logical.tensor import Array, Tensor, ceil_div, constant
from tflite_gl.kernels.operation import Operation, accumulator

_SLICES_PER_RUN = 8


def blend_table(low: Array, high: Array, low_weight: Array, high_weight: Array) -> Tensor:
    """For each output position, two source positions and their float32 or int32 weights."""
    columns = [low.astype(np.int32), high.astype(np.int32)]
    columns += [low_weight.view(np.int32), high_weight.view(np.int32)]
    return constant(np.stack(columns, axis=1))


@dataclass(frozen=True)
class Resize(Operation):
    """Blends [batch, height, width, channels] by a `blend_table` for each of the two axes."""

    source: Tensor
    lines: Tensor
    columns: Tensor

    @property
    def inputs(self) -> list[Tensor]:
        return [self.source, self.lines, self.columns]

    def result(self) -> Tensor:
        shape = (self.source.shape[0], self.lines.rows, self.columns.rows, self.source.channels)
        return Tensor(shape, accumulator(self.source.dtype))

    def lower(self, site: Site) -> list[Dispatch]:
        runs = ceil_div(self.source.slices, _SLICES_PER_RUN)
        return site.launch(
            "resize",
            invocations=site.result.rows * runs,
            work=64 * _SLICES_PER_RUN,
            inputs={"source": self.source, "lines": self.lines, "columns": self.columns},
            parameters={
                "slice_runs": Divisor(runs),
                "output_height": Divisor(self.lines.rows),
                "output_width": Divisor(self.columns.rows),
                "slices_per_run": ceil_div(self.source.slices, runs),
                "source_size": self.source.shape[1:3],
            },
        )
