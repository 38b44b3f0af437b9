"""Checks one signature against the CPU, and finds where a mismatch or a doubt begins."""

import argparse
import bisect
import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tflite_gl.abi.model import NodeInfo
from tflite_gl.cli.common import given_options, make_delegate, renderer_of
from tflite_gl.cli.comparison import Comparison, Expectation
from tflite_gl.cli.editing import WEIGHTED_OPS, Editor, Place, find_schema
from tflite_gl.cli.models import Detail, Interpreter, Model, Runner, Signature
from tflite_gl.internal import claiming_up_to, subgraphs_of
from tflite_gl.kernels.logical.tensor import Array

_RESOLVERS = ("BUILTIN_REF", "BUILTIN_WITHOUT_DEFAULT_DELEGATES", "AUTO")
_TOLERANCES = {"fp32": 1e-4, "fp16": 2e-2, "fast": 2e-2}
# For quantized weights with float activations, the CPU rounds the activations to 8 bits.
_HYBRID_TOLERANCE = 1e-1


@dataclass
class Findings:
    signature: Signature
    outputs: list[Comparison] = field(default_factory=list)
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
    def __init__(self, model: Model, arguments: argparse.Namespace) -> None:
        self._model, self._arguments, self._schema = model, arguments, find_schema()
        delegate = make_delegate(arguments)
        self._interpreter = model.interpreter(delegate)
        self.renderer, self._records = renderer_of(delegate), subgraphs_of(delegate)
        self.on_gpu = {
            (subgraph, node.index): node
            for subgraph, record in enumerate(self._records)
            for partition in record.partitions
            for node in partition.nodes
        }
        self._share = _TOLERANCES[arguments.precision or "fp32"]
        self._hybrid, self.float_weights = self._hybrid_nodes(), None
        on_cpu = {
            (i, node.index) for i, record in enumerate(self._records) for node in record.on_cpu
        }
        if self._hybrid - on_cpu:
            # A hybrid node on the CPU rounds its input, and so magnifies the least difference.
            if self._schema and not self._hybrid & on_cpu:
                self.float_weights = self._editor(model).with_float_weights(self._hybrid)
            self._share = self._share if self.float_weights else _HYBRID_TOLERANCE

    def check(self, signature: Signature, inputs: Sequence[Array], *, optional: bool) -> Findings:
        """An optional signature that the CPU cannot run is in doubt, and no error."""
        model, findings = self._model.changed(signature=signature), Findings(signature)
        try:
            resolver, expected = self._expect(model.changed(self.float_weights), inputs)
        except (RuntimeError, ValueError) as error:
            if not optional:
                raise
            cause = str(error).strip().partition("\n")[0]
            return replace(findings, doubt=f"the CPU cannot run it on noise ({cause})")
        findings.outputs = _compared(expected, Runner(self._interpreter, inputs, signature)())
        if not self._nodes_of(signature):
            findings.doubt = "none of its nodes is on the GPU"
        elif not findings.fails and any(output.doubt for output in findings.outputs):
            # An edited model is only a help. Without it, the doubt just stands.
            with contextlib.suppress(RuntimeError, ValueError):
                model, expected = self._look_upstream(model, inputs, findings) or (model, expected)
        if findings.fails:
            findings.culprit = self._first_to_diverge(model, inputs, resolver, expected)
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

    def _expect(self, model: Model, inputs: Sequence[Array]) -> tuple[str, list[Expectation]]:
        """From each CPU back end that can run the model. The first one's name comes too."""
        results: dict[str, list[Array]] = {}
        for resolver in _RESOLVERS:
            last_hope = resolver == _RESOLVERS[-1] and not results
            with contextlib.suppress(*() if last_hope else (RuntimeError, ValueError)):
                results[resolver] = model.runner(inputs, resolver=resolver)()
        tensors = zip(model.signature.outputs, *results.values(), strict=True)
        return next(iter(results)), [
            Expectation(on_cpu, detail, self._share, self._arguments.tolerance)
            for detail, *on_cpu in tensors
        ]

    def _showing(self, model: Model, details: list[Detail]) -> Model:
        """A copy whose runner gives these tensors in place of its outputs."""
        tensors = [detail["index"] for detail in details]
        content = self._editor(model).with_outputs(model.signature.subgraph, tensors)
        return model.changed(content, replace(model.signature, outputs=details))

    def _look_upstream(
        self, model: Model, inputs: Sequence[Array], findings: Findings
    ) -> tuple[Model, list[Expectation]] | None:
        """Checks the last nodes on which the CPU back ends agree, in a copy that it returns."""
        signature = model.signature
        writers = self._writers(signature)
        details = [self._interpreter._get_tensor_details(i, signature.subgraph) for i in writers]
        details = [detail for detail in details if np.dtype(detail["dtype"]).kind in "biufc"]
        if not self._schema or not details:
            return None
        everything = self._showing(model.changed(self.float_weights), details)
        _, expectations = self._expect(everything, inputs)
        expected = {detail["index"]: e for detail, e in zip(details, expectations, strict=True)}
        pairs = zip(signature.outputs, findings.outputs, strict=True)
        doubtful = {detail["index"] for detail, output in pairs if output.doubt}
        wanted, last = set(doubtful), set()
        for index, node in reversed(writers.items()):
            if index in wanted:
                if index in doubtful or index not in expected or expected[index].is_loose:
                    wanted.update(node.inputs)
                else:
                    last.add(index)
        details = [detail for detail in details if detail["index"] in last]
        model, kept = self._showing(model, details), [expected[d["index"]] for d in details]
        comparisons = _compared(kept, model.runner(inputs, make_delegate(self._arguments))())
        nodes = [writers[detail["index"]] for detail in details]
        findings.last_checked = list(zip(nodes, comparisons, strict=True))
        return model, kept

    def _writers(self, signature: Signature) -> dict[int, NodeInfo]:
        """The node that writes each tensor that depends on the inputs, in the order of running."""
        record = self._records[signature.subgraph]
        nodes = [*record.on_cpu, *(node for p in record.partitions for node in p.nodes)]
        inputs, writers = {detail["index"] for detail in signature.inputs}, dict[int, NodeInfo]()
        for node in sorted(nodes, key=lambda node: node.index):
            if any(index in inputs or index in writers for index in node.inputs):
                writers.update(dict.fromkeys(node.outputs, node))
        return writers

    def _first_to_diverge(
        self, model: Model, inputs: Sequence[Array], resolver: str, expected: list[Expectation]
    ) -> NodeInfo | None:
        excluded = given_options(self._arguments).get("exclude", ())

        def diverges(last: NodeInfo, *, without_it: bool = False) -> bool:
            trial = model
            if self.float_weights:
                # What goes back to the CPU must not start to round its activations there.
                later = {p for p in self._hybrid if p[1] > last.index - without_it}
                trial = model.changed(self._editor(model).with_float_weights(later))
            exclude = [*excluded, last.op] if without_it else excluded
            delegate = make_delegate(self._arguments, strict=False, exclude=exclude)
            actual = trial.runner(inputs, claiming_up_to(delegate, last.index), resolver)()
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
