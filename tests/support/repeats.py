"""Compares what the compiler does for repeated layers with what it would do for each alone."""

import contextlib
from collections import Counter
from dataclasses import replace
from unittest import mock

from tflite_gl.compiler import repeats, scheduling
from tflite_gl.compiler.claiming.repeated_nodes import RepeatedNodes
from tflite_gl.visitors import visit_node


class _Describer:
    """Makes dispatches comparable. Scratch tensors are numbered in their order of appearance."""

    def __init__(self, storages):
        self._storages, self._scratch = storages, {}

    def tensor(self, tensor):
        if tensor.constant:
            return tensor.shape, tensor.dtype, tensor.constant.key
        if tensor in self._storages:
            return tensor
        return tensor.shape, tensor.dtype, self._scratch.setdefault(tensor, len(self._scratch))

    def stored(self, record):
        owner = self.tensor(record.storage.owner)
        return record._replace(storage=replace(record.storage, owner=owner))

    def dispatch(self, dispatch):
        return replace(
            dispatch,
            bindings=list(map(self.stored, dispatch.bindings)),
            offsets=list(map(self.stored, dispatch.offsets)),
            scalar_weights=[(word, self.tensor(each)) for word, each in dispatch.scalar_weights],
        )


@contextlib.contextmanager
def checking_reuse():
    """Yields the number of reuses of each kernel. Raises at the end if any of them was wrong."""
    reused, wrong = Counter(), []

    class Checked(repeats.LoweringCache):
        def __init__(self, lower, statements, storages):
            self.spy, self.storages = mock.Mock(wraps=lower), storages
            self.on, self.off = _Describer(storages), _Describer(storages)
            super().__init__(self.spy, statements, storages)

        def lower(self, group, target):
            calls, lowered = self.spy.call_count, super().lower(group, target)
            if self.spy.call_count == calls:
                reused[lowered.selection.kernel] += 1
            selection, dispatches = self.spy(group, self.storages, target)
            expected = selection, list(map(self.off.dispatch, dispatches))
            if (lowered.selection, list(map(self.on.dispatch, lowered.dispatches))) != expected:
                wrong.append(group)
            return lowered

    # Even a pair of like statements is then a test.
    every_repeat = mock.patch.object(repeats, "_MIN_REPEATS", 2)
    with mock.patch.object(scheduling, "LoweringCache", Checked), every_repeat:
        yield reused
    assert not wrong


def judging_every_node():
    """Returns a patch under which claiming visits each node, even if it repeats an earlier one."""
    return mock.patch.object(RepeatedNodes, "visit", staticmethod(visit_node))
