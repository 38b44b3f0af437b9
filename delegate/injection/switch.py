"""Moves a live interpreter between the GPU and the CPU, for `fallback` and `only_if_faster`.

A runtime cannot remove a delegate, and shapes and inputs are known only after the constructor. So a
`Switch` replaces the interpreter's C++ object, records the shapes and inputs that the program sets,
and replays them on a second C++ object when it has to move. Its capitalized methods mirror those of
the C++ object.
"""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tflite_gl.errors import DelegateError, typed_callback_errors
from tflite_gl.injection.activity import ACTIVITY
from tflite_gl.injection.blueprint import Blueprint
from tflite_gl.injection.chooser import BackendChooser, Scratch
from tflite_gl.stock.interpreters import Native, delegates_of, native_of
from tflite_gl.stock.runtimes import has_unresolved_custom_op

if TYPE_CHECKING:
    from tflite_gl.runner.runner import Trial
    from tflite_gl.runtime.sessions import Delegation

# This matches ops that have state or call other subgraphs, and custom ops by their small letters.
_MAY_HOLD_STATE = re.compile(
    r"VAR|LSTM|RNN|SVDF|HASHTABLE|RANDOM|MULTINOMIAL|RNG|WHILE|CALL|CASE|^IF$|[a-z]"
)
_STATELESS_CUSTOM_OPS = {"TFLite_Detection_PostProcess"}


class Handle:
    """A proxy that replaces an `Interpreter`'s C++ object, and forwards calls to a `Switch`.

    An interpreter refuses to run while anything else refers to its C++ object. If the switch itself
    were that object, a traceback through its methods would hold such a reference.
    """

    def __init__(self, switch: Switch) -> None:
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
        """Starts the interpreter on the CPU if there is a chooser, and otherwise on the GPU."""
        self.native, self._on_gpu = native_of(interpreter), chooser is None
        self._spare: Native | None = None
        self._delegates = delegates_of(interpreter)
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
            self._choose_for_invoke(subgraph)
        self._attempt(lambda native: native.Invoke(subgraph))
        self._invoked.add(subgraph)

    def ModifyGraphWithDelegate(self, pointer: int) -> Any:  # noqa: N802
        self._is_pinned = True
        return self.native.ModifyGraphWithDelegate(pointer)

    def tensor(self, owner: object, *place: int) -> Any:
        """Returns a view of a tensor, and keeps the C++ interpreter that owns its memory alive."""
        return self.native.tensor((owner, self.native), *place)

    def choose_for_runner(self, trial: Callable[[], Trial]) -> Delegation | None:
        """Chooses the back end once, by timing a runner's first run.

        Returns the interpreter's `Delegation`, or None if it runs on the CPU.
        """
        if self._chooser:
            subgraph, shapes, facts, run_on = trial()

            def scratch(delegate: Any) -> Callable[[], object]:
                twin, delegation = self._blueprint.build(delegate), None
                if delegate:
                    from tflite_gl.internal import delegation_of

                    delegation = delegation_of(delegate, native_of(twin).interpreter())
                return run_on(twin, delegation)

            self._choose((subgraph, facts), shapes, scratch)
            self._chooser = self._spare = None
        return self._delegation()

    def _may_move(self) -> bool:
        """Returns whether the interpreter can change back ends without losing any state."""
        is_free = not self._invoked or (self._invoked == {0} and self._is_stateless)
        delegation = self._delegation()
        needs_the_gpu = delegation and delegation.session.needs_the_gpu
        return is_free and not self._is_pinned and not needs_the_gpu

    def _delegation(self) -> Delegation | None:
        if not self._on_gpu:
            return None
        from tflite_gl.internal import delegation_of

        return delegation_of(self._open_delegate(), self.native.interpreter())

    @functools.cached_property
    def _is_stateless(self) -> bool:
        """Whether the primary subgraph has no state. The runtime lists no other subgraph's ops."""
        names = set(map(self.native.NodeName, range(self.native.NumNodes())))
        return not any(map(_MAY_HOLD_STATE.search, names - _STATELESS_CUSTOM_OPS))

    def _choose_for_invoke(self, subgraph: int) -> None:
        def scratch(delegate: object | None) -> Callable[[], object]:
            native = self._matched(native_of(self._blueprint.build(delegate)))
            return lambda: native.Invoke(subgraph)

        shapes = [self.native.TensorSize(i, subgraph).tolist() for i in self._inputs(subgraph)]
        self._choose(subgraph, shapes, scratch)

    def _choose(self, work: object, shapes: list[list[int]], scratch: Scratch) -> None:
        if not (self._chooser and self._may_move()):
            return
        try:
            with typed_callback_errors():
                if self._chooser.prefers_gpu(work, shapes, scratch) not in (None, self._on_gpu):
                    self._move(lambda _: None)
        except (RuntimeError, ValueError) as error:
            # The interpreter stays where it works, and is not timed again.
            self._chooser = None
            if not self._on_gpu:
                is_of_the_driver = isinstance(error, ValueError)
                ACTIVITY.fell_back(error, None if is_of_the_driver else self._blueprint.name)

    def _attempt(self, action: Callable[[Native], object]) -> None:
        """Calls `action` on the C++ interpreter, and may retry a failure on the other back end.

        If the retry works, the interpreter stays on that back end permanently.
        """
        try:
            with typed_callback_errors():
                action(self.native)
        except RuntimeError as error:
            # Some of MediaPipe's custom ops exist only in the delegate.
            is_ours = isinstance(error, DelegateError)
            may_help = is_ours if self._on_gpu else has_unresolved_custom_op(error)
            if not (may_help and self._may_move()):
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
        native = self._matched(spare or native_of(self._blueprint.build(delegate)))
        action(native)
        # The shapes that were faster on the old side may come again.
        self._spare = self.native if self._invoked else None
        self.native, self._on_gpu = native, not self._on_gpu
        self._delegates[:] = self._blueprint.delegates(delegate)

    def _matched(self, other: Native) -> Native:
        """Copies the current shapes and inputs to the C++ interpreter `other`, and returns it."""
        for (subgraph, index), shape in self._shapes.items():
            other.ResizeInputTensor(index, shape, False, subgraph)
        for subgraph in sorted(self._allocated):
            other.AllocateTensors(subgraph or -1)
            # The program may have written its inputs through a view.
            written = {index for place, index in self._written if place == subgraph}
            for index in {*self._inputs(subgraph), *written}:
                with contextlib.suppress(ValueError):  # the tensor is empty, or has no value yet
                    other.SetTensor(index, self.native.GetTensor(index, subgraph), subgraph)
        return other

    def _inputs(self, subgraph: int) -> list[int]:
        for name, signature in self.native.GetSignatureDefs().items() if subgraph else ():
            if self.native.GetSubgraphIndexFromSignature(name) == subgraph:
                return list(signature["inputs"].values())
        return list(self.native.InputIndices())
