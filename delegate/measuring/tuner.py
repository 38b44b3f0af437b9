"""Tunes a model by trying each parameter's values in turn against the best so far."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from statistics import median
from typing import Any

from tflite_gl import internal
from tflite_gl.api import GLDelegate
from tflite_gl.compiler.schedule import Selection
from tflite_gl.files.models import Inputs, Model
from tflite_gl.kernels.target import Target
from tflite_gl.kernels.tuning import TUNING_CHOICES
from tflite_gl.measuring.timing import time_interleaved, wins_beyond_noise

_TRIAL_SHARE, _PROFILED_ROUNDS = 0.1, 8
# These parameters affect the tensors between layers, so they apply to the whole model.
SHARED_CHOICES = ("layout", "arena_texels", "tensor_access", "sizes")
LAYER_CHOICES = ("kernel", *(name for name in TUNING_CHOICES if name not in SHARED_CHOICES))
# A group of layers that takes less than this share of the time is not worth extra programs.
_MIN_SHARE = 0.02

Rounds = list[float]
"""One target's time in seconds, for each round of a comparison."""


class Tuner:
    def __init__(
        self, model: Model, inputs: Inputs, make_delegate: Callable[..., GLDelegate], seconds: float
    ) -> None:
        self._model, self._inputs, self._make_delegate = model, inputs, make_delegate
        self._trial_seconds = seconds * _TRIAL_SHARE

    def race(self, targets: Sequence[Target], seconds: float) -> list[Rounds]:
        """Times a whole run of the model on each target, in alternating rounds."""
        runs = {number: self._start(target)[1] for number, target in enumerate(targets)}
        return [each.rounds for each in time_interleaved(runs, seconds, lambda _: None).values()]

    def improve(self, best: Target, name: str) -> Target:
        """Returns `best` with the fastest value of the parameter `name`."""
        return (self._for_model if name in SHARED_CHOICES else self._by_layers)(best, name)

    def _for_model(self, best: Target, name: str) -> Target:
        if name == "sizes" and self._has_dynamic_shapes():
            return best  # each new shape would compile every program again
        others = (value for value in TUNING_CHOICES[name] if value != getattr(best.tuning, name))
        rivals = [replace(best, tuning=replace(best.tuning, **{name: value})) for value in others]
        own, *times = self.race([best, *rivals], 2 * self._trial_seconds)
        fastest = min(times, key=median)
        return rivals[times.index(fastest)] if wins_beyond_noise(fastest, own) else best

    def _has_dynamic_shapes(self) -> bool:
        ports = (port for each in self._model.signatures for port in each.inputs.values())
        return any(-1 in port.stored_shape for port in ports)

    def _by_layers(self, best: Target, name: str) -> Target:
        """Returns `best` with the parameter `name` tuned separately for each group of layers.

        One profiled run tries a value in all of the groups at once.
        """
        (own,), selections = self._profile([best])
        total = sum(map(median, own.values()))
        takers: dict[Any, list[str]] = defaultdict(list)
        for group, selection in selections.items():
            if median(own[group]) >= _MIN_SHARE * total:
                for value in _alternatives(selection, name):
                    takers[value].append(group)
        for value, groups in takers.items():
            (own, trial), _ = self._profile([best, _with(best, name, groups, value)])
            won = [g for g in groups if g in trial and wins_beyond_noise(trial[g], own[g])]
            best = _with(best, name, won, value)
        return best

    def _profile(
        self, targets: Sequence[Target]
    ) -> tuple[list[dict[str, Rounds]], dict[str, Selection]]:
        """Profiles the model on each target.

        Returns each layer group's times on each target, and its kernel selection on the first.
        """
        started = [self._start(target, profile=True) for target in targets]
        times = [defaultdict[str, Rounds](lambda: [0.0] * _PROFILED_ROUNDS) for _ in targets]
        for number in range(_PROFILED_ROUNDS):
            for (delegate, run), groups in zip(started, times, strict=True):
                run()
                for record in internal.dispatches_of(delegate):
                    groups[record.selection.layer_group][number] += record.seconds or 0
        selections = (record.selection for record in internal.dispatches_of(started[0][0]))
        return list(times), {selection.layer_group: selection for selection in selections}

    def _start(
        self, target: Target, *, profile: bool = False
    ) -> tuple[GLDelegate, Callable[[], object]]:
        # Turn the cache off, since most of these programs will never be used again.
        delegate = self._make_delegate(cache_dir=None, profile=profile)
        run = self._model.bound(self._inputs, internal.aiming_at(delegate, target))
        run()
        return delegate, run


def _alternatives(selection: Selection, name: str) -> list[Any]:
    if name == "kernel":
        return [kernel for kernel in selection.candidates if kernel != selection.kernel]
    present = getattr(selection.target.tuning, name)
    choices = TUNING_CHOICES[name] if name in selection.tunables else ()
    return [value for value in choices if value != present]


def _with(target: Target, name: str, groups: Sequence[str], value: object) -> Target:
    """Returns a target in which these groups of layers have another value for one parameter."""
    layers: Mapping[str, Mapping[str, Any]] = target.layer_tunings
    changed = {group: {**layers.get(group, {}), name: value} for group in groups}
    return replace(target, layer_tunings={**layers, **changed})
