"""Moves a live interpreter between the GPU and the CPU, for `fallback` and `only_if_faster`.

A runtime cannot drop a delegate, and shapes and inputs are known only after the constructor. So a
switch takes the place of the interpreter's native object, notes what the program sets, and repeats
that on a second native object when it has to move. Its capitalized methods are the native ones.
"""

import contextlib
import functools
import re
from collections.abc import Callable
from typing import Any

from tflite_gl.errors import is_from_the_delegate, is_interruption
from tflite_gl.injection.activity import ACTIVITY
from tflite_gl.injection.blueprint import Blueprint, Native
from tflite_gl.injection.chooser import BackendChooser

# Ops that have state or call other subgraphs, and custom ops, whose names have small letters.
_MAY_HOLD_STATE = re.compile(
    r"VAR|LSTM|RNN|SVDF|HASHTABLE|RANDOM|MULTINOMIAL|RNG|WHILE|CALL|CASE|^IF$|[a-z]"
)
_STATELESS_CUSTOM_OPS = {"TFLite_Detection_PostProcess"}


class Handle:
    """What the `Interpreter` holds in place of its native object.

    An interpreter refuses to run while anything else refers to that, as a traceback through the
    switch's own methods would.
    """

    def __init__(self, switch: "Switch") -> None:
        self._switch = switch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._switch if hasattr(Switch, name) else self._switch.native, name)


class Switch:
    def __init__(
        self,
        interpreter: Any,
        blueprint: Blueprint,
        open_delegate: Callable[[], Any],
        chooser: BackendChooser | None,
    ) -> None:
        """With a chooser, the interpreter starts on the CPU. Without one it starts on the GPU."""
        self.native, self._on_gpu = interpreter._interpreter, chooser is None
        self._spare: Native | None = None
        self._delegates = interpreter._delegates
        self._blueprint, self._open_delegate, self._chooser = blueprint, open_delegate, chooser
        self._shapes: dict[tuple[int, int], Any] = {}
        self._written: set[tuple[int, int]] = set()
        self._allocated: set[int] = set()
        self._invoked: set[int] = set()
        self._is_settled = self._is_pinned = False

    def ResizeInputTensor(self, index: int, shape: Any, strict: bool, subgraph: int = 0) -> None:  # noqa: N802
        before = self.native.TensorSize(index, subgraph).tolist()
        self.native.ResizeInputTensor(index, shape, strict, subgraph)
        if shape.tolist() != before:
            self._shapes[subgraph, index] = shape.copy()
            self._allocated.discard(subgraph)
            self._is_settled = False

    def AllocateTensors(self, subgraph: int = -1) -> None:  # noqa: N802
        self._attempt(lambda native: native.AllocateTensors(subgraph))
        self._allocated.add(max(subgraph, 0))

    def SetTensor(self, index: int, values: Any, subgraph: int = 0) -> None:  # noqa: N802
        self.native.SetTensor(index, values, subgraph)
        self._written.add((subgraph, index))

    def Invoke(self, subgraph: int = 0) -> None:  # noqa: N802
        if self._chooser and not self._is_settled and subgraph in self._allocated:
            self._is_settled = True
            self._choose(self._chooser, subgraph)
        self._attempt(lambda native: native.Invoke(subgraph))
        self._invoked.add(subgraph)

    def ModifyGraphWithDelegate(self, pointer: int) -> Any:  # noqa: N802
        self._is_pinned = True
        return self.native.ModifyGraphWithDelegate(pointer)

    def tensor(self, owner: object, *place: int) -> Any:
        """The view keeps alive the native object whose memory it shows."""
        return self.native.tensor((owner, self.native), *place)

    def _may_move(self) -> bool:
        """State does not move, so a model that may have some stays where it first ran."""
        is_free = not self._invoked or (self._invoked == {0} and self._is_stateless)
        return is_free and not self._is_pinned and not self._needs_the_gpu()

    def _needs_the_gpu(self) -> bool:
        if not self._on_gpu:
            return False
        from tflite_gl.internal import needs_the_gpu

        return needs_the_gpu(self._open_delegate(), self.native.interpreter())

    @functools.cached_property
    def _is_stateless(self) -> bool:
        """Of the primary subgraph, the only one whose ops the runtime lists."""
        names = set(map(self.native.NodeName, range(self.native.NumNodes())))
        return not any(map(_MAY_HOLD_STATE.search, names - _STATELESS_CUSTOM_OPS))

    def _choose(self, chooser: BackendChooser, subgraph: int) -> None:
        def scratch(delegate: object | None) -> Callable[[], object]:
            native = self._brought_up(self._blueprint.build(delegate))
            return lambda: native.Invoke(subgraph)

        if not self._may_move():
            return
        shapes = [self.native.TensorSize(i, subgraph).tolist() for i in self._inputs(subgraph)]
        try:
            if chooser.prefers_gpu(subgraph, shapes, scratch) not in (None, self._on_gpu):
                self._move(lambda _: None)
        except (RuntimeError, ValueError) as error:
            if is_interruption(error):
                raise KeyboardInterrupt from None
            # It stays where it works, and no more time is spent on it.
            self._chooser = None
            if not self._on_gpu:
                is_of_the_driver = isinstance(error, ValueError)
                ACTIVITY.fell_back(error, None if is_of_the_driver else self._blueprint.name)

    def _attempt(self, action: Callable[[Native], object]) -> None:
        """If it fails here and works on the other side, the interpreter stays there."""
        try:
            action(self.native)
        except RuntimeError as error:
            # Some of MediaPipe's custom ops exist only in the delegate.
            is_unresolved = "unresolved custom op" in str(error)
            may_help = is_from_the_delegate(error) if self._on_gpu else is_unresolved
            if not may_help or is_interruption(error):
                raise
            if not self._may_move():
                raise
            try:
                self._move(action)
            except (RuntimeError, ValueError):
                raise error from None
            self._spare, self._is_pinned = None, True
            if not self._on_gpu:
                ACTIVITY.fell_back(error, self._blueprint.name)

    def _move(self, action: Callable[[Native], object]) -> None:
        delegate = None if self._on_gpu else self._open_delegate()
        spare, self._spare = self._spare, None
        native = self._brought_up(spare or self._blueprint.build(delegate))
        action(native)
        # Shapes that took it there once may come again.
        self._spare = self.native if self._invoked else None
        self.native, self._on_gpu = native, not self._on_gpu
        self._delegates[:] = self._blueprint.delegates(delegate)

    def _brought_up(self, other: Native) -> Native:
        """With the present one's shapes and inputs."""
        for (subgraph, index), shape in self._shapes.items():
            other.ResizeInputTensor(index, shape, False, subgraph)
        for subgraph in sorted(self._allocated):
            other.AllocateTensors(subgraph or -1)
            # The program may have written its inputs through a view.
            written = {index for place, index in self._written if place == subgraph}
            for index in {*self._inputs(subgraph), *written}:
                with contextlib.suppress(ValueError):  # one that is empty, or has no value yet
                    other.SetTensor(index, self.native.GetTensor(index, subgraph), subgraph)
        return other

    def _inputs(self, subgraph: int) -> list[int]:
        for name, signature in self.native.GetSignatureDefs().items() if subgraph else ():
            if self.native.GetSubgraphIndexFromSignature(name) == subgraph:
                return list(signature["inputs"].values())
        return list(self.native.InputIndices())
