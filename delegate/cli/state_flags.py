"""Defines the flags with which `bench` keeps a signature's state on the GPU."""

import argparse
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tflite_gl import GLDelegate
from tflite_gl.cli.common import CommandError
from tflite_gl.cli.input_flags import load_inputs
from tflite_gl.files.models import Inputs, Model
from tflite_gl.runner.runner import Runner


def add_state_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--stateful",
        action="store_true",
        help="keep on the GPU each input that has an output of the same name",
    )
    parser.add_argument(
        "--state",
        type=_pair,
        action="append",
        default=[],
        metavar="INPUT=OUTPUT",
        help="keep on the GPU an input whose next value is that output; it may be repeated",
    )


def _pair(text: str) -> tuple[str, str]:
    source, _, result = text.partition("=")
    if not (source and result):
        raise argparse.ArgumentTypeError(f"{text!r} is not INPUT=OUTPUT")
    return source, result


class ResidentState:
    """The inputs that `--stateful` and `--state` keep on the GPU. There may be none."""

    def __init__(self, model: Model, arguments: argparse.Namespace) -> None:
        self._model, signature = model, model.signature
        alike = {name: name for name in signature.inputs if name in signature.outputs}
        self.pairs = (alike if arguments.stateful else {}) | dict(arguments.state)
        if arguments.stateful and not self.pairs:
            raise CommandError(
                f"{model.path}: no input shares its name with an output; use --state INPUT=OUTPUT"
            )

    def inputs(self, arguments: argparse.Namespace) -> Inputs:
        """Returns an array for each of the signature's inputs.

        State inputs are zero, and the others come from `load_inputs`.
        """
        signature = self._model.signature
        ports = {name: port for name, port in signature.inputs.items() if name not in self.pairs}
        given = load_inputs(
            self._model.changed(signature=replace(signature, inputs=ports)), arguments
        )
        return {
            name: given[name] if name in ports else np.full(p.shape, p.quantization[1], p.dtype)
            for name, p in signature.inputs.items()
        }

    def bound(self, inputs: Inputs, delegate: GLDelegate) -> Callable[[], object]:
        if not self.pairs:
            return self._model.bound(inputs, delegate)
        runner, others = self._runner(inputs, delegate)
        return partial(runner.run, self._model.signature.name, **others)

    def submitter(self, inputs: Inputs, delegate: GLDelegate) -> Callable[[], Future[Any]]:
        runner, others = self._runner(inputs, delegate)
        return partial(runner.submit, self._model.signature.name, **others)

    def _runner(self, inputs: Inputs, delegate: GLDelegate) -> tuple[Runner, Inputs]:
        try:
            runner = delegate.stateful_runner(self._model.interpreter(delegate), self.pairs)
        except ValueError as error:
            raise CommandError(f"{self._model.path}: {error}") from None
        return runner, {name: values for name, values in inputs.items() if name not in self.pairs}
