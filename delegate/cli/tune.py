"""Measure kernels and their sizes with a model on this GPU, and keep the best in the cache."""

import argparse
import statistics
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tflite_gl import GLDelegate, internal
from tflite_gl.cli import common
from tflite_gl.cli.common import (
    CommandError,
    Exit,
    make_delegate,
    print_json,
    print_table,
    progress,
    say,
)
from tflite_gl.cli.inputs import add_input_flags, load_inputs
from tflite_gl.cli.models import Model, Runner
from tflite_gl.cli.timing import time_interleaved
from tflite_gl.compiler.selection import Selection
from tflite_gl.kernels.logical.tensor import Array
from tflite_gl.kernels.target import Target
from tflite_gl.kernels.tuning import TUNING_CHOICES

# A smaller gain than this may be noise.
_WORTHWHILE = 0.97
_TRIAL_SHARE = 0.1
_MIN_RUNS = 3
# These shape the tensors that lie between layers, and so hold for the whole model.
_SHARED_CHOICES = ("layout", "tensor_access", "sizes")
_LAYER_CHOICES = ("kernel", *(name for name in TUNING_CHOICES if name not in _SHARED_CHOICES))
# Groups of layers that take less of the time than this are not worth their programs.
_MIN_SHARE = 0.02


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input_flags(parser)
    parser.add_argument(
        "--seconds", type=common.seconds, default=2, help="for the final comparison"
    )


def execute(arguments: argparse.Namespace) -> Exit:
    model = Model(arguments.model, arguments.signature)
    result = tune(model, load_inputs(model, arguments), arguments)
    if arguments.json:
        print_json(result)
        return Exit.OK
    say(f"{result['model']} on {result['device']}")
    rows = ((name, result["before"][name], result["after"][name]) for name in TUNING_CHOICES)
    print_table(("Parameter", ">Before", ">After"), rows)
    for group, choices in result["layers"].items():
        say(f"{group}: {', '.join(f'{name} {value}' for name, value in choices.items())}")
    say(f"From {result['before_ms']:.2f} ms to {result['after_ms']:.2f} ms.")
    say(f"Kept in {result['file']}")
    return Exit.OK


def tune(model: Model, inputs: Sequence[Array], arguments: argparse.Namespace) -> dict[str, Any]:
    """Tries each parameter's choices in turn against the best so far."""
    delegate, tuner = make_delegate(arguments), _Tuner(model, inputs, arguments)
    if not (folder := internal.cache_folder_of(delegate)):
        raise CommandError("tuning needs a cache folder in which to keep its result")
    first = best = internal.target_of(delegate)
    with model.explained(), progress() as bar:
        for name in bar.track((*_SHARED_CHOICES, *_LAYER_CHOICES), description="Tuning"):
            best = (tuner.for_model if name in _SHARED_CHOICES else tuner.by_layers)(best, name)
        before, after = tuner.race([first, best], arguments.seconds)
    if best == first or after >= before:
        best, after = first, before
    if (file := internal.store_tuning(delegate, best)) is None:
        raise CommandError(f"{folder}: the result cannot be written there")
    return {
        "model": str(model.path),
        "device": internal.device_of(delegate).renderer,
        "before": {name: getattr(first.tuning, name) for name in TUNING_CHOICES},
        "after": {name: getattr(best.tuning, name) for name in TUNING_CHOICES},
        "layers": best.layer_tunings,
        "before_ms": before,
        "after_ms": after,
        "file": str(file),
    }


class _Tuner:
    def __init__(
        self, model: Model, inputs: Sequence[Array], arguments: argparse.Namespace
    ) -> None:
        self._model, self._inputs, self._arguments = model, inputs, arguments
        self._trial_seconds = arguments.seconds * _TRIAL_SHARE

    def race(self, targets: Sequence[Target], seconds: float) -> list[float]:
        """The milliseconds of a whole run on each."""
        runners = {number: self._start(target)[1] for number, target in enumerate(targets)}
        samples = time_interleaved(runners, seconds, lambda _: None)
        return [1e3 * statistics.median(samples[number].seconds) for number in runners]

    def for_model(self, best: Target, name: str) -> Target:
        others = (value for value in TUNING_CHOICES[name] if value != getattr(best.tuning, name))
        rivals = [replace(best, tuning=replace(best.tuning, **{name: value})) for value in others]
        own, *times = self.race([best, *rivals], 2 * self._trial_seconds)
        return rivals[times.index(min(times))] if min(times) < _WORTHWHILE * own else best

    def by_layers(self, best: Target, name: str) -> Target:
        """One run of the model tries a choice in every group of layers that could use it."""
        seconds, selections = self._profile(best)
        takers: dict[Any, list[str]] = defaultdict(list)
        for group, selection in selections.items():
            if seconds[group] >= _MIN_SHARE * sum(seconds.values()):
                for value in _alternatives(selection, name):
                    takers[value].append(group)
        winners = {}
        for value, groups in takers.items():
            trial, _ = self._profile(_with(best, name, dict.fromkeys(groups, value)))
            for group in groups:
                if trial[group] < _WORTHWHILE * seconds[group]:
                    winners[group], seconds[group] = value, trial[group]
        return _with(best, name, winners)

    def _profile(self, target: Target) -> tuple[dict[str, float], dict[str, Selection]]:
        """Each group of layers, with its seconds in a run and with what was selected for it."""
        delegate, runner = self._start(target, profile=True)
        records, runs = internal.dispatches_of(delegate), list[list[float]]()
        deadline = time.perf_counter() + self._trial_seconds
        while len(runs) < _MIN_RUNS or time.perf_counter() < deadline:
            runner()
            runs.append([record.seconds or 0 for record in records])
        seconds: dict[str, float] = defaultdict(float)
        for record, times in zip(records, zip(*runs, strict=True), strict=True):
            seconds[record.selection.layer_group] += statistics.median(times)
        return seconds, {record.selection.layer_group: record.selection for record in records}

    def _start(self, target: Target, *, profile: bool = False) -> tuple[GLDelegate, Runner]:
        # The losers' programs are not worth keeping.
        delegate = make_delegate(self._arguments, cache_dir=None, profile=profile)
        runner = self._model.runner(self._inputs, internal.aiming_at(delegate, target))
        runner()
        return delegate, runner


def _alternatives(selection: Selection, name: str) -> list[Any]:
    if name == "kernel":
        return [kernel.name for kernel in selection.candidates if kernel is not selection.kernel]
    present = getattr(selection.target.tuning, name)
    choices = TUNING_CHOICES[name] if name in selection.kernel.tunables else ()
    return [value for value in choices if value != present]


def _with(target: Target, name: str, values: Mapping[str, Any]) -> Target:
    """A target on which some groups of layers have another value for one parameter."""
    layers = target.layer_tunings
    changed = {group: {**layers.get(group, {}), name: value} for group, value in values.items()}
    return replace(target, layer_tunings={**layers, **changed})
