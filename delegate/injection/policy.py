"""Decides which delegate each new interpreter gets, and what happens if it cannot have one."""

from __future__ import annotations

import numbers
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from tflite_gl.errors import typed_callback_errors
from tflite_gl.injection.activity import ACTIVITY
from tflite_gl.runner.factory import RunnerFactory
from tflite_gl.stock.interpreters import native_of, replace_native

if TYPE_CHECKING:
    from tflite_gl.api import GLDelegate
    from tflite_gl.runner.runner import Chooser, Trial
    from tflite_gl.runtime.kept import KeptStore
    from tflite_gl.runtime.sessions import Delegation

Settings = Mapping[str, Any]


class StandIn(RunnerFactory):
    """A substitute for a GLDelegate, for when the GPU may turn out not to be used.

    An `Interpreter` accepts it as a delegate. Its runners use the GPU where that is chosen, and
    otherwise the stock interpreter.
    """

    def __init__(self, options: Settings, open_delegate: Callable[[], GLDelegate | None]) -> None:
        self._options, self._open_delegate = options, open_delegate
        self._stores: set[KeptStore | None] = set()
        """The `KeptStore` of each runner that has run, with None for any on the CPU."""

    def report(self) -> str:
        """Describes what runs on the GPU, what was timed, and what fell back to the CPU."""
        return ACTIVITY.report()

    def _backend_of(self, interpreter: Any) -> Chooser:
        def choose(trial: Callable[[], Trial]) -> Delegation | None:
            choose_side = getattr(native_of(interpreter), "choose_for_runner", None)
            delegation: Delegation | None = choose_side(trial) if choose_side else None
            self._stores.add(delegation.store if delegation else None)
            return delegation

        return choose

    def _store_for(self, pixels: Any) -> KeptStore | None:
        if isinstance(pixels, numbers.Integral) and (delegate := self._open_delegate()):
            from tflite_gl.internal import store_of

            return store_of(delegate)
        # A frame goes straight to the GPU only if every runner so far is there.
        first, *others = tuple(self._stores) or (None,)
        return None if others else first


class Policy:
    """Holds the settings of `enable`, and creates the delegates that they call for.

    A delegate is created only when it is first used, because the program may fork before then.
    """

    def __init__(
        self, options: Settings, fallback: bool, only_if_faster: bool, prefer: str
    ) -> None:
        self.options, self.prefer = options, prefer
        self.only_if_faster = only_if_faster or prefer == "cpu_time"
        self.fallback = fallback or self.only_if_faster
        self._made: list[tuple[Settings, GLDelegate]] = []
        self._unavailable: list[Settings] = []

    @property
    def is_strict(self) -> bool:
        return bool(self.options.get("strict"))

    def offer(self, options: Settings) -> GLDelegate | StandIn:
        """Returns the delegate, or its `StandIn`, that `enable` or `load_delegate` gives out.

        The policy's own options override those in `options`.
        """
        options = {**options, **self.options}
        delegate = None if self.only_if_faster else self._open_if_possible(options)
        return delegate or StandIn(options, partial(self._open_if_possible, options))

    def initialize(
        self, interpreter: Any, kind: type, original: Callable[..., None], arguments: dict[str, Any]
    ) -> None:
        from tflite_gl.injection.blueprint import Blueprint
        from tflite_gl.injection.chooser import BackendChooser
        from tflite_gl.injection.switch import Handle, Switch

        given = list(arguments.get("experimental_delegates") or ())
        # Ours is added last, so that an accelerator of the program's choice keeps its nodes.
        place = next((i for i, each in enumerate(given) if _is_ours(each)), len(given))
        options = self._options_of(given[place]) if given[place:] else self.options
        blueprint = Blueprint(kind, original, arguments, given[:place], given[place + 1 :])
        if options is None:  # the program made a GLDelegate itself
            blueprint.initialize(interpreter, given[place])
            return
        delegate = None if self.only_if_faster else self._open_if_possible(options)
        try:
            with typed_callback_errors():
                blueprint.initialize(interpreter, delegate)
        except RuntimeError as error:
            if not (delegate and self.fallback):
                raise
            blueprint.initialize(interpreter, None)
            ACTIVITY.fell_back(error, blueprint.name)
            return
        # Another accelerator may not support the scratch interpreters that timing needs.
        races = self.only_if_faster and not blueprint.has_other_delegates
        if races or (delegate and self.fallback):
            blueprint.hold_on_to(interpreter)
            chooser = BackendChooser(blueprint, options, self.prefer) if races else None
            switch = Switch(interpreter, blueprint, partial(self._open, options), chooser)
            replace_native(interpreter, Handle(switch))

    def _options_of(self, delegate: object) -> Settings | None:
        if isinstance(delegate, StandIn):
            return delegate._options
        return next((options for options, made in self._made if made is delegate), None)

    def _open(self, options: Settings) -> GLDelegate:
        for known, delegate in self._made:
            # After a fork, the activity no longer lists the parent's delegates.
            if known == options and delegate in ACTIVITY.delegates:
                return delegate
        from tflite_gl.api import GLDelegate
        from tflite_gl.internal import allow_fallback, keep_records

        delegate = GLDelegate(**options)
        if self.fallback:
            allow_fallback(delegate)
        if ACTIVITY.is_reported:
            keep_records(delegate)
        self._made.append((options, delegate))
        ACTIVITY.delegates.append(delegate)
        return delegate

    def _open_if_possible(self, options: Settings) -> GLDelegate | None:
        if options in self._unavailable:
            return None
        try:
            return self._open(options)
        except ValueError as error:
            from tflite_gl.gl.discovery import is_forked

            if not (self.fallback or (is_forked() and not self.is_strict)):
                raise
            self._unavailable.append(options)
            ACTIVITY.fell_back(error)
            return None


def _is_ours(delegate: object) -> bool:
    api = sys.modules.get("tflite_gl.api")
    return isinstance(delegate, (StandIn, api.GLDelegate) if api else StandIn)
