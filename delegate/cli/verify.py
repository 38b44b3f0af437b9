"""Compare a model's outputs on the GPU with the CPU's, and find the first node that diverges."""

import argparse
import bisect
import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from tflite_gl.abi.model import NodeInfo
from tflite_gl.cli.common import (
    Exit,
    make_delegate,
    print_json,
    print_table,
    progress,
    renderer_of,
    say,
)
from tflite_gl.cli.inputs import add_input_flags, load_inputs
from tflite_gl.cli.models import Interpreter, Model, Runner
from tflite_gl.internal import claiming_up_to, subgraphs_of
from tflite_gl.kernels.logical.tensor import Array

_RESOLVERS = ("BUILTIN_REF", "BUILTIN_WITHOUT_DEFAULT_DELEGATES", "AUTO")
_TOLERANCES = {"fp32": 1e-4, "fp16": 2e-2}
# For quantized weights with float activations, the CPU rounds the activations to 8 bits.
_HYBRID_TOLERANCE = 1e-1
_WEIGHTED_OPS = ("CONV", "FULLY_CONNECTED", "BATCH_MATMUL", "LSTM")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input_flags(parser)
    parser.add_argument(
        "--tolerance",
        type=float,
        metavar="SHARE",
        help="the error to allow, as a share of each output's largest value",
    )


def execute(arguments: argparse.Namespace) -> Exit:
    model = Model(arguments.model)
    inputs, delegate = load_inputs(model, arguments), make_delegate(arguments)
    with model.explained(), progress() as bar:
        task = bar.add_task("Running on the GPU", total=None)
        ours = Runner(model.interpreter(delegate), inputs)
        actual = ours()
        bar.update(task, description="Running on the CPU")
        results = _cpu_results(model, inputs)
        resolver, expected = next(iter(results.items()))
        nodes = [node for s in subgraphs_of(delegate) for p in s.partitions for node in p.nodes]
        hybrid = any(_is_hybrid(node, ours.interpreter) for node in nodes)
        share = _HYBRID_TOLERANCE if hybrid else _TOLERANCES[arguments.precision or "fp32"]
        details = ours.interpreter.get_output_details()
        allowed = [
            _allowed(
                [outputs[i] for outputs in results.values()], detail, share, arguments.tolerance
            )
            for i, detail in enumerate(details)
        ]

        def diverges(last: NodeInfo) -> bool:
            partial = claiming_up_to(make_delegate(arguments, strict=False), last.index)
            outputs = Runner(model.interpreter(partial, resolver), inputs)()
            return any(np.greater(list(map(_error, outputs, expected)), allowed))

        errors, culprit = list(map(_error, actual, expected)), None
        matches = not any(np.greater(errors, allowed))
        if not matches:
            bar.update(task, description="Looking for the first node that diverges")
            nodes.sort(key=lambda node: node.index)
            place = bisect.bisect_left(nodes, True, key=diverges)
            culprit = nodes[place] if place < len(nodes) else None
    result = {
        "model": str(model.path),
        "device": renderer_of(delegate),
        "nodes_on_gpu": len(nodes),
        "matches": matches,
        "outputs": [
            {
                "name": detail["name"],
                "error": error if np.isfinite(error) else None,
                "allowed": limit,
            }
            for detail, error, limit in zip(details, errors, allowed, strict=True)
        ],
        "first_divergence": culprit and {"node": culprit.index, "op": culprit.op},
    }
    if arguments.json:
        print_json(result)
    else:
        _show(result)
    return Exit.OK if matches else Exit.FAILED


def _cpu_results(model: Model, inputs: Sequence[Array]) -> dict[str, list[Array]]:
    """From each CPU back end that can run the model, the reference kernels first."""
    results: dict[str, list[Array]] = {}
    for resolver in _RESOLVERS:
        last_hope = resolver == _RESOLVERS[-1] and not results
        with contextlib.suppress(*() if last_hope else (RuntimeError, ValueError)):
            results[resolver] = Runner(model.interpreter(resolver=resolver), inputs)()
    return results


def _is_hybrid(node: NodeInfo, interpreter: Interpreter) -> bool:
    if not any(kind in node.op for kind in _WEIGHTED_OPS):
        return False
    dtypes = {detail["index"]: detail["dtype"] for detail in interpreter.get_tensor_details()}
    return {np.float32, np.int8} <= {dtypes.get(index) for index in node.inputs}


def _error(actual: Array, expected: Array) -> float:
    """The largest difference. It is infinite where shapes, NaNs or infinities differ."""
    if actual.shape != expected.shape:
        return np.inf
    differs = (actual != expected) & ((actual == actual) | (expected == expected))
    if actual.dtype.kind not in "biufc":
        return np.inf if differs.any() else 0.0
    gaps = np.abs(actual[differs].astype(complex) - expected[differs].astype(complex))
    return float(np.nan_to_num(gaps, nan=np.inf, posinf=np.inf).max(initial=0))


def _allowed(
    on_cpu: list[Array], detail: dict[str, Any], share: float, asked: float | None
) -> float:
    """The usual error, or twice what the CPU back ends differ by among themselves."""
    expected = on_cpu[0]
    if expected.dtype.kind not in "biufc":
        return 0.0
    largest = float(np.abs(expected[np.isfinite(expected)].astype(complex)).max(initial=1e-3))
    if asked is not None:
        return asked * largest
    usual = share * largest if expected.dtype.kind in "fc" else float(detail["quantization"][0] > 0)
    spreads = [2 * _error(other, expected) for other in on_cpu[1:]]
    return max([usual, *filter(np.isfinite, spreads)])


def _show(result: dict[str, Any]) -> None:
    say(f"{result['model']}: {result['nodes_on_gpu']} nodes on {result['device']}")
    rows = [
        (
            o["name"],
            "NaN or shape" if o["error"] is None else f"{o['error']:.3g}",
            f"{o['allowed']:.3g}",
        )
        for o in result["outputs"]
    ]
    print_table(("Output", ">Largest error", ">Allowed"), rows)
    if result["matches"]:
        say("The GPU's outputs match the CPU's.")
    elif culprit := result["first_divergence"]:
        say(
            f"Mismatch. The first node that diverges is {culprit['op']} (node {culprit['node']}): "
            f"with only earlier nodes on the GPU, the outputs match. `--exclude {culprit['op']}` "
            "leaves it on the CPU."
        )
    else:
        say("Mismatch, though no node on the GPU diverges: the nodes on the CPU do.")
