"""Checks one signature against the CPU, and finds where a mismatch or a doubt begins."""

import bisect
import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tflite_gl.abi.model import NodeInfo
from tflite_gl.api import GLDelegate
from tflite_gl.checking.comparison import Comparison, Expectation
from tflite_gl.checking.editing import WEIGHTED_OPS, Editor, Place, find_schema
from tflite_gl.errors import cause_of, lacks_a_kernel
from tflite_gl.files.models import Inputs, Interpreter, Model
from tflite_gl.internal import claiming_up_to, device_of, subgraphs_of
from tflite_gl.kernels.logical.tensor import Array
from tflite_gl.stock.signatures import Port, Signature

# The CPU back ends. The first that runs a model is its reference.
_RESOLVERS = {
    "BUILTIN_REF": "reference kernels",
    "BUILTIN_WITHOUT_DEFAULT_DELEGATES": "optimized kernels",
    "AUTO": "XNNPACK",
}
_TOLERANCES = {"fp32": 1e-4, "fp16": 2e-2, "fast": 2e-2}
# For quantized weights with float activations, the CPU rounds the activations to 8 bits.
_HYBRID_TOLERANCE = 1e-1


@dataclass
class Findings:
    signature: Signature
    outputs: list[Comparison] = field(default_factory=list)
    compared_with: list[str] = field(default_factory=list)
    """The CPU back ends that could run it, the reference first."""
    doubt: str | None = None
    """Why the signature as a whole shows nothing."""
    last_checked: list[tuple[NodeInfo, Comparison]] = field(default_factory=list)
    """Before the outputs that are in doubt, the last nodes that are not."""
    culprit: NodeInfo | None = None

    @property
    def fails(self) -> bool:
        comparisons = [*self.outputs, *(comparison for _, comparison in self.last_checked)]
        return any(comparison.fails for comparison in comparisons)


class Checker:
    def __init__(
        self,
        model: Model,
        make_delegate: Callable[..., GLDelegate],
        options: Mapping[str, Any],
        tolerance: float | None,
    ) -> None:
        """`make_delegate` gives one with `options`, but for those that it is passed."""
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
        self._share = _TOLERANCES[options.get("precision", "fp32")]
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
        """An optional signature that the CPU cannot run is in doubt, and no error."""
        model, findings = self._model.changed(signature=signature), Findings(signature)
        try:
            resolvers, expected = self._expect(model.changed(self.float_weights), inputs)
        except (RuntimeError, ValueError) as error:
            if lacks_a_kernel(error):
                signature.bound(self._interpreter, inputs)()
                return replace(
                    findings, doubt=f"the CPU has no kernel for a node ({cause_of(error)})"
                )
            if not optional:
                raise
            return replace(findings, doubt=f"the CPU cannot run it on noise ({cause_of(error)})")
        findings.compared_with = [_RESOLVERS[resolver] for resolver in resolvers]
        findings.outputs = _compared(expected, signature.bound(self._interpreter, inputs)())
        if not self._nodes_of(signature):
            findings.doubt = "none of its nodes is on the GPU"
        elif not findings.fails and any(output.doubt for output in findings.outputs):
            # An edited model is only a help. Without it, the doubt just stands.
            with contextlib.suppress(RuntimeError, ValueError):
                model, expected = self._look_upstream(model, inputs, findings) or (model, expected)
        if findings.fails:
            findings.culprit = self._first_to_diverge(model, inputs, resolvers[0], expected)
        return findings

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
        """Those on the GPU that it may reach: its own, and those in bodies of control flow."""
        others = {other.subgraph for other in self._model.signatures} - {signature.subgraph}
        return [node for (subgraph, _), node in self.on_gpu.items() if subgraph not in others]

    def _expect(self, model: Model, inputs: Inputs) -> tuple[list[str], list[Expectation]]:
        """The CPU back ends that can run the model, and what they make of each output."""
        results: dict[str, list[Array]] = {}
        for resolver in _RESOLVERS:
            last_hope = resolver == "AUTO" and not results
            with contextlib.suppress(*() if last_hope else (RuntimeError, ValueError)):
                results[resolver] = model.bound(inputs, resolver=resolver)()
        tensors = zip(model.signature.outputs.values(), *results.values(), strict=True)
        return list(results), [
            Expectation(on_cpu, port.quantization, self._share, self._tolerance)
            for port, *on_cpu in tensors
        ]

    def _showing(self, model: Model, ports: list[Port]) -> Model:
        """A copy that gives these tensors in place of its outputs."""
        tensors = [port.index for port in ports]
        content = self._editor(model).with_outputs(model.signature.subgraph, tensors)
        outputs = {str(port.index): port for port in ports}
        return model.changed(content, replace(model.signature, outputs=outputs))

    def _look_upstream(
        self, model: Model, inputs: Inputs, findings: Findings
    ) -> tuple[Model, list[Expectation]] | None:
        """Checks the last nodes on which the CPU back ends agree, in a copy that it returns."""
        signature = model.signature
        writers = self._writers(signature)
        details = (self._interpreter._get_tensor_details(i, signature.subgraph) for i in writers)
        ports = [port for port in map(Port.of, details) if port.dtype.kind in "biufc"]
        if not self._schema or not ports:
            return None
        everything = self._showing(model.changed(self.float_weights), ports)
        _, expectations = self._expect(everything, inputs)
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
        model, kept = self._showing(model, ports), [expected[port.index] for port in ports]
        comparisons = _compared(kept, model.bound(inputs, self._make_delegate())())
        nodes = [writers[port.index] for port in ports]
        findings.last_checked = list(zip(nodes, comparisons, strict=True))
        return model, kept

    def _writers(self, signature: Signature) -> dict[int, NodeInfo]:
        """The node that writes each tensor that depends on the inputs, in the order of running."""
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

        def diverges(last: NodeInfo, *, without_it: bool = False) -> bool:
            trial = model
            if self.float_weights:
                # What goes back to the CPU must not start to round its activations there.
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


def _compared(expected: Sequence[Expectation], actual: Sequence[Array]) -> list[Comparison]:
    return [each.compare(values) for each, values in zip(expected, actual, strict=True)]


def _is_hybrid(node: NodeInfo, subgraph: int, interpreter: Interpreter) -> bool:
    if not any(part in node.op for part in WEIGHTED_OPS):
        return False
    details = (interpreter._get_tensor_details(i, subgraph) for i in node.inputs if i >= 0)
    return {np.float32, np.int8} <= {detail["dtype"] for detail in details}
