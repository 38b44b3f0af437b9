"""One round of a merge sort that keeps only the largest keys."""

from dataclasses import dataclass

from tflite_gl.kernels.codegen.dispatch import Dispatch, Site
from tflite_gl.kernels.codegen.parameters import Divisor
from tflite_gl.kernels.logical.tensor import Tensor, ceil_div
from tflite_gl.kernels.operation import Operation


@dataclass(frozen=True)
class Merge(Operation):
    """Merges pairs of descending runs in int32 keys [lines, runs, length, 4].

    A key's first three components compare in turn. The smallest int32 in all marks a gap.
    """

    keys: Tensor
    keep: int

    @property
    def inputs(self) -> list[Tensor]:
        return [self.keys]

    def result(self) -> Tensor:
        lines, runs, length, _ = self.keys.shape
        return Tensor((lines, ceil_div(runs, 2), min(2 * length, self.keep), 4), self.keys.dtype)

    def lower(self, site: Site) -> list[Dispatch]:
        _, runs, length, _ = self.keys.shape
        _, pairs, merged_length, _ = self.result().shape
        return site.launch(
            "merge",
            invocations=site.result.rows,
            work=64 * length.bit_length(),
            inputs={"keys": self.keys},
            parameters={
                "merged_length": Divisor(merged_length),
                "pairs": Divisor(pairs),
                "runs": runs,
                "run_length": length,
            },
        )
