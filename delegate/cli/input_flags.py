"""Defines the flags that name a model and its inputs."""

import argparse
from pathlib import Path

from tflite_gl.files.images import CHANNEL_AXES
from tflite_gl.files.inputs import noise_for, read_inputs
from tflite_gl.files.models import Inputs, Model

MODEL_HELP = "a .tflite file, or a .task or .litertlm bundle"


def add_input_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help=MODEL_HELP)
    parser.add_argument("--signature", metavar="NAME", help="the signature to run")
    parser.add_argument(
        "--input",
        "-i",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="a .npy, .npz or image file; repeat it for several inputs (default: seeded noise)",
    )
    parser.add_argument(
        "--channels",
        choices=CHANNEL_AXES,
        help="where an image's channels go, if the input's shape is ambiguous",
    )
    parser.add_argument("--seed", type=int, default=0, help="the seed for the noise")


def load_inputs(model: Model, arguments: argparse.Namespace) -> Inputs:
    if arguments.input:
        return read_inputs(model, arguments.input, arguments.channels)
    return noise_for(model, arguments.seed)
