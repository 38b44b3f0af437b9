"""Decides whether to claim nodes whose shapes are dynamic.

Nodes are claimed before the application can resize any input. A model stores a dynamic dimension as
1, and many windows and reshapes fail at that size, so other sizes are tried too.
"""

import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

from tflite_gl.abi.model import NodeInfo, SubgraphInfo, TensorInfo
from tflite_gl.errors import MisfitError, TooLargeError, UnsupportedError
from tflite_gl.kernels.logical.tensor import Shape

# These trial sizes have many divisors. One suits an image's side, and one a second of sound.
_SIDE, _LENGTH = 192, 20160


class Failure(NamedTuple):
    """Why a visitor refused a node."""

    kind: type[UnsupportedError]
    reason: str

    @property
    def is_about_size(self) -> bool:
        """Whether the node failed only because of its tensors' sizes, and may pass at others."""
        return self.kind in (MisfitError, TooLargeError)


Failures = Mapping[NodeInfo, Failure]
ShapeOf = Callable[[TensorInfo], Shape]


def judge_dynamic_dims(
    subgraph: SubgraphInfo, as_stored: Failures, try_with: Callable[[ShapeOf], Failures]
) -> dict[NodeInfo, str]:
    """Returns the failed nodes that no resize would help, each with the reason.

    `as_stored` has the failures at the stored shapes. `try_with` visits the nodes at other shapes.
    """
    dynamic_axes = {
        index: t.dynamic_axes for index, t in subgraph.tensors.items() if t.dynamic_axes
    }
    is_declared = bool(dynamic_axes)
    if not is_declared and any(failure.kind is MisfitError for failure in as_stored.values()):
        # Old converters mark no axis as dynamic, but this model cannot run as it is.
        dynamic_axes = {
            index: _inner_axes(subgraph.tensors[index].shape) for index in subgraph.inputs
        }
    resizable = _downstream_of(dynamic_axes, subgraph)
    histories = {node: [failure] for node, failure in as_stored.items()}
    in_doubt = resizable & histories.keys()
    for size in (_SIDE, _LENGTH):
        if not in_doubt:
            break
        failures = try_with(functools.partial(_with_trial_size, dynamic_axes, size))
        for node in in_doubt - failures.keys():
            del histories[node]
        for node in in_doubt & failures.keys():
            histories[node].append(failures[node])
        in_doubt = {
            node for node in in_doubt & failures.keys() if _depends_on_size(histories[node])
        }
    reasons = {
        node: _reason(history) if is_declared and node in resizable else history[0].reason
        for node, history in histories.items()
    }
    return {node: reason for node, reason in reasons.items() if reason}


def _depends_on_size(history: list[Failure]) -> bool:
    return len(set(history)) > 1 or history[0].kind is MisfitError


def _reason(history: list[Failure]) -> str:
    """Returns why a node is refused, given its failures at each size that was tried.

    The reason is empty if its shapes merely did not match, since the CPU would need a resize too.
    """
    for failure in history:
        if not failure.is_about_size:
            return failure.reason
    is_too_large = history[0].kind is TooLargeError
    return (
        "a tensor is too large for the device, whatever its dynamic dimensions"
        if is_too_large
        else ""
    )


def _inner_axes(shape: Shape) -> tuple[int, ...]:
    """Returns the axes between the batch and the channels, or the last axis if there are none."""
    axes = tuple(range(len(shape)))
    return axes[1:-1] or axes[-1:]


def _downstream_of(
    dynamic_axes: Mapping[int, tuple[int, ...]], subgraph: SubgraphInfo
) -> set[NodeInfo]:
    """Returns the nodes whose inputs' shapes a resize can change."""
    tensors, nodes = set(dynamic_axes), set()
    for node in subgraph.nodes:
        if tensors.intersection(node.inputs):
            tensors.update(node.outputs)
            nodes.add(node)
    return nodes


def _with_trial_size(
    dynamic_axes: Mapping[int, tuple[int, ...]], size: int, tensor: TensorInfo
) -> Shape:
    """Returns a tensor's shape with its dynamic axes set to a trial size."""
    axes = {axis for axis in dynamic_axes.get(tensor.index, ()) if tensor.shape[axis] == 1}
    if size == _LENGTH and len(axes) > 1:
        axes.discard(0)  # a batch of such a size would be too large
    return tuple(size if axis in axes else stored for axis, stored in enumerate(tensor.shape))
