"""Which delegate each new interpreter gets, and what happens when it cannot have one."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from tflite_gl.errors import is_interruption
from tflite_gl.injection.activity import ACTIVITY

if TYPE_CHECKING:
    from tflite_gl.api import GLDelegate

Settings = Mapping[str, Any]


class StandIn:
    """Takes a GLDelegate's place where there may never be one. An `Interpreter` accepts it."""

    def __init__(self, options: Settings) -> None:
        self._options = options

    def report(self) -> str:
        """What runs on the GPU, what was timed, and what fell back to the CPU."""
        return ACTIVITY.report()


class Policy:
    """A delegate is made at its first use, since the program may fork before that."""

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
        """For the program to hold. Settings that it asks for yield to the policy's own."""
        options = {**options, **self.options}
        delegate = None if self.only_if_faster else self._open_if_possible(options)
        return delegate or StandIn(options)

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
            blueprint.initialize(interpreter, delegate)
        except RuntimeError as error:
            if not (delegate and self.fallback) or is_interruption(error):
                raise
            blueprint.initialize(interpreter, None)
            ACTIVITY.fell_back(error, blueprint.name)
            return
        # Another accelerator may not bear the scratch interpreters that a race needs.
        races = self.only_if_faster and not blueprint.has_other_delegates
        if races or (delegate and self.fallback):
            blueprint.hold_on_to(interpreter)
            chooser = BackendChooser(blueprint, options, self.prefer) if races else None
            switch = Switch(interpreter, blueprint, partial(self._open, options), chooser)
            interpreter._interpreter = Handle(switch)

    def _options_of(self, delegate: object) -> Settings | None:
        if isinstance(delegate, StandIn):
            return delegate._options
        return next((options for options, made in self._made if made is delegate), None)

    def _open(self, options: Settings) -> GLDelegate:
        for known, delegate in self._made:
            # After a fork, those of the parent are no longer among the activity's.
            if known == options and delegate in ACTIVITY.delegates:
                return delegate
        from tflite_gl.api import GLDelegate
        from tflite_gl.internal import keep_records

        delegate = GLDelegate(**options)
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
