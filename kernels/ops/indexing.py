"""Moving whole rows to and from positions that are only known at run time."""

from dataclasses import dataclass

import numpy as np

from tflite_gl.kernels.codegen.dispatch import Dispatch, Site
from tflite_gl.kernels.codegen.parameters import Divisor, Parameter
from tflite_gl.kernels.logical.tensor import Array, Tensor, ceil_div
from tflite_gl.kernels.operation import Operation
from tflite_gl.kernels.ops.reduce import in_parts


@dataclass(frozen=True)
class Gather(Operation):
    """The table's row for each of a line of int32 indices, which are clamped to the table."""

    table: Tensor
    indices: Tensor

    @property
    def inputs(self) -> list[Tensor]:
        return [self.table, self.indices]

    def result(self) -> Tensor:
        return Tensor((self.indices.size, self.table.channels), self.table.dtype)

    def fold(self) -> Array:
        rows = np.asarray(self.table.data).reshape(self.table.rows, -1)
        return rows.take(np.asarray(self.indices.data), axis=0, mode="clip")

    def lower(self, site: Site) -> list[Dispatch]:
        return site.launch(
            "gather",
            invocations=site.result.rows * site.result.slices,
            inputs={"table": self.table, "indices": self.indices},
            parameters={"last_row": self.table.rows - 1},
        )


@dataclass(frozen=True)
class Scatter(Operation):
    """Adds each row of updates into the row that its int32 index names. The rest are zero."""

    updates: Tensor
    indices: Tensor
    rows: int

    @property
    def inputs(self) -> list[Tensor]:
        return [self.updates, self.indices]

    def result(self) -> Tensor:
        return Tensor((self.rows, self.updates.channels), self.updates.dtype)

    def lower(self, site: Site) -> list[Dispatch]:
        def launch(site: Site, parts: int, loop: dict[str, Parameter]) -> list[Dispatch]:
            return site.launch(
                "scatter",
                invocations=site.result.rows * site.result.slices,
                work=16 * ceil_div(self.indices.size, parts),
                inputs={"updates": self.updates, "indices": self.indices},
                parameters={**loop, "output_rows": Divisor(self.rows)},
            )

        return in_parts(site, "add", self.indices.size, launch)
