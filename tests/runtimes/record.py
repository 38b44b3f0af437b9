"""Writes models with their inputs and reference outputs, for replay.py in another environment."""

import argparse
import pickle
from pathlib import Path

import numpy as np

from kit.data import small_network, values, with_cpu_node
from kit.loops import recurrent
from support.cases import CASES
from support.running import content_of, reference, run
from tflite_gl.visitors import VISITORS

OPS = {
    # There is one op for each option struct whose layout could differ, and for both kinds of state.
    "float32": """
        CONV_2D CONV_3D DEPTHWISE_CONV_2D TRANSPOSE_CONV MAX_POOL_2D FULLY_CONNECTED BATCH_MATMUL
        ADD SOFTMAX LEAKY_RELU GELU RESIZE_BILINEAR CONCATENATION SQUEEZE DEPTH_TO_SPACE GATHER MEAN
        SPLIT UNPACK ONE_HOT STRIDED_SLICE MIRROR_PAD CUMSUM ARG_MAX DENSIFY READ_VARIABLE
        UNIDIRECTIONAL_SEQUENCE_LSTM""",
    # These ops' constants overflow NumPy's default integer where it has 32 bits.
    "int64": "BITCAST RANGE",
    "int16": "TANH",
    "int8": "RESIZE_BILINEAR",
}


def _plain(arrays):
    """Converts arrays to lists, since one NumPy version cannot always read another's pickles."""
    return [(np.asarray(array).tolist(), array.dtype.name) for array in arrays]


def _recorded(name, graph, feeds=None, steps=0, resolver="BUILTIN_REF"):
    feeds = graph.feeds if feeds is None else feeds
    expected = run(reference(graph, resolver), feeds)
    return name, content_of(graph), _plain(feeds), _plain(expected), steps


def _recorded_case(op, dtype):
    case = CASES[op](op, dtype)
    return _recorded(f"{op} in {dtype}", case.graph, steps=case.steps, resolver=case.resolver)


def _every_case():
    for op, make_case in CASES.items():
        for dtype in VISITORS[op].types or ["float32"]:
            try:
                if make_case(op, dtype).resolver:
                    yield _recorded_case(op, dtype)
            except (RuntimeError, ValueError):
                print(f"Left out, since no CPU kernel runs it: {op} in {dtype}")


def record(path, *, everything=False):
    usual = (_recorded_case(op, dtype) for dtype, ops in OPS.items() for op in ops.split())
    cases = [
        *(_every_case() if everything else usual),
        _recorded("int8 network", small_network(dtype="int8")),
        _recorded("a loop", *recurrent(iterations=2)),
        _recorded("a CPU node", with_cpu_node()),
        _recorded("a CPU node", with_cpu_node(), [values((1, 9, 5, 4))]),
    ]
    Path(path).write_bytes(pickle.dumps(cases))
    return len(cases)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    parser.add_argument("--everything", action="store_true", help="each op in each of its types")
    record(**vars(parser.parse_args()))
