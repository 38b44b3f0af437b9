"""What a runner and the partitions exchange in one call of the interpreter."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tflite_gl.compiler.partition_spec import Routing
from tflite_gl.kernels.logical.tensor import Array
from tflite_gl.runtime.kept import KeptStore, KeptTensor


@dataclass
class RunnerCall:
    """All go by tensor index, or for an argmax by `argmax_key`."""

    routing: Routing
    store: KeptStore
    inputs: dict[int, Array | KeptTensor]
    """Those that only the GPU reads, which need not pass through the interpreter."""
    may_overlap: bool
    """Whether a partition may return before the GPU is done, if no node needs its results."""
    results: dict[int, Array | KeptTensor] = field(default_factory=dict)
    waits: list[Callable[[], None]] = field(default_factory=list)
    """The results are whole once these have returned."""
