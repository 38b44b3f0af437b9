"""Defines the settings that decide which nodes are claimed, and the result for a subgraph."""

from collections.abc import Callable
from dataclasses import dataclass

from tflite_gl.abi.model import NodeInfo


@dataclass(frozen=True)
class Rules:
    capacity: int
    """The largest number of texels that one tensor may take."""
    is_excluded: Callable[[NodeInfo], bool]
    strict: bool


Refusals = dict[NodeInfo, str]


@dataclass(frozen=True)
class Verdict:
    refusals: Refusals
    """The nodes that stay on the CPU, each with the reason."""
    is_inlined: bool = False
    """Whether every caller inlines the subgraph, so that it never runs by itself."""
