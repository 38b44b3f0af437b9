"""Checks one signature against the CPU, and finds the node at which a mismatch begins."""

import bisect
import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tflite_gl.abi.model import NodeInfo
from tflite_gl.api import GLDelegate
from tflite_gl.checking.comparison import Comparison, Expectation, largest_error
from tflite_gl.checking.disagreement import describe_differences, differs_clearly
from tflite_gl.checking.editing import WEIGHTED_OPS, Editor, Place, find_schema
from tflite_gl.errors import cause_of
from tflite_gl.files.models import Inputs, Interpreter, Model
from tflite_gl.internal import claiming_up_to, device_of, subgraphs_of
from tflite_gl.kernels.logical.tensor import Array
from tflite_gl.options import precision
from tflite_gl.stock.interpreters import tensor_details
from tflite_gl.stock.runtimes import lacks_a_kernel
from tflite_gl.stock.signatures import Port, Signature

# The CPU back ends. The first that runs a model is its reference.
_RESOLVERS = {
    "BUILTIN_REF": "reference kernels",
    "BUILTIN_WITHOUT_DEFAULT_DELEGATES": "optimized kernels",
    "AUTO": "XNNPACK",
}
_TOLERANCES = {"fp32": 1e-4, "fp16": 2e-2}
# For quantized weights with float activations, the CPU rounds the activations to 8 bits.
_HYBRID_TOLERANCE = 1e-1


@dataclass
class Findings:
    """The results of checking one signature."""

    signature: Signature
    outputs: list[Comparison] = field(default_factory=list)
    compared_with: list[str] = field(default_factory=list)
    """The CPU back ends that could run the signature. The first is the reference."""
    differences: list[dict[str, float]] = field(default_factory=list)
    """For each output, the GPU's largest difference from each back end."""
    doubt: str | None = None
    """The reason why the whole signature could not be checked."""
    last_checked: list[tuple[NodeInfo, Comparison]] = field(default_factory=list)
    """For outputs that could not be checked, the nearest earlier nodes that could, with results."""
    culprit: NodeInfo | None = None

    @property
    def fails(self) -> bool:
        comparisons = [*self.outputs, *(comparison for _, comparison in self.last_checked)]
        return any(comparison.fails for comparison in comparisons)


