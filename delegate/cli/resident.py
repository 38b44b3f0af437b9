"""Running a signature with its state kept on the GPU, for `bench`."""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tflite_gl import GLDelegate
from tflite_gl.cli.common import CommandError
from tflite_gl.cli.inputs import load_inputs
from tflite_gl.cli.models import Model
from tflite_gl.kernels.logical.tensor import Array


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
    """What the flags ask to keep of a model's chosen signature, which may be nothing."""

    def __init__(self, model: Model, arguments: argparse.Namespace) -> None:
        self._model, signature = model, model.signature
        self._names = [signature.name_of(detail) for detail in signature.inputs]
        alike = {name: name for name in self._names if name in signature.output_names}
        self.pairs = (alike if arguments.stateful else {}) | dict(arguments.state)
        if arguments.stateful and not self.pairs:
            raise CommandError(
                f"{model.path}: no input shares its name with an output; use --state INPUT=OUTPUT"
            )

    def inputs(self, arguments: argparse.Namespace) -> list[Array]:
        """All of the signature's. The state is zero, and the user's files go to the others."""
        signature = self._model.signature
        named = list(zip(self._names, signature.inputs, strict=True))
        others = replace(signature, inputs=[d for name, d in named if name not in self.pairs])
        given = iter(load_inputs(self._model.changed(signature=others), arguments))
        return [
            np.full(d["shape"], d["quantization"][1], d["dtype"])
            if name in self.pairs
            else next(given)
            for name, d in named
        ]

    def runner(self, inputs: Sequence[Array], delegate: GLDelegate) -> Callable[[], object]:
        if not self.pairs:
            return self._model.runner(inputs, delegate)
        try:
            runner = delegate.stateful_runner(self._model.interpreter(delegate), self.pairs)
        except ValueError as error:
            raise CommandError(f"{self._model.path}: {error}") from None
        named = zip(self._names, inputs, strict=True)
        others = {name: values for name, values in named if name not in self.pairs}
        return partial(runner.run, self._model.signature.name, **others)
