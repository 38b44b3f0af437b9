"""Measure kernels and their sizes with a model on this GPU, and keep the best in the cache."""

import argparse
from functools import partial
from statistics import median
from typing import Any

from tflite_gl import internal
from tflite_gl.cli import common
from tflite_gl.cli.common import (
    CommandError,
    Exit,
    explained,
    make_delegate,
    print_json,
    print_table,
    progress,
    say,
)
from tflite_gl.cli.input_flags import add_input_flags, load_inputs
from tflite_gl.files.models import Inputs, Model
from tflite_gl.kernels.tuning import TUNING_CHOICES
from tflite_gl.measuring import tuner
from tflite_gl.measuring.timing import wins_beyond_noise


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input_flags(parser)
    parser.add_argument(
        "--seconds", type=common.seconds, default=2, help="how long the final comparison takes"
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
    say(f"Saved in {result['file']}")
    return Exit.OK


def tune(model: Model, inputs: Inputs, arguments: argparse.Namespace) -> dict[str, Any]:
    delegate = make_delegate(arguments)
    if not (folder := internal.cache_folder_of(delegate)):
        raise CommandError("tuning needs a cache folder in which to keep its result")
    search = tuner.Tuner(model, inputs, partial(make_delegate, arguments), arguments.seconds)
    with explained(model.path), progress() as bar:
        model.interpreter(delegate)
        first = best = internal.target_of(delegate)
        for name in bar.track((*tuner.SHARED_CHOICES, *tuner.LAYER_CHOICES), description="Tuning"):
            best = search.improve(best, name)
        before, after = search.race([first, best], arguments.seconds)
    if best == first or not wins_beyond_noise(after, before):
        best, after = first, before
    if (file := internal.store_tuning(delegate, best)) is None:
        raise CommandError(f"{folder}: the result cannot be written there")
    return {
        "model": str(model.path),
        "device": internal.device_of(delegate).renderer,
        "before": {name: getattr(first.tuning, name) for name in TUNING_CHOICES},
        "after": {name: getattr(best.tuning, name) for name in TUNING_CHOICES},
        "layers": best.layer_tunings,
        "before_ms": 1e3 * median(before),
        "after_ms": 1e3 * median(after),
        "file": str(file),
    }
