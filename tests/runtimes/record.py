"""Writes models with their inputs and reference outputs, for replay.py in another environment."""

import pickle
import sys
from pathlib import Path

import numpy as np

from support.cases import CASES
from support.data import small_network, values, with_cpu_node
from support.running import reference, run

# One for each option struct whose layout could differ, and both kinds of state.
OPS = """
CONV_2D CONV_3D DEPTHWISE_CONV_2D TRANSPOSE_CONV MAX_POOL_2D FULLY_CONNECTED BATCH_MATMUL ADD
SOFTMAX LEAKY_RELU GELU RESIZE_BILINEAR CONCATENATION SQUEEZE DEPTH_TO_SPACE GATHER MEAN SPLIT
UNPACK ONE_HOT STRIDED_SLICE MIRROR_PAD CUMSUM ARG_MAX DENSIFY READ_VARIABLE
UNIDIRECTIONAL_SEQUENCE_LSTM
"""


def main(path):
    graphs = {op: CASES[op](op, "float32").graph for op in OPS.split()}
    graphs |= {"int8 network": small_network(dtype="int8"), "a CPU node": with_cpu_node()}
    cases = []
    for name, graph in graphs.items():
        turns = [graph.feeds, *[[values((1, 9, 5, 4))]] * (name == "a CPU node")]
        for feeds in turns:
            arrays = [feeds, run(reference(graph), feeds)]
            # Plain lists, since one NumPy cannot read every other's pickles.
            plain = [[(np.asarray(a).tolist(), a.dtype.name) for a in side] for side in arrays]
            cases.append((name, graph.build(), *plain))
    Path(path).write_bytes(pickle.dumps(cases))


if __name__ == "__main__":
    main(sys.argv[1])