class Checker:
    """Runs a model's signatures on the GPU and on each CPU back end, and compares the results."""

    def __init__(
        self,
        model: Model,
        make_delegate: Callable[..., GLDelegate],
        options: Mapping[str, Any],
        tolerance: float | None,
    ) -> None:
        """Loads the model with a delegate, and records which of its nodes run on the GPU.

        `make_delegate` must return a delegate with `options`, overridden by any keyword arguments
        that it is given.
        """
        self._model, self._schema, self._make_delegate = model, find_schema(), make_delegate
        self._excluded, self._tolerance = options.get("exclude", ()), tolerance
        delegate = make_delegate()
        self._interpreter = model.interpreter(delegate)
        self.renderer, self._records = device_of(delegate).renderer, subgraphs_of(delegate)
        self.on_gpu = {
            (subgraph, node.index): node
            for subgraph, record in enumerate(self._records)
            for partition in record.partitions
            for node in partition.nodes
        }
        self._share = self._float_share = _TOLERANCES[precision(options.get("precision", "fp32"))]
        self._hybrid, self.float_weights = self._hybrid_nodes(), None
        on_cpu = {
            (i, node.index) for i, record in enumerate(self._records) for node in record.on_cpu
        }
        if self._hybrid - on_cpu:
            # A hybrid node on the CPU rounds its input, and so magnifies the least difference.
            if self._schema and not self._hybrid & on_cpu:
                self.float_weights = self._editor(model).with_float_weights(self._hybrid)
            self._share = self._share if self.float_weights else _HYBRID_TOLERANCE

    def check(self, signature: Signature, inputs: Inputs, *, optional: bool) -> Findings:
        """Runs one signature on the GPU and on the CPU, and returns how the results compare.

        If the CPU cannot run the signature, this raises, unless `optional` is set or the CPU merely
        lacks a kernel. In those cases the result's `doubt` gives the reason.
        """
        model, findings = self._model.changed(signature=signature), Findings(signature)
        try:
            on_cpu = _run_on_cpu(model.changed(self.float_weights), inputs)
        except (RuntimeError, ValueError) as error:
            if lacks_a_kernel(error):
                signature.bound(self._interpreter, inputs)()
                return replace(
                    findings, doubt=f"the CPU has no kernel for a node ({cause_of(error)})"
                )
            if not optional:
                raise
            return replace(findings, doubt=f"the CPU cannot run it on noise ({cause_of(error)})")
        expected = self._expectations(signature, on_cpu)
        actual = signature.bound(self._interpreter, inputs)()
        findings.compared_with = [_RESOLVERS[resolver] for resolver in on_cpu]
        findings.outputs = _compared(expected, actual)
        self._compare_back_ends(model, inputs, actual, on_cpu, findings)
        if not self._nodes_of(signature):
            findings.doubt = "none of its nodes is on the GPU"
        elif not findings.fails and any(output.doubt for output in findings.outputs):
            # If the edited model does not run, the outputs simply stay in doubt.
            with contextlib.suppress(RuntimeError, ValueError):
                model, expected = self._look_upstream(model, inputs, findings) or (model, expected)
        if findings.fails:
            findings.culprit = self._first_to_diverge(model, inputs, next(iter(on_cpu)), expected)
        return findings

    def _compare_back_ends(
        self,
        model: Model,
        inputs: Inputs,
        actual: list[Array],
        on_cpu: Mapping[str, list[Array]],
        findings: Findings,
    ) -> None:
        """Records in `findings` how far the GPU's outputs are from each CPU back end's.

        An output is marked inconclusive if it clearly differs from that of XNNPACK, the default.
        """
        results = {_RESOLVERS[resolver]: outputs for resolver, outputs in on_cpu.items()}
        default, signature = on_cpu.get("AUTO"), model.signature
        if self.float_weights:
            # The user's own program runs the model with its quantized weights.
            with contextlib.suppress(RuntimeError, ValueError):
                default = results["XNNPACK with the quantized weights"] = model.bound(inputs)()
        writers = self._writers(signature)
        dequantized = {i: node.inputs[0] for i, node in writers.items() if node.op == "DEQUANTIZE"}
        ports = [
            self._port(dequantized[port.index], signature) if port.index in dequantized else port
            for port in signature.outputs.values()
        ]
        is_quantized = bool(self._hybrid or dequantized) or any(
            port.quantization[0] for port in (*ports, *signature.inputs.values())
        )
        for place, (output, port) in enumerate(zip(signature.outputs.values(), ports, strict=True)):
            ours, comparison = actual[place], findings.outputs[place]
            errors = {name: largest_error(ours, each[place]) for name, each in results.items()}
            findings.differences.append(errors)
            doubt, share = comparison.doubt, max(self._float_share, self._tolerance or 0)
            if default and differs_clearly(
                ours, default[place], port.quantization, share, is_model_quantized=is_quantized
            ):
                doubt = "XNNPACK, the stock interpreter's default, gives a clearly different answer"
            if doubt and any(errors.values()):
                doubt = f"{doubt}: {describe_differences(output.tensor_name, errors)}"
            findings.outputs[place] = replace(comparison, doubt=doubt)

    def _port(self, tensor: int, signature: Signature) -> Port:
        return Port.of(tensor_details(self._interpreter, tensor, signature.subgraph))

    def _editor(self, model: Model) -> Editor:
        return Editor(model.content, self._schema)

    def _hybrid_nodes(self) -> set[Place]:
        if self._schema:
            return self._editor(self._model).hybrid_nodes()
        return {
            place
            for place, node in self.on_gpu.items()
            if _is_hybrid(node, place[0], self._interpreter)
        }

    def _nodes_of(self, signature: Signature) -> list[NodeInfo]:
        """Returns the GPU nodes that a signature may run, including those inside control flow."""
        others = {other.subgraph for other in self._model.signatures} - {signature.subgraph}
        return [node for (subgraph, _), node in self.on_gpu.items() if subgraph not in others]

    def _expectations(
        self, signature: Signature, on_cpu: Mapping[str, list[Array]]
    ) -> list[Expectation]:
        tensors = zip(signature.outputs.values(), *on_cpu.values(), strict=True)
        return [
            Expectation(results, port.quantization, self._share, self._tolerance)
            for port, *results in tensors
        ]

    def _with_outputs(self, model: Model, ports: list[Port]) -> Model:
        """Returns a copy of the model whose outputs are these tensors."""
        tensors = [port.index for port in ports]
        content = self._editor(model).with_outputs(model.signature.subgraph, tensors)
        outputs = {str(port.index): port for port in ports}
        return model.changed(content, replace(model.signature, outputs=outputs))

    def _look_upstream(
        self, model: Model, inputs: Inputs, findings: Findings
    ) -> tuple[Model, list[Expectation]] | None:
        """Checks intermediate tensors in place of the outputs whose check was inconclusive.

        It picks the nearest tensors before those outputs on which the CPU back ends agree. Returns
        a copy of the model that also outputs these tensors, and their expected values.
        """
        signature = model.signature
        writers = self._writers(signature)
        ports = [self._port(tensor, signature) for tensor in writers]
        ports = [port for port in ports if port.dtype.kind in "biufc"]
        if not self._schema or not ports:
            return None
        everything = self._with_outputs(model.changed(self.float_weights), ports)
        expectations = self._expectations(everything.signature, _run_on_cpu(everything, inputs))
        expected = {port.index: each for port, each in zip(ports, expectations, strict=True)}
        pairs = zip(signature.outputs.values(), findings.outputs, strict=True)
        doubtful = {port.index for port, output in pairs if output.doubt}
        wanted, last = set(doubtful), set()
        for index, node in reversed(writers.items()):
            if index in wanted:
                if index in doubtful or index not in expected or expected[index].is_loose:
                    wanted.update(node.inputs)
                else:
                    last.add(index)
        ports = [port for port in ports if port.index in last]
        model, kept = self._with_outputs(model, ports), [expected[port.index] for port in ports]
        comparisons = _compared(kept, model.bound(inputs, self._make_delegate())())
        nodes = [writers[port.index] for port in ports]
        findings.last_checked = list(zip(nodes, comparisons, strict=True))
        return model, kept

    def _writers(self, signature: Signature) -> dict[int, NodeInfo]:
        """Maps each tensor that depends on the inputs to the node that writes it, in run order."""
        record = self._records[signature.subgraph]
        nodes = [*record.on_cpu, *(node for p in record.partitions for node in p.nodes)]
        inputs, writers = {port.index for port in signature.inputs.values()}, dict[int, NodeInfo]()
        for node in sorted(nodes, key=lambda node: node.index):
            if any(index in inputs or index in writers for index in node.inputs):
                writers.update(dict.fromkeys(node.outputs, node))
        return writers

    def _first_to_diverge(
        self, model: Model, inputs: Inputs, resolver: str, expected: list[Expectation]
    ) -> NodeInfo | None:
        """Bisects for the first node that causes a mismatch when it is moved to the GPU."""

        def diverges(last: NodeInfo, *, without_it: bool = False) -> bool:
            trial = model
            if self.float_weights:
                # Hybrid nodes that go back to the CPU would round their activations there.
                later = {p for p in self._hybrid if p[1] > last.index - without_it}
                trial = model.changed(self._editor(model).with_float_weights(later))
            exclude = [*self._excluded, *[f"{last.op}:{last.index}"] * without_it]
            delegate = self._make_delegate(strict=False, exclude=exclude)
            actual = trial.bound(inputs, claiming_up_to(delegate, last.index), resolver)()
            return any(comparison.fails for comparison in _compared(expected, actual))

        nodes = sorted(self._nodes_of(model.signature), key=lambda node: node.index)
        place = bisect.bisect_left(nodes, True, key=diverges)
        if place == len(nodes):
            return None
        # Each subgraph counts its nodes from 0.
        *tied, last = (node for node in nodes if node.index == nodes[place].index)
        return next((node for node in tied if not diverges(node, without_it=True)), last)


def _run_on_cpu(model: Model, inputs: Inputs) -> dict[str, list[Array]]:
    """Returns the outputs from each back end that can run the model. Raises if none can."""
    results: dict[str, list[Array]] = {}
    for resolver in _RESOLVERS:
        is_last_chance = resolver == "AUTO" and not results
        with contextlib.suppress(*() if is_last_chance else (RuntimeError, ValueError)):
            results[resolver] = model.bound(inputs, resolver=resolver)()
    return results


def _compared(expected: Sequence[Expectation], actual: Sequence[Array]) -> list[Comparison]:
    return [each.compare(values) for each, values in zip(expected, actual, strict=True)]


def _is_hybrid(node: NodeInfo, subgraph: int, interpreter: Interpreter) -> bool:
    if not any(part in node.op for part in WEIGHTED_OPS):
        return False
    details = (tensor_details(interpreter, i, subgraph) for i in node.inputs if i >= 0)
    return {np.float32, np.int8} <= {detail["dtype"] for detail in details}
