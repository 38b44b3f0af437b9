"""Decides which nodes run on the GPU in every subgraph of a model.

The decision for a subgraph depends on whether the nodes that call it are claimed.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from graphlib import TopologicalSorter

from tflite_gl.abi.model import OMITTED, NodeInfo, SubgraphInfo
from tflite_gl.abi.options import CompositeOptions
from tflite_gl.compiler.claiming.claims import find_refusals, is_bound_to_gpu
from tflite_gl.compiler.claiming.rules import Refusals, Rules, Verdict
from tflite_gl.compiler.collector import collector_paused
from tflite_gl.dispatcher.handles import Handles
from tflite_gl.visitors import weights_of

# A CPU does about this many multiply-adds in the time of one round trip to the GPU.
_WORK_WORTH_A_WAIT = 2**22
_WORK_OF_ELEMENT, _USUAL_DYNAMIC_SIZE = 8, 32


@collector_paused()
def judge_model(
    model: Sequence[SubgraphInfo], handles: Sequence[Handles], rules: Rules
) -> list[Verdict]:
    """Returns a verdict for each subgraph. `handles` has each subgraph's resource variables."""

    @functools.cache
    def refusals_of(subgraph: SubgraphInfo) -> Refusals:
        return find_refusals(subgraph, handles[subgraph.index], rules)

    callers: dict[SubgraphInfo, list[tuple[SubgraphInfo, NodeInfo]]] = defaultdict(list)
    for subgraph in model:
        for node in subgraph.nodes:
            for body in node.bodies:
                callers[body].append((subgraph, node))
    order = TopologicalSorter({body: [caller for caller, _ in callers[body]] for body in model})

    verdicts: dict[SubgraphInfo, Verdict] = {}
    left_whole: dict[SubgraphInfo, str] = {}
    for subgraph in order.static_order():
        calls = callers[subgraph]
        on_host = [(caller, node) for caller, node in calls if node in verdicts[caller].refusals]
        if calls and not on_host and not subgraph.defect:
            verdicts[subgraph] = Verdict({}, is_inlined=True)
            continue
        refusals = refusals_of(subgraph)
        reasons = (
            left_whole.get(caller) or _reason_to_leave(subgraph, node, refusals_of, rules)
            for caller, node in on_host
        )
        if reason := next(filter(None, reasons), ""):
            left_whole[subgraph] = reason
            rest = (n for n in subgraph.nodes if not is_bound_to_gpu(n, handles[subgraph.index]))
            refusals = refusals | {node: reason for node in rest if node not in refusals}
        verdicts[subgraph] = Verdict(refusals)
    return [verdicts[subgraph] for subgraph in model]


def _reason_to_leave(
    body: SubgraphInfo,
    call: NodeInfo,
    refusals_of: Callable[[SubgraphInfo], Refusals],
    rules: Rules,
) -> str:
    """Returns why a subgraph that a CPU node calls must stay on the CPU, or an empty string."""
    if isinstance(call.options, CompositeOptions):
        # XNNPACK is applied after us. It computes some of these composites without their bodies.
        is_known = (call.options.name or b"").startswith(b"odml.")
        return "its composite stays on the host, where XNNPACK may run it" if is_known else ""
    # In strict mode, accept the waits, since computing on the CPU is not allowed.
    if call.op == "WHILE" and not rules.strict:
        for cutter in (node for each in call.bodies for node in refusals_of(each)):
            return f"its loop stays on the host, and would wait for {cutter} in every iteration"
        if _work_of(body) < _WORK_WORTH_A_WAIT:
            return "its loop stays on the host, and an iteration is too small to pay for a wait"
    return ""


def _work_of(subgraph: SubgraphInfo) -> int:
    """Estimates a subgraph's multiply-adds from its stored shapes."""

    def size(index: int) -> int:
        tensor = subgraph.tensors[index]
        return math.prod([*tensor.shape, *[_USUAL_DYNAMIC_SIZE] * len(tensor.dynamic_axes)])

    total = 0
    for node in subgraph.nodes:
        total += sum(map(_work_of, node.bodies[-1:]))
        if node.outputs and OMITTED not in node.outputs:
            weights = [node.inputs[at] for at in weights_of(node.op) if at < len(node.inputs)]
            channels = max(subgraph.tensors[node.outputs[0]].shape[-1:], default=1) or 1
            depth = sum(size(index) for index in weights if index != OMITTED) // channels
            total += size(node.outputs[0]) * max(depth, _WORK_OF_ELEMENT)
    return total
