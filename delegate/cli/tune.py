"""Measure tile and work-group sizes with a model on this GPU, and keep the best in the cache."""

import argparse
import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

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
from tflite_gl.cli.timing import time_in_turns
from tflite_gl.kernels.logical.tensor import Array
from tflite_gl.kernels.target import TUNING_CHOICES, Tuning

# A smaller gain than this may be noise.
_WORTHWHILE = 0.97
_TRIAL_SHARE = 0.2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input_flags(parser)
    parser.add_argument("--seconds", type=float, default=2, help="for the final comparison")


def execute(arguments: argparse.Namespace) -> Exit:
    model = Model(arguments.model)
    result = tune(model, load_inputs(model, arguments), arguments)
    if arguments.json:
        print_json(result)
        return Exit.OK
    say(f"{result['model']} on {result['device']}")
    rows = ((name, result["before"][name], result["after"][name]) for name in TUNING_CHOICES)
    print_table(("Parameter", ">Before", ">After"), rows)
    say(f"From {result['before_ms']:.2f} ms to {result['after_ms']:.2f} ms.")
    say(f"Kept in {result['file']}")
    return Exit.OK


def tune(model: Model, inputs: Sequence[Array], arguments: argparse.Namespace) -> dict[str, Any]:
    """Tries each parameter's choices in turn against the best so far."""
    settings = make_delegate(arguments)._backend.settings
    if not settings.cache.folder:
        raise CommandError("tuning needs a cache folder in which to keep its result")

    def race(tunings: Sequence[Tuning], seconds: float) -> dict[Tuning, float]:
        runners = {}
        for tuning in tunings:
            # The losers' programs are not worth keeping.
            delegate = make_delegate(arguments, cache_dir=None)
            own = delegate._backend.settings
            delegate._backend.settings = replace(own, target=replace(own.target, tuning=tuning))
            runners[tuning] = Runner(model.interpreter(delegate), inputs)
            runners[tuning]()
        samples = time_in_turns(runners, seconds, lambda _: None)
        return {tuning: 1e3 * statistics.median(each.seconds) for tuning, each in samples.items()}

    first = best = settings.target.tuning
    with model.explained(), progress() as bar:
        for name in bar.track(TUNING_CHOICES, description="Tuning"):
            rivals = [replace(best, **{name: choice}) for choice in TUNING_CHOICES[name]]
            times = race([best, *rivals], arguments.seconds * _TRIAL_SHARE)
            winner = min(times, key=times.__getitem__)
            best = winner if times[winner] < _WORTHWHILE * times[best] else best
        times = race([first, best], arguments.seconds)
    best = min(times, key=times.__getitem__)
    file = settings.cache.store_tuning(settings.device.renderer, best)
    if file is None:
        raise CommandError(f"{settings.cache.folder}: the result cannot be written there")
    return {
        "model": str(model.path),
        "device": settings.device.renderer,
        "before": {name: getattr(first, name) for name in TUNING_CHOICES},
        "after": {name: getattr(best, name) for name in TUNING_CHOICES},
        "before_ms": times[first],
        "after_ms": times[best],
        "file": str(file),
    }
